// The field numbers are those of onnx.proto.

#include "import/onnx/proto.h"

#include <protozero/pbf_reader.hpp>

#include "import/onnx/unfolding.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

/// One field of a message. Asking for another type than it has is an error.
class Field {
 public:
  explicit Field(pbf_reader& reader) : reader_(reader) {}

  uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  int64_t integer() { return expect(pbf_wire_type::varint).get_int64(); }
  double real() {
    return is(pbf_wire_type::fixed64) ? reader_.get_double()
                                      : expect(pbf_wire_type::fixed32).get_float();
  }
  std::string_view bytes() {
    const protozero::data_view view = expect(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  // A repeated number may be packed or not.
  void append_to(Integers& values) {
    if (!is(pbf_wire_type::length_delimited)) return values.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }
  template <std::floating_point Real>
  void append_to(std::vector<double>& values) {
    if (!is(pbf_wire_type::length_delimited)) return values.push_back(real());
    const auto append = [&](const auto& packed) {
      values.insert(values.end(), packed.begin(), packed.end());
    };
    sizeof(Real) == sizeof(float) ? append(reader_.get_packed_float())
                                  : append(reader_.get_packed_double());
  }

 private:
  bool is(pbf_wire_type type) const { return reader_.wire_type() == type; }
  pbf_reader& expect(pbf_wire_type type) {
    if (!is(type)) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  pbf_reader& reader_;
};

/// `visit` reads or skips each field.
template <typename Visit>
void for_each_field(std::string_view message, const Visit& visit) {
  pbf_reader reader(message.data(), message.size());
  for (Field field(reader); reader.next();) visit(field);
}

/// Calls `visit` with the bytes of each field `number`, and skips the rest.
template <typename Visit>
void for_each_child(std::string_view message, uint32_t number, const Visit& visit) {
  for_each_field(message, [&](Field& field) {
    field.number() == number ? visit(field.bytes()) : field.skip();
  });
}

std::string_view canonical_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

std::pair<std::string_view, std::string_view> parse_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for_each_child(message, 1, [&](std::string_view key) { entry.first = key; });
  for_each_child(message, 2, [&](std::string_view value) { entry.second = value; });
  return entry;
}

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor;
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: field.append_to(tensor.dims); break;
      case 2: tensor.data_type = static_cast<int>(field.integer()); break;
      case 4: field.append_to<float>(tensor.real_data); break;
      case 5:
      case 7:
      case 11: field.append_to(tensor.integer_data); break;
      case 6: tensor.string_data.push_back(field.bytes()); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.raw_data = field.bytes(); break;
      case 10: field.append_to<double>(tensor.real_data); break;
      case 13: tensor.external_data.insert(parse_entry(field.bytes())); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: field.skip();
    }
  });
  return tensor;
}

TensorProto parse_sparse_tensor(std::string_view message) {
  TensorProto tensor;
  tensor.sparse_parts.resize(2);
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: tensor.sparse_parts[0] = parse_tensor(field.bytes()); break;
      case 2: tensor.sparse_parts[1] = parse_tensor(field.bytes()); break;
      case 3: field.append_to(tensor.dims); break;
      default: field.skip();
    }
  });
  tensor.name = tensor.sparse_parts[0].name;
  tensor.data_type = tensor.sparse_parts[0].data_type;
  return tensor;
}

Dimension parse_dimension(std::string_view message) {
  Dimension size = "";
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1:
        // Some exporters write -1 for "unknown".
        if (const int64_t value = field.integer(); value >= 0) size = value;
        break;
      case 2: size = std::string(field.bytes()); break;
      default: field.skip();
    }
  });
  return size;
}

void parse_tensor_type(std::string_view message, TypeProto& type) {
  type.is_supported = true;
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: type.elem_type = static_cast<int>(field.integer()); break;
      case 2: {
        Dimensions& shape = type.shape.emplace();
        for_each_child(field.bytes(), 1,
                       [&](std::string_view size) { shape.push_back(parse_dimension(size)); });
        break;
      }
      default: field.skip();
    }
  });
}

TypeProto parse_type(std::string_view message) {
  TypeProto type;
  const auto unwrap = [&](uint32_t number, bool& is_wrapped) {
    for_each_child(message, number, [&](std::string_view wrapper) {
      is_wrapped = true;
      for_each_child(wrapper, 1, [&](std::string_view element) { message = element; });
    });
  };
  unwrap(9, type.is_optional);
  unwrap(4, type.is_sequence);
  for_each_child(message, 1, [&](std::string_view tensor) { parse_tensor_type(tensor, type); });
  for_each_child(message, 8, [&](std::string_view) { type.is_sparse = true; });
  for_each_child(message, 5, [&](std::string_view map) {
    for_each_field(map, [&](Field& field) {
      if (field.number() != 1) return field.skip();
      type.key_type = static_cast<int>(field.integer());
    });
    for_each_child(map, 2, [&](std::string_view value) {
      for_each_child(value, 1, [&](std::string_view tensor) { parse_tensor_type(tensor, type); });
    });
    type.is_supported = false;
  });
  return type;
}

