#include "host/weights.h"

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "interpreter/evaluate.h"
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

void Weights::for_each(const Progress& progress, const Visitor& visit, int64_t piece_bytes) const {
  std::vector<std::byte> packed;
  for (const Entry& entry : entries_) {
    int64_t offset = entry.offset;
    const auto give = [&](DType type, const std::byte* data, int64_t bytes) {
      visit(offset, type, {reinterpret_cast<const char*>(data), static_cast<size_t>(bytes)});
      offset += bytes;
      progress("write", offset, bytes_);
    };
    if (!entry.formula) {
      const Tensor& tensor = entry.sources.begin()->second;
      give(tensor.dtype(), tensor.bytes().data(), entry.bytes);
      continue;
    }
    for (const Formula& piece : pieces_of(*entry.formula, piece_bytes)) {
      const int64_t bytes = bytes_of(piece);
      if (std::ssize(packed) < bytes) packed.resize(bytes);
      evaluate_into(
          piece, [&](int source) -> const Tensor& { return entry.sources.at(source); },
          packed.data());
      give(piece.body.type(), packed.data(), bytes);
    }
  }
}

}  // namespace tenon::host
