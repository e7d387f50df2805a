#pragma once

#include <functional>
#include <limits>

#include "import/onnx/call.h"

namespace tenon::onnx {

constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();
/// In `Converter::typed_like`, marks an output that keeps its own type.
constexpr size_t kOwnType = kAnyNumber;

/// The type in which a converter receives floats of under 32 bits. See `narrow_floats.h`.
enum class NarrowFloats : uint8_t {
  /// The converter receives float32, and its float32 results stand for the declared type.
  Widened,
  /// For data movement: the inputs' own type, or float32 if some of them are unrounded.
  Moved,
  /// For a converter whose result depends on the type: the type that the model declares.
  Declared,
  /// For casts and control flow, which handle `Item::is_unrounded` themselves: the items unchanged.
  Untouched,
};

/// Translates one ONNX operator into graph nodes.
struct Converter {
  /// `convert` returns a Value, an Item, or several of either. Outside the default domain,
  /// `op_type` starts with the domain and a dot.
  template <typename Convert>
  Converter(std::string_view op_type, size_t most_inputs, Convert convert)
      : op_type(op_type),
        most_inputs(most_inputs),
        convert([convert = std::move(convert)](Call& call) { return to_items(convert(call)); }) {}

  std::string_view op_type;
  size_t most_inputs;
  std::function<Items(Call&)> convert;
  NarrowFloats narrow_floats = NarrowFloats::Widened;
  /// The number of leading inputs that are operands of a contraction.
  size_t factors = 0;
  /// For each output, the position of the input whose declared type it takes. Outputs beyond the
  /// list keep their own types. If the list is empty, all take the type of the first float input.
  std::vector<size_t> typed_like;
};

using Converters = std::vector<Converter>;

inline Converter taking_narrow(Converter converter) {
  converter.narrow_floats = NarrowFloats::Declared;
  return converter;
}

inline Converter moving(Converter converter) {
  converter.narrow_floats = NarrowFloats::Moved;
  return converter;
}

inline Converter taking_unrounded(Converter converter) {
  converter.narrow_floats = NarrowFloats::Untouched;
  return converter;
}

inline Converter multiplying(Converter converter) {
  converter.factors = 2;
  return converter;
}

inline Converter typed_like(std::vector<size_t> inputs, Converter converter) {
  converter.typed_like = std::move(inputs);
  return converter;
}

/// Returns null if the operator has no converter.
const Converter* find_converter(std::string_view domain, std::string_view op_type);
/// Converts a node as the operator `op_type` of the default domain, and gives its first output.
Value convert_as(std::string_view op_type, Call& call);

// Each family of converters is in the file of its name.
Converters attention_converters();
Converters cast_converters();
Converters contrib_converters();
Converters contrib_attention_converters();
Converters contrib_quantization_converters();
Converters control_converters();
Converters elementwise_converters();
Converters generator_converters();
Converters indexing_converters();
Converters linear_converters();
Converters loss_converters();
Converters ml_feature_converters();
Converters ml_linear_converters();
Converters ml_tree_converters();
Converters movement_converters();
Converters ngram_converters();
Converters normalization_converters();
Converters quantization_converters();
Converters random_converters();
Converters recurrent_converters();
Converters reduction_converters();
Converters reshape_converters();
Converters sampling_converters();
Converters scan_converters();
Converters selection_converters();
Converters sequence_converters();
Converters signal_converters();
Converters spatial_converters();
Converters window_converters();

}  // namespace tenon::onnx