ValueInfoProto parse_value_info(std::string_view message) {
  ValueInfoProto info;
  for_each_child(message, 1, [&](std::string_view name) { info.name = name; });
  for_each_child(message, 2, [&](std::string_view type) { info.type = parse_type(type); });
  return info;
}

GraphProto parse_graph(std::string_view message, int depth);

AttributeProto parse_attribute(std::string_view message, int depth) {
  AttributeProto attribute;
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: attribute.real = field.real(); break;
      case 3: attribute.integer = field.integer(); break;
      case 4: attribute.string = field.bytes(); break;
      case 5: attribute.tensor = parse_tensor(field.bytes()); break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), depth + 1));
        break;
      case 7: field.append_to<float>(attribute.reals); break;
      case 8: field.append_to(attribute.integers); break;
      case 9: attribute.strings.push_back(field.bytes()); break;
      case 14: attribute.value_type = parse_type(field.bytes()); break;
      case 20:
        attribute.type = static_cast<AttributeType>(std::min<uint64_t>(field.integer(), 255));
        break;
      case 21: attribute.reference = field.bytes(); break;
      case 22: attribute.tensor = parse_sparse_tensor(field.bytes()); break;
      default: field.skip();
    }
  });
  return attribute;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op_type = field.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case 7: node.domain = canonical_domain(field.bytes()); break;
      case 8: node.overload = field.bytes(); break;
      default: field.skip();
    }
  });
  return node;
}

GraphProto parse_graph(std::string_view message, int depth) {
  constexpr int kDeepest = 32;
  if (depth > kDeepest) unsupported("graphs are nested more than {} deep", kDeepest);
  int64_t nodes = 0;
  for_each_child(message, 1, [&](std::string_view) {
    if (++nodes > kMostNodes) refuse_node_count();
  });
  GraphProto graph;
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case 2: graph.name = field.bytes(); break;
      case 5: graph.initializers.push_back(parse_tensor(field.bytes())); break;
      case 10: graph.description = field.bytes(); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(field.bytes())); break;
      default: field.skip();
    }
  });
  return graph;
}

void add_opset(Opsets& opsets, std::string_view message) {
  std::string_view domain;
  int64_t version = 0;
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: domain = canonical_domain(field.bytes()); break;
      case 2: version = field.integer(); break;
      default: field.skip();
    }
  });
  const int64_t listed = opsets.try_emplace(domain, version).first->second;
  if (listed == version) return;
  model_error("the opset of {} is listed twice, as {} and as {}",
              domain.empty() ? "the default domain" : quote(domain), listed, version);
}

FunctionProto parse_function(std::string_view message) {
  FunctionProto function;
  for_each_field(message, [&](Field& field) {
    switch (field.number()) {
      case 1: function.name[1] = field.bytes(); break;
      case 4: function.graph.inputs.push_back({field.bytes()}); break;
      case 5: function.graph.outputs.push_back({field.bytes()}); break;
      case 7: function.graph.nodes.push_back(parse_node(field.bytes(), 0)); break;
      case 9: add_opset(function.opsets, field.bytes()); break;
      case 10: function.name[0] = canonical_domain(field.bytes()); break;
      case 11: function.defaults.push_back(parse_attribute(field.bytes(), 0)); break;
      case 13: function.name[2] = field.bytes(); break;
      default: field.skip();
    }
  });
  return function;
}

void parse_metadata(std::string_view file, ModelProto& model) {
  for_each_field(file, [&](Field& field) {
    switch (field.number()) {
      case 1: model.ir_version = field.integer(); break;
      case 2: model.producer = field.bytes(); break;
      case 4: model.domain = field.bytes(); break;
      case 5: model.version = field.integer(); break;
      case 6: model.description = field.bytes(); break;
      case 14: model.metadata.insert(parse_entry(field.bytes())); break;
      default: field.skip();
    }
  });
}

}  // namespace

const FunctionProto* ModelProto::function_of(const NodeProto& node) const {
  const auto found = functions.find({node.domain, node.op_type, node.overload});
  return found != functions.end() ? &found->second : nullptr;
}

ModelProto parse_model(std::string_view file) {
  if (file.empty()) model_error("the file is empty");
  ModelProto model;
  bool has_graph = false;
  try {
    for_each_child(file, 7, [&](std::string_view graph) {
      model.graph = parse_graph(graph, 0);
      has_graph = true;
    });
    for_each_child(file, 8, [&](std::string_view opset) { add_opset(model.opsets, opset); });
    parse_metadata(file, model);
    std::map<FunctionName, std::string_view> definitions;
    for_each_child(file, 25, [&](std::string_view message) {
      FunctionProto function = parse_function(message);
      const FunctionName name = function.name;
      if (definitions.try_emplace(name, message).first->second != message)
        model_error("function {} has two different definitions", quote(name[1]));
      model.functions.emplace(name, std::move(function));
    });
  } catch (const protozero::end_of_buffer_exception&) {
    model_error("the file is cut short, or is not an ONNX model");
  } catch (const protozero::exception&) {
    model_error("not an ONNX model");
  }
  if (!has_graph) model_error("not an ONNX model: it holds no graph");
  if (model.opsets.empty()) model_error("the model names no opset; the file may be cut short");
  return model;
}

}  // namespace tenon::onnx
