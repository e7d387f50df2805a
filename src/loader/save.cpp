#include "loader/save.h"

#include <sys/stat.h>

#include "loader/header.h"
#include "support/atomic_file.h"
#include "support/error_context.h"
#include "support/job.h"

namespace tenon {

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
