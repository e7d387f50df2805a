#include "import/onnx/strings.h"

#include "import/onnx/scope.h"

namespace tenon::onnx {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return contains(names, name);
}

/// The positions of the inputs whose elements the operator moves or compares.
Integers data_inputs(std::string_view op_type, int64_t count) {
  if (op_type == "Where") return {1, 2};
  if (is_one_of(op_type, {"Concat", "Equal"})) return iota(0, count);
  if (is_one_of(op_type, {"ai.onnx.ml.ArrayFeatureExtractor", "Compress", "Expand", "Flatten",
                          "Gather", "GatherElements", "GatherND", "Reshape", "Shape", "Size",
                          "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}))
    return {0};
  unsupported(
      "strings can only be moved, compared and looked up; do this step before or after the model");
}

}  // namespace

Item text_constant(Call& call, const std::vector<std::string_view>& strings,
                   const Integers& shape) {
  return call.scope().constant({.data_type = kStringType, .dims = shape, .string_data = strings});
}

Items convert_encoded(const Converter& converter, Call& call) {
  const std::string_view op_type = converter.op_type;
  if (op_type == "Identity") return {call.item(0)};
  const auto count = static_cast<int64_t>(call.input_count());
  for (const int64_t i : iota(0, count)) {
    if (call.has_input(i) && !call.item(i).keys.empty())
      unsupported("a ZipMap's result can only be an output; export with the option zipmap off");
  }
  if (op_type == "Cast" && call.integer("to") == kStringType) return {call.item(0)};
  if (is_one_of(op_type, {"ai.onnx.ml.CategoryMapper", "ai.onnx.ml.LabelEncoder",
                          "ai.onnx.ml.OneHotEncoder"}))
    return converter.convert(call);

  const Integers data = data_inputs(op_type, count);
  for (const int64_t i : iota(0, count)) {
    if (call.has_input(i) && call.item(i).is_text != contains(data, i))
      model_error("input {} must hold {}", i, contains(data, i) ? "strings" : "numbers");
  }
  Items outputs = converter.convert(call);
  for (Item& output : outputs) output.is_text = !is_one_of(op_type, {"Equal", "Shape", "Size"});
  return outputs;
}

}  // namespace tenon::onnx
