#pragma once

#include "import/onnx/item.h"
#include "import/onnx/proto.h"
#include "import/onnx/tensors.h"
#include "support/ranges.h"

namespace tenon::onnx {

class Scope;

/// A converter's context: one ONNX node, its inputs and the builder. It records which attributes
/// are read, so that the importer can refuse a node with one that its converter would ignore.
class Call {
 public:
  Call(const NodeProto& node, Items inputs, Scope& scope);

  /// The opset version of the node's domain.
  int64_t opset() const { return opset_; }
  Scope& scope() const { return scope_; }
  /// A uint64 that differs between nodes, between runs and between loop iterations.
  Expr random_key() const;
  const NodeProto& node() const { return node_; }
  size_t input_count() const { return inputs_.size(); }
  bool wants_output(size_t position) const;
  /// Whether the node's first output is an output of the model.
  bool makes_model_output() const;
  size_t output_count() const { return node_.outputs.size(); }

  bool has_input(size_t position) const;
  const Item& item(size_t position) const;
  /// Returns an input, which must be a tensor.
  Value input(size_t position) const;
  void replace_input(size_t position, Item item) { inputs_.at(position) = std::move(item); }
  /// Returns every input. None may be omitted.
  Values inputs() const;
  /// The elements of an input that decides a shape, as expressions of the input's type. Here and
  /// in `indices`, those that are known only at run time are symbols.
  Exprs contents(size_t position) const;
  /// The elements of an integer input, as indices.
  Exprs indices(size_t position) const;
  /// Like `indices`, for an input whose size may be symbolic, but must be `count`.
  Exprs indices(size_t position, int64_t count) const;
  /// The value of an integer input with one element, as an index.
  Expr index(size_t position) const;
  /// The elements of an integer input that decides axes or rank, and so must be constant.
  Integers constant_integers(size_t position) const;
  /// An input with one element, as a scalar.
  Value scalar_input(size_t position) const;

  bool has(std::string_view attribute) const;
  int64_t integer(std::string_view attribute);
  int64_t integer(std::string_view attribute, int64_t otherwise);
  /// Reads an integer attribute that must be a size of at least 1, such as a number of heads.
  int64_t positive_size(std::string_view attribute);
  bool flag(std::string_view attribute, bool otherwise = false);
  double real(std::string_view attribute, double otherwise);
  Integers integers(std::string_view attribute);
  Integers integers(std::string_view attribute, const Integers& otherwise);
  std::vector<double> reals(std::string_view attribute);
  std::vector<double> reals(std::string_view attribute, const std::vector<double>& otherwise);
  Tensor tensor(std::string_view attribute);
  /// Like `tensor`, but it may also be sparse, or hold strings.
  Item constant(std::string_view attribute);
  std::string_view string(std::string_view attribute);
  std::vector<std::string_view> strings(std::string_view attribute);
  const GraphProto& graph(std::string_view attribute);
  const TypeProto& type(std::string_view attribute);
  /// Reads a string attribute that must be one of `options`. The first is the default.
  std::string_view choice(std::string_view attribute, const std::vector<std::string_view>& options);
  /// Like `choice`, but returns the value that is paired with the option.
  template <typename T>
  T choose(std::string_view attribute, const std::vector<std::pair<std::string_view, T>>& options) {
    const auto names = map(options, [](const auto& option) { return option.first; });
    return options[std::ranges::find(names, choice(attribute, names)) - names.begin()].second;
  }
  /// The attribute `axis`, counted from the front of input 0.
  int64_t axis(int64_t otherwise);
  /// Reads a list that is an attribute before opset `since`, and input `position` from then on.
  std::optional<Integers> integers_or_input(std::string_view attribute, int64_t since,
                                            size_t position);

  std::vector<std::string_view> unread_attributes() const;

  Builder& b;

 private:
  const AttributeProto& read(std::string_view attribute, AttributeType type);

  const NodeProto& node_;
  Items inputs_;
  Scope& scope_;
  int64_t opset_;
  std::vector<bool> was_read_;
};

}  // namespace tenon::onnx
