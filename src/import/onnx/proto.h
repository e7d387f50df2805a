#pragma once

// ONNX's messages, as far as Tenon reads them. Views point into the file.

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
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
};

enum class AttributeType : uint8_t {
  Undefined = 0,
  Float = 1,
  Int = 2,
  String = 3,
  Tensor = 4,
  Floats = 6,
  Ints = 7,
  Other = 255,
};

struct AttributeProto {
  std::string_view name;
  AttributeType type = AttributeType::Undefined;
  double real = 0;
  int64_t integer = 0;
  std::string_view string;
  TensorProto tensor;
  std::vector<double> reals;
  Integers integers;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  bool is_tensor = false;
  int elem_type = 0;
  std::optional<Dimensions> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  bool has_sparse_initializers = false;
};

struct ModelProto {
  /// By domain. The default one is "", under either of its names.
  std::map<std::string_view, int64_t> opsets;
  GraphProto graph;
};

ModelProto parse_model(std::string_view file);

}  // namespace tenon::onnx
