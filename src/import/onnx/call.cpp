#include "import/onnx/call.h"

#include "import/onnx/scope.h"
#include "import/onnx/sequences.h"
#include "ops/checks.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {

Call::Call(const NodeProto& node, Items inputs, Scope& scope)
    : b(scope.b),
      node_(node),
      inputs_(std::move(inputs)),
      scope_(scope),
      opset_(scope.opset(node.domain)),
      was_read_(node.attributes.size()) {}

Expr Call::random_key() const { return scope_.random_key(); }

bool Call::wants_output(size_t position) const {
  return position < node_.outputs.size() && !node_.outputs[position].empty();
}

bool Call::makes_model_output() const {
  return wants_output(0) &&
         contains(map(scope_.context().model.graph.outputs, &ValueInfoProto::name),
                  node_.outputs[0]);
}

bool Call::has_input(size_t position) const {
  return position < inputs_.size() && inputs_[position].defined();
}

const Item& Call::item(size_t position) const {
  if (!has_input(position)) model_error("input {} is missing", position);
  return inputs_[position];
}

Value Call::input(size_t position) const {
  if (item(position).sequence) model_error("input {} must be a tensor, not a sequence", position);
  return unwrapped(b, item(position)).tensor;
}

Values Call::inputs() const {
  return map(iota(0, std::max<int64_t>(std::ssize(inputs_), 1)),
             [&](int64_t i) { return input(i); });
}

Exprs Call::contents(size_t position) const { return b.read(input(position)); }

Exprs Call::indices(size_t position) const {
  ops::common_type(b, {input(position)}, ops::Domain::Integer);
  return b.read_indices(input(position));
}

Exprs Call::indices(size_t position, int64_t count) const {
  ops::common_type(b, {input(position)}, ops::Domain::Integer);
  const Expr size = product(b.shape(input(position)));
  b.require(equal(size, count), Message("input {} has {} elements, not {}", position, size, count));
  return b.read_indices(size == count ? input(position)
                                      : b(ops::Reshape{{count}}, {input(position)}));
}

Expr Call::index(size_t position) const {
  ops::common_type(b, {input(position)}, ops::Domain::Integer);
  return b.read_indices(scalar_input(position))[0];
}

Integers Call::constant_integers(size_t position) const {
  if (product(b.shape(input(position))).is_constant()) {
    if (auto known = to_integers(indices(position))) return std::move(*known);
  }
  throw Error(
      ErrorKind::Unsupported,
      "input {} decides axes or rank, so it must be known at compile time; bind the model's input "
      "that it comes from with constants= (--constant), or fix sizes with shapes=",
      quote(node_.inputs[position]))
      .with({.constant_values = {std::string(node_.inputs[position])}, .fix_shapes = true});
}

Value Call::scalar_input(size_t position) const { return b(ops::Reshape{{}}, {input(position)}); }

bool Call::has(std::string_view attribute) const {
  return std::ranges::find(node_.attributes, attribute, &AttributeProto::name) !=
         node_.attributes.end();
}

const AttributeProto& Call::read(std::string_view attribute, AttributeType type) {
  const auto found = std::ranges::find(node_.attributes, attribute, &AttributeProto::name);
  if (found == node_.attributes.end()) model_error("attribute {} is missing", quote(attribute));
  if (found->type != type) model_error("attribute {} has the wrong type", quote(attribute));
  was_read_[found - node_.attributes.begin()] = true;
  return *found;
}

int64_t Call::integer(std::string_view attribute) {
  return read(attribute, AttributeType::Int).integer;
}

int64_t Call::integer(std::string_view attribute, int64_t otherwise) {
  return has(attribute) ? integer(attribute) : otherwise;
}

int64_t Call::positive_size(std::string_view attribute) {
  const int64_t size = integer(attribute);
  if (size < 1 || size > kLargestSize) model_error("{} is {}", attribute, size);
  return size;
}

bool Call::flag(std::string_view attribute, bool otherwise) {
  return has(attribute) ? integer(attribute) != 0 : otherwise;
}

double Call::real(std::string_view attribute, double otherwise) {
  return has(attribute) ? read(attribute, AttributeType::Float).real
                        : static_cast<float>(otherwise);
}

Integers Call::integers(std::string_view attribute) {
  return read(attribute, AttributeType::Ints).integers;
}

Integers Call::integers(std::string_view attribute, const Integers& otherwise) {
  return has(attribute) ? integers(attribute) : otherwise;
}

std::vector<double> Call::reals(std::string_view attribute) {
  return read(attribute, AttributeType::Floats).reals;
}

std::vector<double> Call::reals(std::string_view attribute, const std::vector<double>& otherwise) {
  return has(attribute) ? reals(attribute) : otherwise;
}

Tensor Call::tensor(std::string_view attribute) {
  const TensorProto& proto = read(attribute, AttributeType::Tensor).tensor;
  if (proto.data_type == kStringType) unsupported("attribute {} holds strings", quote(attribute));
  return scope_.context().tensors.read(proto);
}

Item Call::constant(std::string_view attribute) {
  const auto found = std::ranges::find(node_.attributes, attribute, &AttributeProto::name);
  const bool is_sparse = has(attribute) && found->type == AttributeType::SparseTensor;
  return scope_.constant(
      read(attribute, is_sparse ? AttributeType::SparseTensor : AttributeType::Tensor).tensor);
}

std::string_view Call::string(std::string_view attribute) {
  return read(attribute, AttributeType::String).string;
}

std::vector<std::string_view> Call::strings(std::string_view attribute) {
  return read(attribute, AttributeType::Strings).strings;
}

const GraphProto& Call::graph(std::string_view attribute) {
  const auto& body = read(attribute, AttributeType::Graph).graph;
  if (!body) model_error("attribute {} holds no graph", quote(attribute));
  return *body;
}

const TypeProto& Call::type(std::string_view attribute) {
  return read(attribute, AttributeType::Type).value_type;
}

std::string_view Call::choice(std::string_view attribute,
                              const std::vector<std::string_view>& options) {
  if (!has(attribute)) return options[0];
  const std::string_view value = read(attribute, AttributeType::String).string;
  if (!contains(options, value)) {
    unsupported("attribute {} is {}, but must be one of {}", quote(attribute), quote(value),
                join(options, ", ", quote));
  }
  return value;
}

int64_t Call::axis(int64_t otherwise) {
  return ops::normalize_axis(integer("axis", otherwise), b.rank(input(0)));
}

std::optional<Integers> Call::integers_or_input(std::string_view attribute, int64_t since,
                                                size_t position) {
  if (opset_ >= since)
    return has_input(position) ? std::optional(constant_integers(position)) : std::nullopt;
  if (has_input(position))
    model_error("before opset {}, {} is an attribute", since, quote(attribute));
  return has(attribute) ? std::optional(integers(attribute)) : std::nullopt;
}

std::vector<std::string_view> Call::unread_attributes() const {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < was_read_.size(); ++i) {
    if (!was_read_[i]) names.push_back(node_.attributes[i].name);
  }
  return names;
}

}  // namespace tenon::onnx
