#include "import/onnx/old_opsets.h"

#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/movement.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Gives input 1 trailing axes of size 1, so that it starts at `axis` of input 0.
void align_second_input(Call& call, int64_t axis) {
  Builder& b = call.b;
  Shape shape = b.shape(call.input(1));
  const int64_t rest = b.rank(call.input(0)) - axis - std::ssize(shape);
  if (rest > 0) shape.insert(shape.end(), rest, 1);
  call.replace_input(1, b(ops::Reshape{shape}, {call.input(1)}));
  ops::require_broadcast_to(b, call.input(1), b.shape(call.input(0)));
}

}  // namespace

void upgrade_old_node(Call& call) {
  const std::string_view op_type = call.node().op_type;
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return contains(names, op_type);
  };
  call.integers("consumed_inputs", {});  // It was a hint for reusing memory.
  const bool has_changed =
      (op_type == "Cast" && call.opset() < 6) || (op_type == "Tile" && call.opset() < 6) ||
      (op_type == "Reshape" && call.opset() < 5) || (op_type == "Concat" && !call.has("axis")) ||
      (is_one_of({"Pad", "LpPool", "GlobalLpPool"}) && call.opset() < 2) ||
      is_one_of({"GRU", "LSTM", "RNN", "Upsample"}) ||
      (is_one_of({"BatchNormalization", "Dropout"}) && !call.flag("is_test"));
  if (has_changed) {
    unsupported("its form in opset {} is not supported; update it with onnx.version_converter",
                call.opset());
  }
  if (is_one_of(
          {"Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"})) {
    if (call.flag("broadcast") && call.has("axis")) align_second_input(call, call.axis(0));
    call.integer("axis", 0);
  }
  if (op_type == "Gemm") call.flag("broadcast");
  if (op_type == "PRelu" && call.b.rank(call.input(1)) == 1 && call.b.rank(call.input(0)) > 1)
    align_second_input(call, 1);
}

}  // namespace tenon::onnx
