#include "interpreter/block_program.h"

#include "expr/arithmetic.h"
#include "expr/polynomial.h"
#include "expr/scalar.h"
#include "expr/walk.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Step = std::function<void()>;

/// The operands and the result of one operation, each `count` elements long.
struct Arrays {
  std::vector<const void*> in;
  void* out;
  int64_t count;
};

template <typename... In, typename Function>
Step elementwise(const Arrays& arrays, const Function& function) {
  return [arrays, function] {
    auto* out = static_cast<std::invoke_result_t<Function, In...>*>(arrays.out);
    [&]<size_t... position>(std::index_sequence<position...>) {
      const std::tuple in{static_cast<const In*>(arrays.in[position])...};
      // The stores cannot change these copies, so the loop vectorises.
      const int64_t count = arrays.count;
      const Function own = function;
      for (int64_t i = 0; i < count; ++i) out[i] = own(std::get<position>(in)[i]...);
    }(std::index_sequence_for<In...>());
  };
}

template <typename T>
Step make_step(const Expr& expr, const Arrays& arrays) {
  const Kind kind = expr.kind();
  const DType type = expr.operands().back().type();
  if (is_unary(kind)) {
    return scalar::with_unary<T>(kind, type, [&](auto f) { return elementwise<T>(arrays, f); });
  }
  if (is_binary(kind)) {
    return scalar::with_binary<T>(kind, type, [&](auto f) { return elementwise<T, T>(arrays, f); });
  }
  if (kind == Kind::Cast || kind == Kind::Bitcast) {
    return scalar::with_holder(expr.type(), [&]<typename To>(To) {
      return scalar::with_conversion<T, To>(kind, type, expr.type(),
                                            [&](auto f) { return elementwise<T>(arrays, f); });
    });
  }
  if (kind == Kind::MulAdd) {
    return elementwise<T, T, T>(arrays, [](T a, T b, T c) { return (a * b) + c; });
  }
  return elementwise<int64_t, T, T>(arrays,
                                    [](int64_t holds, T a, T b) { return holds != 0 ? a : b; });
}

/// Whether a cast between integers changes no value, and so none of the words that hold them.
bool only_widens(const Expr& expr) {
  if (!expr.is(Kind::Cast)) return false;
  const DType from = expr.operand(0).type();
  const DType to = expr.type();
  return is_integer(from) && is_integer(to) && info(to).bits > info(from).bits &&
         (is_signed(to) || is_unsigned(from));
}

/// A shift of a 32-bit integer by a constant, which is how weights are packed and unpacked. Unlike
/// a shift by a count for each element, it vectorises on any x86.
std::optional<Step> shift_by_constant(const Expr& expr, const Arrays& arrays) {
  if ((!expr.is(Kind::ShiftLeft) && !expr.is(Kind::ShiftRight)) || !expr.operand(1).is_constant() ||
      info(expr.type()).bits != 32)
    return std::nullopt;
  const int64_t count = expr.operand(1).as_integer().value() & 31;
  const scalar::IntegerType type(expr.type());
  if (expr.is(Kind::ShiftLeft))
    return elementwise<uint64_t>(
        arrays, [=](uint64_t x) { return type.wrap(static_cast<int64_t>(x << count)); });
  // The low 32 bits are right, since the word's high ones repeat any sign.
  return elementwise<uint64_t>(
      arrays, [=](uint64_t x) { return type.wrap(static_cast<int64_t>(x >> count)); });
}

}  // namespace

BlockProgram::BlockProgram(const Expr& expr, const Exprs& inner, const Exprs& outer,
                           const TensorLookup& tensors)
    : inner_(inner), tensors_(tensors) {
  for (const Expr& one : inner) size_ *= one.extent().bounds().low;
  int64_t period = size_;
  for (const Expr& one : inner) {
    const int64_t extent = one.extent().bounds().low;
    period /= extent;
    Register& positions = *(compiled_[one] = &new_register({}));
    positions.varies_within = true;
    positions.storage = map(iota(0, size_), [&](int64_t i) { return i / period % extent; });
  }
  for (const Expr& one : outer) {
    outer_.push_back(compiled_[one] = &new_register({}));
    outer_.back()->outer_axes = uint64_t{1} << std::min<size_t>(outer_.size() - 1, 63);
  }
  result_ = &broadcast(compile(expr), expr.type());
}

const void* BlockProgram::run(const Integers& outer_values) {
  check_stop_sometimes();
  uint64_t moved = std::exchange(has_run_, true) ? 0 : UINT64_MAX;
  for (size_t i = 0; i < outer_.size(); ++i) {
    if (std::exchange(outer_[i]->storage[0], outer_values[i]) != outer_values[i])
      moved |= outer_[i]->outer_axes;
  }
  for (const auto& [axes, step] : steps_) {
    if ((axes & moved) != 0) step();
  }
  return result_->storage.data();
}

