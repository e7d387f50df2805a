#include "host/weights.h"

#include "expr/arithmetic.h"
#include "interpreter/evaluate.h"
#include "support/ranges.h"

namespace tenon::host {

int64_t Weights::add(const std::string& key, const Tensor& tensor) {
  return add(key, Entry{0, std::ssize(tensor.bytes()), std::nullopt, {{0, tensor}}});
}

int64_t Weights::add(const std::string& key, const Formula& formula,
                     std::map<int, Tensor> sources) {
  const int64_t count = product(extents_of(formula.axes)).bounds().low;
  return add(key, Entry{0, count * byte_size(formula.body.type()), formula, std::move(sources)});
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

void Weights::for_each(const Progress& progress, const Visitor& visit) const {
  std::vector<std::byte> packed;
  for (const Entry& entry : entries_) {
    const std::byte* data = nullptr;
    if (entry.formula) {
      if (std::ssize(packed) < entry.bytes) packed.resize(entry.bytes);
      evaluate_into(
          *entry.formula, [&](int source) -> const Tensor& { return entry.sources.at(source); },
          packed.data());
      data = packed.data();
    } else {
      data = entry.sources.begin()->second.bytes().data();
    }
    visit(entry.offset,
          entry.formula ? entry.formula->body.type() : entry.sources.begin()->second.dtype(),
          {reinterpret_cast<const char*>(data), static_cast<size_t>(entry.bytes)});
    progress("write", entry.offset + entry.bytes, bytes_);
  }
}

}  // namespace tenon::host
