#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/seal.h"
#include "support/elf.h"
#include "support/stable_file.h"

namespace tenon {

/// The version of the artefacts that this Tenon writes, and the newest that it loads.
constexpr int kArtefactFormat = 1;

/// An artefact's file, as it was when it was opened. Only `load` runs any of its code.
class ArtefactFile {
 public:
  /// Throws if its code or its end is damaged. The descriptor stays the caller's.
  ArtefactFile(int descriptor, StableFile::Writers writers);

  StableFile& contents() const { return *contents_; }
  /// The description is JSON, as `docs/artefacts.md` specifies it.
  const std::string& description() const { return description_; }
  /// Returns the prefix of the symbols that the header calls, given the name in the description.
  std::string symbol_prefix(const std::string& name) const;

  /// Throws if samples of the weights are damaged, which takes a fraction of a millisecond. It
  /// checks all of them if the file has holes, or has been read whole anyway.
  void check() const;
  /// Checks all the weights.
  void verify() const;

  /// Loads the library, and returns a handle for `dlsym`.
  std::shared_ptr<void> load() const;

 private:
  void check_weights(bool checks_all) const;

  std::shared_ptr<StableFile> contents_;
  std::string description_;
  Placement weights_{};
  std::optional<runtime::Seal> seal_;
  bool deserves_full_check_ = false;
};

}  // namespace tenon
