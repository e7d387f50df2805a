#include "loader/save.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <deque>
#include <fstream>

#include "loader/header.h"
#include "support/atomic_file.h"
#include "support/error_context.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Whether the path names a file that holds anything other than what Tenon would write there.
bool is_users_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored) || is_empty(path, ignored)) return false;
  // A file that cannot be read leaves the start empty. An import library starts with its index.
  std::string start(4096, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (path.extension() == ".lib")
    return start.find("__IMPORT_DESCRIPTOR_" + path.stem().string() + '\0') == start.npos;
  return !start.starts_with("/* The model ") ||
         start.find(", compiled by Tenon.") >= start.find('\n');
}

/// Says what to ask for, if the suffix is that of another platform.
void refuse_other_suffix(const std::filesystem::path& path, const Platform& platform) {
  const std::string given = suffix_of(path);
  if (given == platform.suffix) return;
  if (platform.format == Platform::Format::CSource)
    general_error("cannot write {}: target c gives source, so needs the suffix .c", path.string());
  if (given == ".c") general_error("cannot write {}: C source needs the target c", path.string());
  for (const char* name : {"windows", "macos", "wasm"}) {
    const Platform& other = find_platform(name);
    if (given != other.suffix) continue;
    general_error("cannot write {}: that suffix needs the {} {}, but the model is compiled for {}",
                  path.string(), other.format == Platform::Format::Wasm ? "target" : "platform",
                  name, platform.title);
  }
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

OutputKind check_output(const std::filesystem::path& path, const Platform& platform) {
  refuse_other_suffix(path, platform);
  std::vector suffixes{std::string(platform.suffix)};
  if (platform.format == Platform::Format::Elf) suffixes.emplace_back(".a");
  const std::string suffix = choose_suffix(path, suffixes);
  for (const std::filesystem::path& companion : companions_of(path, platform)) {
    if (!is_users_file(companion)) continue;
    general_error("cannot write {}: it would replace a {} that Tenon did not write",
                  companion.string(), companion.extension() == ".h" ? "header" : "file");
  }
  if (platform.format == Platform::Format::CSource) return OutputKind::Source;
  return suffix == ".a" ? OutputKind::StaticLibrary : OutputKind::SharedLibrary;
}

std::vector<std::filesystem::path> companions_of(const std::filesystem::path& path,
                                                 const Platform& platform) {
  std::vector<std::filesystem::path> paths;
  for (const std::string_view suffix : platform.companions) {
    if (!suffix.empty()) paths.push_back(std::filesystem::path(path).replace_extension(suffix));
  }
  return paths;
}

void save_with_companions(const std::filesystem::path& path, const Platform& platform,
                          const std::vector<std::string>& contents,
                          const std::function<void(int descriptor)>& write) {
  const auto writing = [](const std::filesystem::path& which, const auto& step) {
    return with_context("cannot write " + which.string(), step);
  };
  const bool is_executable = check_output(path, platform) == OutputKind::SharedLibrary &&
                             platform.format != Platform::Format::Wasm;
  AtomicFile file =
      writing(path, [&] { return AtomicFile(path, is_executable ? ACCESSPERMS : DEFFILEMODE); });
  const std::vector<std::filesystem::path> paths = companions_of(path, platform);
  std::deque<AtomicFile> companions;
  for (size_t i = 0; i < paths.size(); ++i) {
    writing(paths[i], [&] {
      write_at(companions.emplace_back(paths[i], DEFFILEMODE).descriptor(), 0, contents.at(i));
    });
  }
  writing(path, [&] {
    write(file.descriptor());
    file.finish();
  });
  for (size_t i = 0; i < paths.size(); ++i) writing(paths[i], [&] { companions[i].finish(); });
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
  const Platform& platform = find_platform("linux");
  if (check_output(path, platform) == OutputKind::StaticLibrary)
    general_error("cannot write {}: a static library must be compiled from the model",
                  path.string());
  save_with_companions(path, platform, {library_header(library)},
                       [&](int descriptor) { copy_contents(library.contents(), descriptor); });
}

}  // namespace tenon
