#include "loader/save.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>

#include "loader/header.h"
#include "support/atomic_file.h"
#include "support/error_context.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Whether the path names a file that holds anything other than a header that Tenon wrote.
bool is_foreign_header(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored) || is_empty(path, ignored)) return false;
  // A file that cannot be read leaves the line empty.
  std::string line;
  std::getline(std::ifstream(path), line);
  return !line.starts_with("/* The model ") || line.find(", compiled by Tenon.") == line.npos;
}

}  // namespace

std::string choose_suffix(const std::filesystem::path& path,
                          const std::vector<std::string>& suffixes) try {
  const std::filesystem::path target = follow_links(path);
  const std::string linked = suffix_of(target);
  std::string own = suffix_of(path).empty() ? linked : suffix_of(path);
  if (!linked.empty() && (linked != own || (is_symlink(path) && !contains(suffixes, own)))) {
    general_error("cannot write {}: it is a link to {}, which is another kind of file",
                  path.string(), target.string());
  }
  if (own.empty()) return suffixes[0];
  if (!contains(suffixes, own))
    general_error("cannot write {}: it needs the suffix {}", path.string(), join(suffixes, " or "));
  return own;
} catch (const std::filesystem::filesystem_error& error) {
  general_error("cannot write {}: {}", path.string(), error.code().message());
}

OutputKind check_output(const std::filesystem::path& path, bool is_source) {
  const std::string given = suffix_of(path);
  if (!is_source && given == ".c")
    general_error("cannot write {}: C source needs the target c", path.string());
  if (is_source && given != ".c")
    general_error("cannot write {}: target c gives source, so needs the suffix .c", path.string());
  if (contains(std::vector<std::string>{".dll", ".lib", ".dylib", ".wasm"}, given)) {
    general_error(
        "cannot write {}: Tenon writes libraries for Linux only, with the suffix .so or .a",
        path.string());
  }
  using Suffixes = std::vector<std::string>;
  const std::string suffix =
      choose_suffix(path, is_source ? Suffixes{".c"} : Suffixes{".so", ".a"});
  if (is_foreign_header(header_beside(path))) {
    general_error("cannot write {}: it would replace a header that Tenon did not write",
                  header_beside(path).string());
  }
  if (is_source) return OutputKind::Source;
  return suffix == ".a" ? OutputKind::StaticLibrary : OutputKind::SharedLibrary;
}

std::filesystem::path header_beside(const std::filesystem::path& path) {
  return std::filesystem::path(path).replace_extension(".h");
}

void save_with_header(const std::filesystem::path& path, OutputKind kind, std::string_view header,
                      const std::function<void(int descriptor)>& write) {
  const std::filesystem::path beside = header_beside(path);
  const auto writing = [](const std::filesystem::path& which, const auto& step) {
    return with_context("cannot write " + which.string(), step);
  };
  const unsigned mode = kind == OutputKind::SharedLibrary ? ACCESSPERMS : DEFFILEMODE;
  AtomicFile file = writing(path, [&] { return AtomicFile(path, mode); });
  AtomicFile header_file = writing(beside, [&] { return AtomicFile(beside, DEFFILEMODE); });
  writing(beside, [&] { write_at(header_file.descriptor(), 0, header); });
  writing(path, [&] {
    write(file.descriptor());
    file.finish();
  });
  writing(beside, [&] { header_file.finish(); });
}

void copy_contents(StableFile& source, int descriptor, int64_t offset) {
  constexpr int64_t kPieceBytes = int64_t{4} << 20;
  std::string piece;
  for (int64_t done = 0; done < source.size(); done += kPieceBytes) {
    check_stop();
    piece.resize(std::min(kPieceBytes, source.size() - done));
    source.read(done, piece.data(), std::ssize(piece));
    write_at(descriptor, offset + done, piece);
    // This only hints that the disk should start on the piece now, and not at the final sync.
    sync_file_range(descriptor, offset + done, std::ssize(piece), SYNC_FILE_RANGE_WRITE);
  }
}

void save_library(const ArtefactFile& library, const std::filesystem::path& path) {
  const OutputKind kind = check_output(path, false);
  if (kind == OutputKind::StaticLibrary)
    general_error("cannot write {}: a static library must be compiled from the model",
                  path.string());
  save_with_header(path, kind, library_header(library),
                   [&](int descriptor) { copy_contents(library.contents(), descriptor); });
}

}  // namespace tenon