BlockProgram::Register& BlockProgram::compile(const Expr& expr) {
  if (const auto known = compiled_.find(expr); known != compiled_.end()) return *known->second;
  ensure(!expr.is(Kind::Variable), "an evaluated formula has no symbols");
  if (const Expr simpler = expand(expr); simpler != expr)
    return *(compiled_[expr] = &compile(simpler));
  if (only_widens(expr)) return *(compiled_[expr] = &compile(expr.operand(0)));
  Register& result = expr.is(Kind::Load) ? compile_load(expr) : compile_operation(expr);
  compiled_.emplace(expr, &result);
  return result;
}

BlockProgram::Register& BlockProgram::compile_load(const Expr& access) {
  std::vector<Polynomial::Term> within;
  std::vector<Polynomial::Term> between;
  const Polynomial position(access.operand(0));
  for (const Polynomial::Term& term : position.terms()) {
    const auto varies = [&](const Expr& atom) { return depends_on_any(atom, inner_); };
    (std::ranges::any_of(term.atoms, varies) ? within : between).push_back(term);
  }
  Register& offsets = compile(Polynomial(within).to_expr());
  Register& base = compile(Polynomial(between).to_expr());
  Register& result = new_register({&offsets, &base});

  const Tensor& tensor = tensors_(access.source());
  // If the offsets are the same for each block, one test of the largest serves the whole of it.
  int64_t last_start = -1;
  if (offsets.outer_axes == 0 && std::ranges::min(offsets.storage) >= 0)
    last_start = tensor.size() - 1 - std::ranges::max(offsets.storage);
  const bool is_contiguous = offsets.outer_axes == 0 && offsets.storage == iota(0, length(result));
  scalar::with_storage(access.type(), [&]<typename Stored>(Stored) {
    using Held = scalar::Holder<Stored>;
    schedule(result, [=, bytes = tensor.bytes().data(), size = static_cast<uint64_t>(tensor.size()),
                      all_offsets = offsets.as<int64_t>(), start = base.as<int64_t>(),
                      all_results = result.as<Held>(), total = length(result)] {
      const auto [data, in, out, count, first] =
          std::tuple(bytes, all_offsets, all_results, total, *start);
      if (first >= 0 && first <= last_start) {
        const std::byte* own = data + (first * sizeof(Stored));
        if (is_contiguous) {
          for (int64_t i = 0; i < count; ++i) out[i] = scalar::read<Stored>(own, i);
        } else {
#pragma unroll 4
          for (int64_t i = 0; i < count; ++i) out[i] = scalar::read<Stored>(own, in[i]);
        }
        return;
      }
      for (int64_t i = 0; i < count; ++i) {
        const int64_t at = scalar::wrapping_add(first, in[i]);
        out[i] = static_cast<uint64_t>(at) < size ? scalar::read<Stored>(data, at) : Held{0};
      }
    });
  });
  return result;
}

BlockProgram::Register& BlockProgram::compile_operation(const Expr& expr) {
  const auto operands =
      map(expr.operands(), [&](const Expr& operand) { return &compile(operand); });
  Register& result = new_register(operands);
  if (expr.is_constant()) {
    result.storage[0] = expr.node()->payload;
    if (expr.type() == DType::Float32) {
      *result.as<float>() = static_cast<float>(std::bit_cast<double>(expr.node()->payload));
    }
    return result;
  }
  Arrays arrays{{}, result.storage.data(), length(result)};
  for (size_t i = 0; i < operands.size(); ++i) {
    Register& operand =
        result.varies_within ? broadcast(*operands[i], expr.operand(i).type()) : *operands[i];
    arrays.in.push_back(operand.storage.data());
  }
  scalar::with_holder(expr.operands().back().type(), [&]<typename T>(T) {
    schedule(result, shift_by_constant(expr, arrays).value_or(make_step<T>(expr, arrays)));
  });
  return result;
}

BlockProgram::Register& BlockProgram::new_register(const std::vector<Register*>& operands) {
  Register& result = *registers_.emplace_back(std::make_unique<Register>());
  result.varies_within = std::ranges::any_of(operands, &Register::varies_within);
  for (const Register* operand : operands) result.outer_axes |= operand->outer_axes;
  result.storage.resize(length(result));
  return result;
}

/// Repeats a value that is constant within a block, once for each element.
BlockProgram::Register& BlockProgram::broadcast(Register& value, DType type) {
  if (value.varies_within) return value;
  Register& result = new_register({&value});
  result.varies_within = true;
  result.storage.resize(size_);
  scalar::with_holder(type, [&]<typename T>(T) {
    schedule(result, [in = value.as<T>(), out = result.as<T>(), count = size_] {
      std::fill_n(out, count, *in);
    });
  });
  return result;
}

void BlockProgram::schedule(const Register& result, std::function<void()> step) {
  if (result.outer_axes != 0) {
    steps_.emplace_back(result.outer_axes, std::move(step));
  } else {
    step();
  }
}

}  // namespace tenon
