#pragma once

#include <functional>
#include <limits>

#include "import/onnx/call.h"

namespace tenon::onnx {

constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

struct Converter {
  /// `convert` returns a Value, or Values.
  template <typename Convert>
  Converter(std::string_view op_type, size_t most_inputs, Convert convert)
      : op_type(op_type),
        most_inputs(most_inputs),
        convert([convert](Call& call) { return Values{convert(call)}; }) {}

  std::string_view op_type;
  size_t most_inputs;
  std::function<Values(Call&)> convert;
};

using Converters = std::vector<Converter>;

// One for each family, in the file of its name.
Converters elementwise_converters();
Converters generator_converters();
Converters linear_converters();
Converters movement_converters();
Converters normalization_converters();
Converters reduction_converters();
Converters reshape_converters();

}  // namespace tenon::onnx
