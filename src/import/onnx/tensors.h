#pragma once

#include <map>

#include "import/onnx/proto.h"
#include "support/file.h"

namespace tenon::onnx {

/// The type that a `TensorProto.DataType` stands for.
DType to_dtype(int64_t data_type);

/// Gives the tensors of one model, in place wherever they are stored as raw bytes.
class TensorReader {
 public:
  /// External data lies in `folder`. A model that came from memory has none.
  TensorReader(Bytes model, std::optional<std::string> folder)
      : model_(std::move(model)), folder_(std::move(folder)) {}

  Tensor read(const TensorProto& proto);

 private:
  Bytes external_bytes(const TensorProto& proto, int64_t size);

  Bytes model_;
  std::optional<std::string> folder_;
  std::map<std::string_view, Bytes> files_;
};

}  // namespace tenon::onnx
