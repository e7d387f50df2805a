#include "import/onnx/internal.h"

#include "ops/checks.h"
#include "ops/surrogate.h"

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

Value surrogate(Call& call) { return call.b(ops::Surrogate{}, call.inputs()); }

}  // namespace

const Converter* find_internal_converter(std::string_view op_type) {
  static const Converter kRequire("tenon.Require", 1, require);
  static const Converter kSurrogate("tenon.Surrogate", 2, surrogate);
  if (op_type == "Require") return &kRequire;
  return op_type == "Surrogate" ? &kSurrogate : nullptr;
}

}  // namespace tenon::onnx
