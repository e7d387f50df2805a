#pragma once

#include <map>

#include "graph/formula.h"
#include "support/progress.h"
#include "support/tensor.h"

namespace tenon::host {

/// The constants of an artefact, laid end to end. They are computed only as they are written, so
/// that no packed copy of the whole model is ever in memory.
class Weights {
 public:
  /// Each returns the weight's offset. `key` names it, so that what is added twice is stored once.
  int64_t add(const std::string& key, const Tensor& tensor);
  /// The formula's loads read `sources`.
  int64_t add(const std::string& key, const Formula& formula, std::map<int, Tensor> sources);

  int64_t bytes() const { return bytes_; }
  using Visitor = std::function<void(int64_t offset, DType type, std::string_view bytes)>;
  /// Computes and visits each non-empty weight, in order.
  void for_each(const Progress& progress, const Visitor& visit) const;
  /// The same from several threads, in any order. A weight of over `piece_bytes` may come in
  /// pieces.
  void for_each_in_parallel(const Progress& progress, const Visitor& visit,
                            int64_t piece_bytes) const;

 private:
  struct Entry {
    int64_t offset;
    int64_t bytes;
    /// With no formula, the weight is its one source.
    std::optional<Formula> formula;
    std::map<int, Tensor> sources;
  };

  int64_t add(const std::string& key, Entry entry);
  /// Visits one entry. `packed` is room to compute it in.
  static void visit_entry(const Entry& entry, const Visitor& visit, std::vector<std::byte>& packed);

  std::vector<Entry> entries_;
  std::map<std::string, int64_t> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace tenon::host
