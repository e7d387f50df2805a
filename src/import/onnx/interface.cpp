#include <nlohmann/json.hpp>
#include <set>

#include "import/onnx/import.h"
#include "import/onnx/tensors.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

using Json = nlohmann::json;

Json describe_size(const Dimension& size) {
  return std::visit([](const auto& own) { return Json(own); }, size);
}

Json describe_value(const ValueInfoProto& value) {
  const TypeProto& type = value.type;
  return {{"name", value.name},
          {"dtype", type_name(type.elem_type)},
          {"shape", type.shape ? Json(map(*type.shape, describe_size)) : Json()},
          {"is_sequence", type.is_sequence},
          {"is_optional", type.is_optional},
          {"key_dtype", type.key_type != 0 ? Json(type_name(type.key_type)) : Json()}};
}

void add_data_files(const GraphProto& graph, std::set<std::string_view>& files) {
  const auto add = [&](const TensorProto& tensor) {
    for (const TensorProto& part : concat({tensor}, tensor.sparse_parts)) {
      if (part.is_external && part.external_data.contains("location"))
        files.insert(part.external_data.at("location"));
    }
  };
  std::ranges::for_each(graph.initializers, add);
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes) {
      add(attribute.tensor);
      if (attribute.graph) add_data_files(*attribute.graph, files);
    }
  }
}

std::set<std::string_view> data_files(const ModelProto& model) {
  std::set<std::string_view> files;
  add_data_files(model.graph, files);
  for (const auto& [name, function] : model.functions) {
    add_data_files(function.graph, files);
    add_data_files({.nodes = {{.attributes = function.defaults}}}, files);
  }
  return files;
}

}  // namespace

std::string describe_interface(std::string_view file) {
  const ModelProto model = parse_model(file);
  const GraphProto& graph = model.graph;
  std::set<std::string_view> initialized;
  for (const TensorProto& tensor : graph.initializers) initialized.insert(tensor.name);
  const auto inputs = [&](bool with_initializer) {
    const auto chosen = [&](const ValueInfoProto& input) {
      return initialized.contains(input.name) == with_initializer;
    };
    return Json(map(filter(graph.inputs, chosen), describe_value));
  };
  // Before version 4 of the format, every weight had to be listed as an input.
  constexpr int64_t kFirstWithDefaults = 4;
  const Json result = {
      {"inputs", inputs(false)},
      {"defaults", model.ir_version >= kFirstWithDefaults ? inputs(true) : Json::array()},
      {"outputs", map(graph.outputs, describe_value)},
      {"data_files", data_files(model)},
      {"metadata",
       {{"producer_name", model.producer},
        {"graph_name", graph.name},
        {"graph_description", graph.description},
        {"domain", model.domain},
        {"description", model.description},
        {"version", model.version},
        {"custom_metadata_map",
         std::map<std::string, std::string>(model.metadata.begin(), model.metadata.end())}}}};
  return result.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace tenon::onnx
