#pragma once

#include <functional>
#include <limits>

#include "import/onnx/call.h"

namespace tenon::onnx {

constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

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
  /// Whether it takes narrow types as they are. Any other converter is given narrow floats as
  /// float32, and its float32 results are cast back.
  bool takes_narrow = false;
};

using Converters = std::vector<Converter>;

inline Converter taking_narrow(Converter converter) {
  converter.takes_narrow = true;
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
