#include "driver/description.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "loader/artefact_file.h"
#include "loader/session_table.h"
#include "support/error.h"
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
    if (port.part == Part::Tensor && types.contains(port.name))
      result["holds"] = Json::parse(types.at(port.name)).at(0);
    return result;
  });
}

Json describe_entry(const Entry& entry) {
  return {{"name", entry.name},
          {"inputs", describe_ports(entry.graph.inputs, entry.input_types)},
          {"outputs", describe_ports(entry.graph.outputs, entry.output_types)}};
}

/// The type of an input or output as users see it. Several ports may carry it.
struct UserType {
  /// All but the shape, as in `sequence of float32`.
  std::string kind;
  /// The shape of a tensor, or of each tensor of a sequence, where an undefined size is any.
  std::optional<Shape> shape;
};

std::string to_string(const UserType& type) {
  const auto print = [](const Expr& size) { return size.defined() ? to_string(size) : "?"; };
  return type.shape ? text("{}[{}]", type.kind, join(*type.shape, ",", print)) : type.kind;
}

UserType type_of(std::string_view role, const std::string& name, const std::vector<Port>& ports,
                 const std::map<std::string, std::string>& data_types) {
  if (data_types.contains(name))
    return {Json::parse(data_types.at(name)).at(0).at("text").get<std::string>()};
  std::string prefix;
  for (auto port = ports.begin(); port != ports.end(); ++port) {
    if (port->name != name) continue;
    if (port->part == Part::Tensor)
      return {text("{}{}", prefix, port->type.dtype), port->type.shape};
    if (port->part == Part::Presence) prefix = "optional ";
    if (port->part != Part::Heap) continue;
    const std::optional<int64_t> width = port[1].type.shape[1].as_integer();
    return {text("{}sequence of {}", prefix, port->type.dtype),
            width ? std::optional(Shape(*width - 1)) : std::nullopt};
  }
  std::vector<std::string> names = map(ports, &Port::name);
  names.erase(std::ranges::unique(names).begin(), names.end());
  throw Error(ErrorKind::Input, "the state names {}, but the model's {}s are {}", quote(name), role,
              join(names, ", ", quote));
}

bool fits(const UserType& made, const UserType& taken) {
  const auto may_be_equal = [](const Expr& a, const Expr& b) {
    return a == b || !a.is_constant() || !b.is_constant();
  };
  return made.kind == taken.kind && (!made.shape || !taken.shape ||
                                     std::ranges::equal(*made.shape, *taken.shape, may_be_equal));
}

}  // namespace

std::string describe(const Module& module, const Settings& settings,
                     const std::vector<std::string>& backends) {
  Json entries;
  Json appending;
  for (const Entry& entry : module.entries) {
    if (entry.caches.empty()) entries.push_back(describe_entry(entry));
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto variant =
        std::ranges::find(module.entries, variant_name(i, runtime::Variant::InPlace), &Entry::name);
    if (variant != module.entries.end()) appending[variant->name] = variant->caches;
  }
  const Variants& variants = settings.variants;
  std::istringstream features{variants.back().processor.features};
  Json description = {
      {"format", kArtefactFormat},
      {"name", settings.name},
      {"target", settings.target_names()},
      {"architecture", variants[0].processor.architecture},
      {"features", std::vector(std::istream_iterator<std::string>(features), {})},
      {"inputs", entries[0]["inputs"]},
      {"outputs", entries[0]["outputs"]},
      {"state", settings.state},
  };
  if (!module.entries[0].name.empty()) description["entries"] = entries;
  if (!module.strings.empty()) description["strings"] = module.strings;
  if (!backends.empty()) description["offload"] = backends;
  if (!settings.state.empty()) description["exports_sessions"] = true;
  if (const auto& language = module.language) {
    description["language"] = {{"vocabulary", language->vocabulary},
                               {"context", language->context},
                               {"longest_context", language->longest_context},
                               {"cache_type", to_string(language->cache_type)},
                               {"cache_width", language->cache_width},
                               {"assets", language->assets}};
  }
  if (!appending.is_null()) description["appending"] = appending;
  return description.dump(-1, ' ', true, Json::error_handler_t::replace);
}

void check_state(const Module& module, const std::map<std::string, std::string>& state) {
  for (const auto& [input, output] : state) {
    const auto has_input = [&](const Entry& one) {
      return contains(map(one.graph.inputs, &Port::name), input);
    };
    const bool is_known = std::ranges::any_of(module.entries, has_input);
    for (const Entry& entry : module.entries) {
      if (is_known && !has_input(entry)) continue;
      if (entry.name.empty() && entry.input_types.size() + entry.output_types.size() > 0)
        unsupported("a model that takes or gives strings or maps cannot have state");
      const UserType taken = type_of("input", input, entry.graph.inputs, entry.input_types);
      const UserType made = type_of("output", output, entry.graph.outputs, entry.output_types);
      if (fits(made, taken)) continue;
      throw Error(ErrorKind::Input,
                  "output {} is {}, so it cannot be the state of input {}, which is {}",
                  quote(output), to_string(made), quote(input), to_string(taken));
    }
  }
}

}  // namespace tenon::driver
