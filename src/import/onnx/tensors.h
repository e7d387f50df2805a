#pragma once

#include "import/onnx/proto.h"
#include "import/weight_files.h"

namespace tenon::onnx {

/// The type that a `TensorProto.DataType` stands for.
DType to_dtype(int64_t data_type);
/// The name that NumPy or ml_dtypes gives that type, or else `undefined`.
std::string_view type_name(int64_t data_type);

constexpr int kStringType = 8;

/// Reads the tensors of one model. Those stored as raw bytes are used in place, without a copy.
class TensorReader {
 public:
  TensorReader(Bytes model, WeightFiles files)
      : model_(std::move(model)), files_(std::move(files)) {}

  /// A sparse tensor becomes dense, and strings become their codes.
  Tensor read(const TensorProto& proto);

  /// The number that stands for a string throughout the model; see `strings.h`.
  int64_t code_of(std::string_view string);
  /// The strings that have a code, in its order.
  std::vector<std::string> strings() const;

 private:
  Tensor read_sparse(const TensorProto& proto);
  Bytes external_bytes(const TensorProto& proto, int64_t size);

  Bytes model_;
  WeightFiles files_;
  std::map<std::string_view, int64_t> codes_;
};

}  // namespace tenon::onnx
