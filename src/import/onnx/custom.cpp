#include "import/onnx/custom.h"

#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

NodeAttribute read(Call& call, const AttributeProto& attribute) {
  const std::string_view name = attribute.name;
  switch (attribute.type) {
    case AttributeType::Int: return call.integer(name);
    case AttributeType::Float: return call.real(name, 0);
    case AttributeType::String: return std::string(call.string(name));
    case AttributeType::Ints: return call.integers(name);
    case AttributeType::Floats: return call.reals(name);
    case AttributeType::Tensor: return call.tensor(name);
    case AttributeType::Strings:
      return map(call.strings(name), [](std::string_view one) { return std::string(one); });
    default: unsupported("a custom operator takes no attribute of the type of {}", quote(name));
  }
}

}  // namespace

Converter custom_converter(const NodeProto& node, const Definer& define) {
  return taking_narrow({node.op_type, kAnyNumber, [&](Call& call) {
                          Values inputs;
                          std::vector<std::optional<TensorType>> types(call.input_count());
                          for (size_t i = 0; i < types.size(); ++i) {
                            if (!call.has_input(i)) continue;
                            inputs.push_back(call.input(i));
                            types[i] = call.b.type(inputs.back());
                          }
                          std::map<std::string, NodeAttribute> attributes;
                          for (const AttributeProto& one : node.attributes)
                            attributes.emplace(one.name, read(call, one));
                          return add_definition(call.b, define(types, attributes), inputs);
                        }});
}

}  // namespace tenon::onnx
