#include "import/onnx/converters.h"

#include "import/onnx/import.h"
#include "ops/checks.h"
#include "ops/surrogate.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// Stops a run unless every element of a boolean tensor is true. A scalar may be a condition on
/// sizes, so it is read as a symbol, and is a fact from then on.
Values require(Call& call) {
  Builder& b = call.b;
  const Value holds = call.input(0);
  ops::common_type(b, {holds}, ops::Domain::Boolean);
  const Message message("{}", std::string(call.string("message")));
  if (product(b.shape(holds)) == 1) {
    b.require(b.read(call.scalar_input(0)).at(0), message);
  } else {
    b.require_everywhere(
        b.shape(holds), [&](const Exprs& at) { return b.load(holds, at); }, message);
  }
  return {};
}

/// The private domain `tenon`, which the other front ends use for what ONNX cannot express.
Converters private_converters() {
  return {
      {"tenon.Require", 1, require},
      {"tenon.Surrogate", 2, [](Call& call) { return call.b(ops::Surrogate{}, call.inputs()); }},
  };
}

const std::map<std::string_view, Converter>& converters() {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (const auto family : {
             attention_converters,
             cast_converters,
             contrib_converters,
             contrib_attention_converters,
             contrib_quantization_converters,
             control_converters,
             elementwise_converters,
             generator_converters,
             indexing_converters,
             linear_converters,
             loss_converters,
             ml_feature_converters,
             ml_linear_converters,
             ml_tree_converters,
             movement_converters,
             ngram_converters,
             normalization_converters,
             private_converters,
             quantization_converters,
             random_converters,
             recurrent_converters,
             reduction_converters,
             reshape_converters,
             sampling_converters,
             scan_converters,
             selection_converters,
             sequence_converters,
             signal_converters,
             spatial_converters,
             window_converters,
         }) {
      for (const Converter& converter : family()) {
        ensure(all.emplace(converter.op_type, converter).second, "an operator has one converter");
      }
    }
    return all;
  }();
  return table;
}

}  // namespace

const Converter* find_converter(std::string_view domain, std::string_view op_type) {
  if (op_type.find('.') != std::string_view::npos) return nullptr;
  const auto entry =
      converters().find(domain.empty() ? std::string(op_type) : text("{}.{}", domain, op_type));
  return entry != converters().end() ? &entry->second : nullptr;
}

Value convert_as(std::string_view op_type, Call& call) {
  return find_converter("", op_type)->convert(call).at(0).tensor;
}

std::vector<std::string_view> supported_operators() {
  return filter(map(converters(), [](const auto& entry) { return entry.first; }),
                [](std::string_view name) { return !name.starts_with("tenon."); });
}

}  // namespace tenon::onnx
