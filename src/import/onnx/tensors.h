#pragma once

#include "import/onnx/proto.h"
#include "import/weight_files.h"

namespace tenon::onnx {

/// The type that a `TensorProto.DataType` stands for.
DType to_dtype(int64_t data_type);

/// Reads the tensors of one model. Those stored as raw bytes are used in place, without a copy.
class TensorReader {
 public:
  TensorReader(Bytes model, WeightFiles files)
      : model_(std::move(model)), files_(std::move(files)) {}

  Tensor read(const TensorProto& proto);

 private:
  Bytes external_bytes(const TensorProto& proto, int64_t size);

  Bytes model_;
  WeightFiles files_;
};

}  // namespace tenon::onnx
