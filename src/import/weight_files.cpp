#include "import/weight_files.h"

#include <array>
#include <filesystem>

#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

const Bytes& WeightFiles::named(const std::string& location) {
  if (const auto known = mapped_.find(location); known != mapped_.end()) return known->second;
  try {
    return mapped_.emplace(location, map_file(path_of(location))).first->second;
  } catch (const Error& error) {
    model_error("cannot read its data from {}: {}", quote(location), error.what());
  }
}

std::string WeightFiles::path_of(const std::string& location) const try {
  if (!model_) model_error("the model comes from no file; compile it from its path");
  const fs::path relative(location);
  if (relative.is_absolute() || contains(relative, "..") || contains(location, '\0'))
    model_error("it is outside the model's folder");
  const std::array folders{fs::canonical(fs::absolute(*model_).parent_path()),
                           fs::canonical(*model_).parent_path()};
  const fs::path file =
      fs::canonical(folders[fs::exists(folders[0] / relative) ? 0 : 1] / relative);
  if (!is_within(file, folders[0]) && !is_within(file, folders[1]))
    model_error("it is a link to {}, outside the model's folder", quote(file.string()));
  return file;
} catch (const fs::filesystem_error& error) {
  model_error("{}", error.code().message());
}

}  // namespace tenon
