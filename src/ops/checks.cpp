#include "ops/checks.h"

#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

/// If `type` is outside `domain`, describes the domain for an error message.
std::optional<std::string_view> mismatch(Domain domain, DType type) {
  if (domain == Domain::Number && !is_integer(type) && !is_float(type)) return "numbers";
  if (domain == Domain::Float && !is_float(type)) return "floats";
  if (domain == Domain::Integer && !is_integer(type)) return "integers";
  if (domain == Domain::Bits && !is_integer(type) && type != DType::Bool)
    return "integers or booleans";
  if (domain == Domain::Boolean && type != DType::Bool) return "booleans";
  return std::nullopt;
}

}  // namespace

DType common_type(const Builder& b, const Values& inputs, Domain domain) {
  const DType type = b.dtype(inputs.at(0));
  for (const Value input : inputs) {
    if (b.dtype(input) != type) model_error("types {} and {} do not match", type, b.dtype(input));
  }
  if (const auto wanted = mismatch(domain, type)) {
    if (is_narrow(type))
      model_error("it takes {}, not {}, which is only stored and cast", *wanted, type);
    model_error("it takes {}, not {}", *wanted, type);
  }
  return type;
}

void require_rank_at_least(const Builder& b, Value value, int64_t least) {
  if (b.rank(value) < least) {
    model_error("it needs at least {} dimensions, but is given {}", least, b.type(value));
  }
}

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) model_error("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Integers normalize_axes(const Integers& axes, int64_t rank) {
  Integers result;
  for (const int64_t axis : axes) {
    const int64_t position = normalize_axis(axis, rank);
    if (contains(result, position)) model_error("axis {} is named twice", position);
    result.push_back(position);
  }
  return result;
}

}  // namespace tenon::ops
