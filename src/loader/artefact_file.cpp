#include "loader/artefact_file.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include "loader/checksums.h"
#include "loader/symbols.h"
#include "runtime/linux/unique_path.h"
#include "support/error.h"
#include "support/platform.h"

namespace tenon {
namespace {

[[noreturn]] void damaged(std::string_view what) {
  general_error("{}, as after an unfinished download or copy", what);
}

/// A downloader that fetches parts out of order leaves holes for those that it lacks.
bool has_holes(int descriptor, const Placement& section) {
  const off_t hole = lseek(descriptor, section.offset, SEEK_HOLE);
  return hole >= 0 && hole < section.offset + section.bytes;
}

std::shared_ptr<void> open_library(int descriptor) {
  void* handle = dlopen(runtime::UniquePath(descriptor).text, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) general_error("cannot load the artefact: {}", dlerror());
  return {handle, dlclose};
}

}  // namespace

ArtefactFile::ArtefactFile(int descriptor, StableFile::Writers writers)
    : contents_(std::make_shared<StableFile>(descriptor, writers)) {
  const Bytes file = contents_->map();
  if (const Platform* platform = foreign_platform_of(file.view))
    general_error("it is a library for {}, and Tenon loads only those for Linux", platform->title);
  description_ = read_section(file.view, kDescriptionSection);
  weights_ = find_segment(file.view, kWeightsSection);
  const std::string_view weights = file.view.substr(weights_.offset, weights_.bytes);
  if (!weights.ends_with('\n')) damaged("the end of the file is damaged");
  seal_ = seal_of(weights);
  if (seal_ && seal_->code != code_checksum(file.view)) damaged("its code is damaged");
  const bool is_copy = writers == StableFile::Writers::Possible && !contents_->is_leased();
  deserves_full_check_ = is_copy || has_holes(descriptor, weights_);
}

std::string ArtefactFile::symbol_prefix(const std::string& name) const {
  return seal_ ? unique_prefix(name, seal_->fingerprint) : name;
}

void ArtefactFile::check() const {
  if (seal_) check_weights(deserves_full_check_);
}

void ArtefactFile::verify() const {
  if (!seal_) general_error("it is too old to have checksums: compile the model again");
  check_weights(true);
}

void ArtefactFile::check_weights(bool checks_all) const {
  const Reader read = [&](int64_t offset, char* target, int64_t bytes) {
    contents_->read(weights_.offset + offset, target, bytes);
  };
  const int64_t bytes = weights_.bytes - int64_t{sizeof(runtime::Seal)};
  if (checks_all ? seal_->weights != whole_checksum(read, bytes)
                 : seal_->many_samples != sampled_checksum(read, bytes, runtime::kManySamples))
    damaged("its weights are damaged");
}

std::shared_ptr<void> ArtefactFile::load() const {
  const bool is_leased = contents_->is_leased();
  contents_->require_intact();
  if (!is_leased) return open_library(contents_->descriptor());

  // Truncating a file drops even the pages that a process has written to, such as its relocations,
  // and those cannot be moved while it runs. So the library is loaded from a copy that has a hole
  // for its weights, and only they are mapped from the file.
  const Descriptor copy = memory_file();
  if (ftruncate(copy.get(), contents_->size()) != 0) general_error("{}", last_failure());
  const Bytes file = contents_->map();
  const int64_t end = weights_.offset + weights_.bytes;
  write_at(copy.get(), 0, file.view.substr(0, weights_.offset));
  write_at(copy.get(), end, file.view.substr(end));
  contents_->require_intact();

  /// The weights are unmapped first, while their addresses are still the library's.
  struct Loaded {
    std::shared_ptr<void> library;
    std::shared_ptr<const void> weights;
  };
  const auto loaded = std::make_shared<Loaded>(Loaded{open_library(copy.get()), nullptr});
  link_map* library = nullptr;
  if (dlinfo(loaded->library.get(), RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0)
    general_error("cannot load the artefact: {}", dlerror());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* address = reinterpret_cast<void*>(library->l_addr + weights_.address);
  loaded->weights = contents_->map_over(address, weights_.offset, weights_.bytes);
  return {loaded, loaded->library.get()};
}

}  // namespace tenon
