#include "import/weight_files.h"

#include <array>
#include <cstring>
#include <filesystem>
#include <set>

#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// An ONNX tensor names its file in an entry whose key is "location". Protobuf writes that key, the
/// tag of the value, the value's length as a varint, and the value.
std::set<std::string> locations_in_onnx(std::string_view rest) {
  constexpr std::string_view kKey = "\x0a\x08location\x12";
  std::set<std::string> names;
  while (const void* found = memmem(rest.data(), rest.size(), kKey.data(), kKey.size())) {
    rest.remove_prefix(static_cast<const char*>(found) + kKey.size() - rest.data());
    if (rest.size() < 2) break;
    const auto low = static_cast<uint8_t>(rest[0]);
    const auto high = static_cast<uint8_t>(rest[1]);
    names.emplace(low < 128 ? rest.substr(1, low) : rest.substr(2, low - 128 + (128 * high)));
  }
  return names;
}

/// The language writes `"name" at offset`.
std::set<std::string> locations_in_text(std::string_view source) {
  std::set<std::string> names;
  for (size_t open = source.find('"'); open != source.npos;) {
    const size_t close = source.find('"', open + 1);
    if (close == source.npos) break;
    const size_t next = source.find_first_not_of(" \t\r\n", close + 1);
    if (next != source.npos && source.substr(next).starts_with("at"))
      names.emplace(source.substr(open + 1, close - open - 1));
    open = close;
  }
  return names;
}

}  // namespace

std::map<std::string, std::string> WeightFiles::find_all() const {
  // Errors are ignored here, since reading the model reports them later.
  const auto or_nothing = [](const auto& attempt) -> decltype(attempt()) {
    try {
      return attempt();
    } catch (const Error&) {
      return {};
    }
  };
  const Bytes model = or_nothing([&] { return map_file(model_.value()); });
  if (model.view.empty()) return {};
  const auto search = suffix_of(*model_) == ".tenon" ? locations_in_text : locations_in_onnx;
  std::map<std::string, std::string> paths;
  for (const std::string& name : search(model.view)) {
    const std::string path = or_nothing([&] { return path_of(name); });
    if (std::error_code ignored; fs::is_regular_file(path, ignored)) paths[name] = path;
  }
  return paths;
}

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
