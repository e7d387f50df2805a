#include "import/onnx/converters.h"

#include "import/onnx/import.h"
#include "import/onnx/internal.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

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
             movement_converters,
             ngram_converters,
             normalization_converters,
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
  if (domain == "tenon") return find_internal_converter(op_type);
  const auto entry =
      converters().find(domain.empty() ? std::string(op_type) : text("{}.{}", domain, op_type));
  return entry != converters().end() ? &entry->second : nullptr;
}

std::vector<std::string_view> supported_operators() {
  return map(converters(), [](const auto& entry) { return entry.first; });
}

}  // namespace tenon::onnx
