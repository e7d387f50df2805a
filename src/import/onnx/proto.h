#pragma once

// The parts of ONNX's protobuf messages that Tenon reads. String views point into the file.

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "import/bindings.h"

namespace tenon::onnx {

struct TensorProto {
  std::string_view name;
  int data_type = 0;
  Integers dims;
  std::optional<std::string_view> raw_data;
  Integers integer_data;
  std::vector<double> real_data;
  std::vector<std::string_view> string_data;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
  /// For a sparse tensor of shape `dims`: the elements that are not 0, and then their positions.
  std::vector<TensorProto> sparse_parts;
};

enum class AttributeType : uint8_t {
  Undefined = 0,
  Float = 1,
  Int = 2,
  String = 3,
  Tensor = 4,
  Graph = 5,
  Floats = 6,
  Ints = 7,
  Strings = 8,
  SparseTensor = 11,
  Type = 13,
  Other = 255,
};

struct TypeProto {
  /// Only tensors, sequences of tensors, and optionals of either are supported.
  bool is_supported = false;
  bool is_sequence = false;
  bool is_optional = false;
  bool is_sparse = false;
  int elem_type = 0;
  std::optional<Dimensions> shape;
  /// For a map, the type of its keys. `elem_type` is then that of its values.
  int key_type = 0;
};

struct GraphProto;

struct AttributeProto {
  std::string_view name;
  AttributeType type = AttributeType::Undefined;
  double real = 0;
  int64_t integer = 0;
  std::string_view string;
  TensorProto tensor;
  std::vector<double> reals;
  Integers integers;
  std::vector<std::string_view> strings;
  std::shared_ptr<const GraphProto> graph;
  TypeProto value_type;
  /// In a function body, the name of the caller's attribute that this one refers to.
  std::string_view reference;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  TypeProto type;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::string_view name;
  std::string_view description;
};

/// The opset version of each domain. The default domain is "", even if the file says "ai.onnx".
using Opsets = std::map<std::string_view, int64_t>;

/// The domain, the name and the overload.
using FunctionName = std::array<std::string_view, 3>;

struct FunctionProto {
  FunctionName name;
  Opsets opsets;
  std::vector<AttributeProto> defaults;
  /// The function's body, whose inputs and outputs have no types.
  GraphProto graph;
};

struct ModelProto {
  /// The function that a node calls, or null.
  const FunctionProto* function_of(const NodeProto& node) const;

  Opsets opsets;
  std::map<FunctionName, FunctionProto> functions;
  GraphProto graph;

  // Only `describe_interface` reads these.
  int64_t ir_version = 0;
  /// ONNX Runtime gives this for a model that has no version.
  int64_t version = std::numeric_limits<int64_t>::max();
  std::string_view producer;
  std::string_view domain;
  std::string_view description;
  std::map<std::string_view, std::string_view> metadata;
};

ModelProto parse_model(std::string_view file);

}  // namespace tenon::onnx
