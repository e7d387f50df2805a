#include "host/weights.h"

#include <atomic>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "interpreter/evaluate.h"
#include "support/job.h"
#include "support/parallel.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

int64_t bytes_of(const Formula& formula) {
  return product(extents_of(formula.axes)).bounds().low * byte_size(formula.body.type());
}

/// Cuts a formula along its first axis of more than one element, so that the pieces lie end to end.
std::vector<Formula> pieces_of(const Formula& formula, int64_t most_bytes) {
  if (bytes_of(formula) <= most_bytes) return {formula};
  const Expr outermost = moving_axes(formula.axes).at(0);
  const int64_t extent = outermost.extent().bounds().low;
  const int64_t step = std::max<int64_t>(most_bytes / (bytes_of(formula) / extent), 1);
  std::vector<Formula> pieces;
  for (int64_t first = 0; first < extent; first += step) {
    const Expr part = axis("part", std::min(step, extent - first));
    Formula& piece = pieces.emplace_back(formula);
    std::ranges::replace(piece.axes, outermost, part);
    piece.body = substitute(formula.body, {{outermost, part + first}});
  }
  return pieces;
}

}  // namespace

int64_t Weights::add(const std::string& key, const Tensor& tensor) {
  return add(key, Entry{0, std::ssize(tensor.bytes()), std::nullopt, {{0, tensor}}});
}

int64_t Weights::add(const std::string& key, const Formula& formula,
                     std::map<int, Tensor> sources) {
  return add(key, Entry{0, bytes_of(formula), formula, std::move(sources)});
}

int64_t Weights::add(const std::string& key, Entry entry) {
  const auto [known, is_new] = offsets_.try_emplace(key, round_up(bytes_, kCacheLine));
  if (is_new && entry.bytes > 0) {
    entry.offset = known->second;
    bytes_ = entry.offset + entry.bytes;
    entries_.push_back(std::move(entry));
  }
  return known->second;
}

void Weights::visit_entry(const Entry& entry, const Visitor& visit,
                          std::vector<std::byte>& packed) {
  const auto give = [&](DType type, const std::byte* data) {
    visit(entry.offset, type,
          {reinterpret_cast<const char*>(data), static_cast<size_t>(entry.bytes)});
  };
  if (!entry.formula) {
    const Tensor& tensor = entry.sources.begin()->second;
    give(tensor.dtype(), tensor.bytes().data());
    return;
  }
  if (std::ssize(packed) < entry.bytes) packed.resize(entry.bytes);
  evaluate_into(
      *entry.formula, [&](int source) -> const Tensor& { return entry.sources.at(source); },
      packed.data());
  give(entry.formula->body.type(), packed.data());
}

void Weights::for_each(const Progress& progress, const Visitor& visit) const {
  std::vector<std::byte> packed;
  for (const Entry& entry : entries_) {
    visit_entry(entry, visit, packed);
    progress("write", entry.offset + entry.bytes, bytes_);
  }
}

void Weights::for_each_in_parallel(const Progress& progress, const Visitor& visit,
                                   int64_t piece_bytes) const {
  std::vector<Entry> pieces;
  for (const Entry& entry : entries_) {
    if (!entry.formula) {
      pieces.push_back(entry);
      continue;
    }
    int64_t offset = entry.offset;
    for (const Formula& piece : pieces_of(*entry.formula, piece_bytes)) {
      pieces.push_back({offset, bytes_of(piece), piece, entry.sources});
      offset += pieces.back().bytes;
    }
  }
  std::atomic<size_t> next = 0;
  parallel_for(compiler_threads(), [&](int64_t /*thread*/) {
    std::vector<std::byte> packed;
    for (size_t i = next++; i < pieces.size(); i = next++) {
      check_stop();
      visit_entry(pieces[i], visit, packed);
      progress("write", pieces[i].offset, bytes_);
    }
  });
  if (bytes_ > 0) progress("write", bytes_, bytes_);
}

}  // namespace tenon::host
