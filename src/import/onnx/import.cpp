#include "import/onnx/import.h"

#include <unordered_map>

#include "import/onnx/converters.h"
#include "import/onnx/order.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 29;

const std::map<std::string_view, Converter>& converters() {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (const auto family :
         {elementwise_converters, generator_converters, linear_converters, movement_converters,
          normalization_converters, reduction_converters, reshape_converters}) {
      for (const Converter& converter : family()) all.emplace(converter.op_type, converter);
    }
    return all;
  }();
  return table;
}

class Importer {
 public:
  Importer(const ModelProto& model, TensorReader tensors)
      : model_(model), tensors_(std::move(tensors)) {}

  Graph run(const Bindings& bindings) && {
    const GraphProto& graph = model_.graph;
    if (graph.has_sparse_initializers) unsupported("sparse initializers are not supported");
    for (const TensorProto& tensor : graph.initializers) {
      attempt(text("initializer {}", quote(tensor.name)), {tensor.name},
              [&] { return Values{b_.constant(tensors_.read(tensor))}; });
    }
    import_inputs(bindings);
    for (const NodeProto* node : sorted_nodes(graph)) import_node(*node);
    if (!refusals_.empty()) {
      unsupported(
          "{}{}",
          refusals_.size() > 1 ? text("{} parts are not supported:\n  ", refusals_.size()) : "",
          join(refusals_, "\n  "));
    }
    if (graph.outputs.empty()) model_error("the graph has no outputs");
    for (const ValueInfoProto& output : graph.outputs) {
      if (!values_.contains(output.name))
        model_error("nothing makes output {}", quote(output.name));
      b_.output(std::string(output.name), values_.at(output.name));
    }
    return std::move(b_).finish();
  }

 private:
  void import_inputs(const Bindings& bindings) {
    std::vector<DeclaredInput> declared;
    std::vector<std::string_view> names;
    for (const ValueInfoProto& input : model_.graph.inputs) {
      // An input with an initializer is a weight: older files list every one so.
      if (values_.contains(input.name)) continue;
      try {
        if (!input.is_tensor) unsupported("only tensors are supported");
        declared.push_back({std::string(input.name), to_dtype(input.elem_type), input.shape});
        names.push_back(input.name);
      } catch (const Error& error) {
        refuse(error.within(text("input {}", quote(input.name))), {input.name});
      }
    }
    define(names, add_inputs(b_, declared, bindings));
  }

  void import_node(const NodeProto& node) {
    attempt(describe(node), node.outputs, [&] {
      const Converter& converter = find_converter(node);
      const Values inputs =
          map(node.inputs, [&](std::string_view name) { return find_value(name); });
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].defined() || node.inputs[i].empty()) continue;
        return Values(node.outputs.size());
      }
      if (inputs.size() > converter.most_inputs) {
        model_error("it has {} inputs, but takes at most {}", inputs.size(), converter.most_inputs);
      }
      Call call(node, inputs, opset(), b_, tensors_);
      Values outputs = converter.convert(call);
      if (const auto unread = call.unread_attributes(); !unread.empty()) {
        unsupported("attribute {} is not supported", join(unread, ", ", quote));
      }
      for (size_t i = outputs.size(); i < node.outputs.size(); ++i) {
        if (call.wants_output(i)) unsupported("output {} is not supported", quote(node.outputs[i]));
      }
      return outputs;
    });
  }

  int64_t opset() const {
    const auto entry = model_.opsets.find("");
    if (entry == model_.opsets.end())
      model_error("the model names no opset for the default domain");
    if (entry->second < kOldestOpset || entry->second > kNewestOpset) {
      unsupported("opset {} is not supported, only {} to {}", entry->second, kOldestOpset,
                  kNewestOpset);
    }
    return entry->second;
  }

  static const Converter& find_converter(const NodeProto& node) {
    const auto entry = converters().find(node.op_type);
    if (!node.domain.empty() || entry == converters().end())
      unsupported("the operator is not supported");
    return entry->second;
  }

  /// Undefined for an input that is left out, or that something refused would have made.
  Value find_value(std::string_view name) const {
    if (name.empty()) return {};
    const auto entry = values_.find(name);
    if (entry == values_.end()) model_error("nothing makes its input {}", quote(name));
    return entry->second;
  }

  /// Gives `names` the values that `make` returns.
  template <typename Make>
  void attempt(const std::string& origin, const std::vector<std::string_view>& names,
               const Make& make) {
    try {
      b_.set_origin(origin);
      define(names, make());
    } catch (const Error& error) {
      refuse(error.within(origin), names);
    }
  }

  /// Notes what is unsupported and goes on, so that the user learns of it all at once.
  void refuse(const Error& error, const std::vector<std::string_view>& names) {
    if (error.kind() != ErrorKind::Unsupported) throw error;
    refusals_.emplace_back(error.what());
    define(names, Values(names.size()));
  }

  void define(const std::vector<std::string_view>& names, const Values& values) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty() || values_.emplace(names[i], values.at(i)).second) continue;
      model_error("{} is defined twice", quote(names[i]));
    }
  }

  const ModelProto& model_;
  TensorReader tensors_;
  Builder b_;
  std::unordered_map<std::string_view, Value> values_;
  std::vector<std::string> refusals_;
};

}  // namespace

Graph import_model(const Bytes& file, const std::optional<std::string>& folder,
                   const Bindings& bindings) {
  const ModelProto model = parse_model(file.view);
  return Importer(model, TensorReader(file, folder)).run(bindings);
}

std::vector<std::string_view> supported_operators() {
  return map(converters(), [](const auto& entry) { return entry.first; });
}

}  // namespace tenon::onnx
