#include "codegen/gpu/without_float64.h"

#include "codegen/gpu/soft_float.h"
#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

constexpr DType kBits = DType::UInt64;

bool is_float64(const Expr& expr) { return expr.type() == DType::Float64; }

bool touches_float64(const Expr& node) {
  return is_float64(node) || std::ranges::any_of(node.operands(), is_float64);
}

/// The float32 or the integer that a float64 was widened from, or else undefined.
Expr before_widening(const Expr& x) {
  if (x.is(Kind::Cast)) return is_narrow(x.operand(0).type()) ? Expr() : x.operand(0);
  const Expr single = cast(DType::Float32, x);
  return x.is_constant() && single.as_real() == x.as_real() ? single : Expr();
}

/// Pow widens a float32 base whose exponent has another type. If `node` is such a power, this is
/// the same in float32.
Expr as_float32_power(const Expr& node) {
  if (!node.is(Kind::Cast) || node.type() != DType::Float32) return {};
  const Expr& power = node.operand(0);
  if (!power.is(Kind::Pow) || !is_float64(power)) return {};
  const Expr base = before_widening(power.operand(0));
  const Expr exponent = before_widening(power.operand(1));
  if (!base.defined() || !exponent.defined() || base.type() != DType::Float32) return {};
  if (!is_integer(exponent.type())) return binary(Kind::Pow, base, cast(DType::Float32, exponent));
  // A large exponent may lose its parity as a float.
  const Expr size = binary(Kind::Pow, abs(base), cast(DType::Float32, exponent));
  const Expr is_odd = equal(cast(DType::UInt32, exponent) & 1, 1);
  return select(is_odd & (bitcast(DType::Int32, base) < 0), -size, size);
}

class Rewriter {
 public:
  /// Unless it `emulates`, it rewrites only the functions of float32 that would use float64.
  Rewriter(loop::Function function, bool emulates)
      : function_(std::move(function)), emulates_(emulates) {}

  /// Gives nothing if some float64 must remain.
  std::optional<loop::Function> run() && {
    rewrite(function_.body);
    if (!emulates_) return std::move(function_);
    keep(function_.task.extent());
    keep(function_.scratch_bytes());
    for (loop::Buffer& buffer : function_.buffers) {
      if (buffer.dtype == DType::Float64) buffer.dtype = kBits;
    }
    std::erase_if(function_.symbols, is_float64);
    function_.symbols = concat(std::move(function_.symbols), from_host_);
    return has_failed_ ? std::nullopt : std::optional(std::move(function_));
  }

 private:
  void rewrite(loop::Body& body) {
    const auto change = [&](auto&... exprs) { ((exprs = rewrite(exprs)), ...); };
    const auto visit =
        Overloaded{[&](loop::For& loop) { keep(loop.counter.extent()); },
                   [&](loop::If& branch) { change(branch.condition); },
                   [&](loop::Let& let) { change(let.variable, let.value); },
                   [&](loop::Store& store) { change(store.position, store.value); },
                   [&](loop::SetView& set) { change(set.position, set.condition); },
                   [&](loop::LoadWords& load) { change(load.position, load.condition); },
                   [&](loop::StoreWords& store) {
                     change(store.position);
                     std::ranges::for_each(store.words, change);
                   },
                   [&](loop::Shuffle& shuffle) { change(shuffle.word); },
                   [&]<typename Other>(Other& other) {
                     for (const Expr& expr : own_expressions(loop::Statement(other))) keep(expr);
                   }};
    for (loop::Statement& statement : body) {
      std::visit(visit, statement);
      for (loop::Body* inner : bodies_in(statement)) rewrite(*inner);
    }
  }

  /// For an expression that cannot be replaced, such as an extent.
  void keep(const Expr& expr) { has_failed_ |= rewrite(expr) != expr; }

  Expr rewrite(const Expr& expr) {
    if (const auto known = rewritten_.find(expr); known != rewritten_.end()) return known->second;
    return rewritten_.emplace(expr, compute(expr)).first->second;
  }

  Expr compute(const Expr& node) {
    if (emulates_ && touches_float64(node)) return emulate(node);
    // An integer is rounded to bfloat16 by way of float64.
    if (emulates_ && is_narrow_cast(node) && is_integer(node.operand(0).type()) &&
        std::ranges::any_of(subexpressions({expand(node)}), is_float64))
      return rewrite(expand(node));
    const Exprs operands = rewritten_operands(node);
    if (node.type() == DType::Float32) {
      const auto sine = [&](Kind kind) { return sine_without_float64(kind, operands[0]); };
      if (node.is(Kind::Sin) || node.is(Kind::Cos)) return sine(node.kind());
      if (node.is(Kind::Tan)) return sine(Kind::Sin) / sine(Kind::Cos);
    }
    return with_operands(node, operands);
  }

  /// Where `node` is a float64, this gives its bits.
  Expr emulate(const Expr& node) {
    if (node.is_constant()) return bitcast(kBits, node);
    if (const Expr simpler = expand(node); simpler != node) return rewrite(simpler);
    if (is_known_to_host(node)) {
      Expr symbol = is_float64(node) ? bitcast(kBits, node) : node;
      if (!contains(from_host_, symbol)) from_host_.push_back(symbol);
      return symbol;
    }
    if (node.is(Kind::Variable)) return variable(node.name(), kBits);
    if (const Expr power = as_float32_power(node); power.defined()) return rewrite(power);
    const Exprs operands = rewritten_operands(node);
    if (node.is(Kind::Load)) return load(kBits, node.source(), operands);
    if (Expr result = in_integers(node, operands); result.defined()) return result;
    has_failed_ = true;
    return variable("unknown", kBits);
  }

  Exprs rewritten_operands(const Expr& node) {
    return map(node.operands(), [&](const Expr& operand) { return rewrite(operand); });
  }

  bool is_known_to_host(const Expr& expr) const {
    return !expr.has_loads() && std::ranges::all_of(variables_in({expr}), [&](const Expr& one) {
      return contains(function_.symbols, one);
    });
  }

  loop::Function function_;
  bool emulates_;
  bool has_failed_ = false;
  /// The expressions that the host is to evaluate, and pass as it does symbols.
  Exprs from_host_;
  Substitution rewritten_;
};

}  // namespace

void avoid_float64(host::Program& program) {
  const bool declares_float64 = std::ranges::any_of(program.routines, [](const host::Routine& one) {
    return std::ranges::any_of(concat(one.inputs, one.outputs),
                               [](const Port& port) { return port.type.dtype == DType::Float64; });
  });
  for (loop::Function& function : program.functions) {
    auto emulated = declares_float64 ? std::nullopt : Rewriter(function, true).run();
    function = emulated ? std::move(*emulated) : Rewriter(function, false).run().value();
  }
}

}  // namespace tenon::codegen
