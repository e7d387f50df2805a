#pragma once

// The attributes and inputs that operators on images share.

#include "import/onnx/call.h"
#include "ops/window.h"

namespace tenon::onnx {

/// Reads strides, dilations and pads for `rank` spatial axes.
ops::Window read_explicit_window(Call& call, size_t rank);

/// Reads a window of `size` over input 0, whose padding auto_pad may decide.
ops::Window read_window(Call& call, const Shape& size);

/// Returns NOTSET, VALID, SAME_UPPER or SAME_LOWER.
std::string_view read_auto_pad(Call& call);

/// The spatial size of the weights (input 1), checked against kernel_shape and input 0.
Shape read_filter_size(Call& call);

/// Reads an input that must be a vector of `count` elements, and gives it that fixed shape.
Value read_vector(Call& call, size_t position, size_t count, std::string_view what);
/// Reads the elements of an integer vector of `count` elements, as indices.
Exprs read_indices(Call& call, size_t position, size_t count, std::string_view what);

}  // namespace tenon::onnx
