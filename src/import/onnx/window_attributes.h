#pragma once

// The attributes and inputs that operators on images share.

#include "import/onnx/call.h"
#include "ops/window.h"

namespace tenon::onnx {

/// Reads strides, dilations and pads for `rank` spatial axes.
ops::Window read_explicit_window(Call& call, size_t rank);

/// The same for a window of `size` over input 0, where auto_pad may decide the padding.
ops::Window read_window(Call& call, const Shape& size);

/// NOTSET, VALID, SAME_UPPER or SAME_LOWER.
std::string_view read_auto_pad(Call& call);

/// The window of the weights, which are input 1, checked against kernel_shape and input 0.
Shape read_filter_size(Call& call);

/// An input that must be a vector of `count` elements, with that as its fixed shape.
Value read_vector(Call& call, size_t position, size_t count, std::string_view what);
/// The elements of such an input of integers.
Exprs read_indices(Call& call, size_t position, size_t count, std::string_view what);

}  // namespace tenon::onnx
