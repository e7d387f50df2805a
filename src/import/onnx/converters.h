#pragma once

#include <functional>
#include <limits>

#include "import/onnx/call.h"

namespace tenon::onnx {

constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

/// What a converter is given for floats of under 32 bits. `narrow_floats.h` has the whole rule.
enum class NarrowFloats : uint8_t {
  /// float32. Its float32 results stand for the narrow type.
  Widened,
  /// For one that only moves elements: their own type, or float32 if some are unrounded.
  Moved,
  /// For one that depends on the type: the type that the model declares.
  Declared,
  /// For a cast or control flow, which sees to `Item::is_unrounded` itself: the items as they are.
  Untouched,
};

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
  /// So many of its first inputs are factors of a product.
  size_t factors = 0;
  /// For each output, the input whose type it has; an output past the list has a type of its own.
  /// Without a list, all have the type of the first input that is a float.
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

/// Null if there is none.
const Converter* find_converter(std::string_view domain, std::string_view op_type);

// One for each family, in the file of its name.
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
