#include "driver/description.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "loader/artefact_file.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

using Json = nlohmann::ordered_json;

Json describe_ports(const std::vector<Port>& ports,
                    const std::map<std::string, std::string>& types) {
  const auto describe_size = [](const Expr& size) {
    return size.is_constant() ? Json(size.bounds().low) : Json(to_string(size));
  };
  constexpr std::array kParts = {"tensor", "presence", "heap", "table", "elements", "structure"};
  return map(ports, [&](const Port& port) {
    Json result = {{"name", port.name},
                   {"part", kParts[static_cast<size_t>(port.part)]},
                   {"dtype", to_string(port.type.dtype)},
                   {"shape", map(port.type.shape, describe_size)}};
    if (port.part == Part::Structure) result["types"] = Json::parse(types.at(port.name));
    return result;
  });
}

Json describe_entry(const Entry& entry) {
  return {{"name", entry.name},
          {"inputs", describe_ports(entry.graph.inputs, entry.input_types)},
          {"outputs", describe_ports(entry.graph.outputs, entry.output_types)}};
}

}  // namespace

std::string describe(const Module& module, const Settings& settings,
                     const std::vector<std::string>& backends) {
  Json entries;
  Json appending;
  for (const Entry& entry : module.entries) {
    if (entry.caches.empty()) {
      entries.push_back(describe_entry(entry));
    } else {
      appending[entry.name] = entry.caches;
    }
  }
  const Variants& variants = settings.variants;
  std::istringstream features{variants.back().processor.features};
  Json description = {
      {"format", kArtefactFormat},
      {"name", settings.name},
      {"target", join(variants, ",", [](const Target& variant) { return variant.name; })},
      {"architecture", variants[0].processor.architecture},
      {"features", std::vector(std::istream_iterator<std::string>(features), {})},
      {"inputs", entries[0]["inputs"]},
      {"outputs", entries[0]["outputs"]},
      {"state", settings.state},
  };
  if (!module.entries[0].name.empty()) description["entries"] = entries;
  if (!backends.empty()) description["offload"] = backends;
  if (!settings.state.empty()) description["exports_sessions"] = true;
  if (!appending.is_null()) description["appending"] = appending;
  return description.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace tenon::driver
