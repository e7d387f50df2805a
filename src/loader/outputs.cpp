#include "loader/outputs.h"

#include "loader/header.h"
#include "support/atomic_file.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {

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

}  // namespace tenon
