#include "driver/description.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "support/ranges.h"

namespace tenon {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

Json describe_port(const Port& port) {
  const auto describe_size = [](const Expr& size) {
    return size.is_constant() ? Json(size.bounds().low) : Json(to_string(size));
  };
  constexpr std::array kParts = {"tensor", "presence", "heap", "table"};
  return {{"name", port.name},
          {"part", kParts[static_cast<size_t>(port.part)]},
          {"dtype", to_string(port.type.dtype)},
          {"shape", map(port.type.shape, describe_size)}};
}

}  // namespace

std::string describe(const Graph& graph, const CompileOptions& options, const Target& target) {
  std::istringstream features{std::string(target.features)};
  const Json description = {
      {"format", kFormatVersion},
      {"name", options.name},
      {"target", target.name},
      {"architecture", target.architecture},
      {"features", std::vector(std::istream_iterator<std::string>(features), {})},
      {"inputs", map(graph.inputs, describe_port)},
      {"outputs", map(graph.outputs, describe_port)},
      {"state", options.state},
  };
  return description.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace tenon
