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
      const int64_t count = arrays.count;
      for (int64_t i = 0; i < count; ++i) out[i] = function(std::get<position>(in)[i]...);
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
    outer_.back()->varies_between = true;
  }
  result_ = &broadcast(compile(expr), expr.type());
}

const void* BlockProgram::run(const Integers& outer_values) {
  check_stop_sometimes();
  for (size_t i = 0; i < outer_.size(); ++i) outer_[i]->storage[0] = outer_values[i];
  for (const Step& step : steps_) step();
  return result_->storage.data();
}

BlockProgram::Register& BlockProgram::compile(const Expr& expr) {
  if (const auto known = compiled_.find(expr); known != compiled_.end()) return *known->second;
  ensure(!expr.is(Kind::Variable), "an evaluated formula has no symbols");
  if (const Expr simpler = expand(expr); simpler != expr)
    return *(compiled_[expr] = &compile(simpler));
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
  scalar::with_storage(access.type(), [&]<typename Stored>(Stored) {
    using Held = scalar::Holder<Stored>;
    schedule(result, [data = tensor.bytes().data(), size = static_cast<uint64_t>(tensor.size()),
                      in = offsets.as<int64_t>(), start = base.as<int64_t>(),
                      out = result.as<Held>(), count = length(result)] {
      const int64_t first = *start;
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
  scalar::with_holder(expr.operands().back().type(),
                      [&]<typename T>(T) { schedule(result, make_step<T>(expr, arrays)); });
  return result;
}

BlockProgram::Register& BlockProgram::new_register(const std::vector<Register*>& operands) {
  Register& result = *registers_.emplace_back(std::make_unique<Register>());
  result.varies_within = std::ranges::any_of(operands, &Register::varies_within);
  result.varies_between = std::ranges::any_of(operands, &Register::varies_between);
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
  if (result.varies_between) {
    steps_.push_back(std::move(step));
  } else {
    step();
  }
}

}  // namespace tenon
