#include "driver/workload.h"

#include <array>

#include "expr/contraction.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "loader/checksums.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

/// Raise this when a stored parameter comes to mean something else for the same description. Every
/// key then changes, as it does if any word in this file does.
constexpr int kWorkloadVersion = 1;

template <typename Enum>
using Word = std::pair<Enum, std::string_view>;

// clang-format off
constexpr auto kKinds = [] {
  using enum Kind;
  return std::to_array<Word<Kind>>({
      {Constant, "constant"}, {Variable, "variable"}, {Load, "load"}, {Cast, "cast"},
      {Bitcast, "bitcast"}, {Neg, "neg"}, {Abs, "abs"}, {Not, "not"}, {PopCount, "popcount"},
      {Sqrt, "sqrt"}, {Floor, "floor"}, {Ceil, "ceil"}, {Round, "round"}, {Exp, "exp"},
      {Log, "log"}, {Erf, "erf"}, {Tanh, "tanh"}, {Expm1, "expm1"}, {Log1p, "log1p"}, {Tan, "tan"},
      {Asin, "asin"}, {Acos, "acos"}, {Atan, "atan"}, {Sinh, "sinh"}, {Cosh, "cosh"},
      {Asinh, "asinh"}, {Acosh, "acosh"}, {Atanh, "atanh"}, {Sin, "sin"}, {Cos, "cos"},
      {Add, "add"}, {Sub, "sub"}, {Mul, "mul"}, {Div, "div"}, {Rem, "rem"},
      {FloorDiv, "floor_div"}, {FloorMod, "floor_mod"}, {Min, "min"}, {Max, "max"}, {Pow, "pow"},
      {And, "and"}, {Or, "or"}, {Xor, "xor"}, {ShiftLeft, "shl"}, {ShiftRight, "shr"},
      {Equal, "equal"}, {Less, "less"}, {LessEqual, "less_equal"}, {MulAdd, "mul_add"},
      {Select, "select"}, {Guarded, "guarded"}, {Contract, "contract"},
  });
}();
// clang-format on
static_assert(kKinds.size() == static_cast<size_t>(Kind::Contract) + 1, "each kind needs a word");

using Role = KernelBuffer::Role;
constexpr auto kRoles = std::to_array<Word<Role>>({{Role::Input, "input"},
                                                   {Role::Constant, "constant"},
                                                   {Role::Output, "output"},
                                                   {Role::Local, "local"},
                                                   {Role::Intermediate, "link"}});

using Algorithm = Primitive::Algorithm;
constexpr auto kAlgorithms = std::to_array<Word<Algorithm>>({{Algorithm::Scan, "scan"},
                                                             {Algorithm::Scatter, "scatter"},
                                                             {Algorithm::Sort, "sort"},
                                                             {Algorithm::Suppress, "suppress"},
                                                             {Algorithm::Update, "update"},
                                                             {Algorithm::Attend, "attend"}});

template <typename Enum, size_t Count>
std::string_view word_for(Enum value, const std::array<Word<Enum>, Count>& words) {
  const auto* const found = std::ranges::find(words, value, &Word<Enum>::first);
  ensure(found != words.end(), "a workload's description has a word for everything");
  return found->second;
}

/// A flag appears only when it is set, so that adding one changes no other kernel's key.
std::string flag(bool is_set, std::string_view word) { return is_set ? text(" {}", word) : ""; }

/// Whether the simplifier sorts the operands, in an order that follows the numbering of `Kind`.
bool is_unordered(const Expr& expr) {
  return contains(std::array{Kind::Add, Kind::Mul, Kind::Min, Kind::Max, Kind::Equal},
                  expr.kind()) &&
         expr.operand(0).type() == DType::Index;
}

class Describer {
 public:
  std::string describe(const Kernel& kernel) {
    for (const KernelBuffer& buffer : kernel.buffers) {
      add(text("{} {} {} {}{}{}", word_for(buffer.role, kRoles), buffer.dtype, buffer.range.low,
               buffer.range.high, flag(buffer.may_be_infinite, "infinite"),
               flag(buffer.is_denormal, "denormal")),
          {buffer.size});
    }
    if (const auto& primitive = kernel.primitive) {
      add(word_for(primitive->algorithm, kAlgorithms), primitive->operands);
      add("combine", concat({primitive->combine}, primitive->sizes));
      for (const Shape& shape : concat(kernel.shapes, {primitive->result.shape}))
        add("shape", shape);
    }
    if (const auto& chain = kernel.chain) {
      add("chain", {chain->groups, chain->first_slabs, chain->slabs, chain->stride, chain->before,
                    chain->reach});
    }
    for (const Stage& stage : kernel.stages) {
      add("stage" + flag(!stage.may_pack, "unpacked") + flag(stage.expands_weights, "expanded") +
              flag(stage.rounds_lhs, "rounded") +
              flag(stage.typical_rows > 0, text("rows {}", stage.typical_rows)),
          {stage.row});
      for (const Nest& nest : stage.nests) add_nest(nest);
    }
    return lines_;
  }

 private:
  struct Digest {
    uint64_t own;
    /// For an unordered operation, the sum of its terms' digests, however they are bracketed.
    uint64_t terms = 0;
  };

  void add_nest(const Nest& nest) {
    add("axes", nest.axes);
    if (nest.is_reduction()) {
      add(text("reduce {}", word_for(operation_of(nest.reducer), kKinds)),
          concat(nest.reduce_axes, {nest.reduced, nest.term}));
    }
    for (const Write& write : nest.writes)
      add(text("write {}", write.buffer), {write.position, write.value});
  }

  void add(std::string_view words, const Exprs& exprs) {
    lines_ += text("{}: {}\n", words,
                   join(exprs, " ", [&](const Expr& expr) { return text("{}", digest(expr)); }));
  }

  uint64_t digest(const Expr& root) {
    if (!root.defined()) return 0;
    for (const Expr& expr : subexpressions({root})) {
      if (!digests_.contains(expr)) digests_.emplace(expr, digest_node(expr));
    }
    return digests_.at(root).own;
  }

  Digest digest_node(const Expr& expr) {
    std::string line = text("{} {}", word_for(expr.kind(), kKinds), expr.type());
    if (expr.is(Kind::Variable)) {
      // Variables are numbered in the order that they first appear.
      const uint64_t extent = digest(expr.extent());
      line += text(" {} {} {} {}", variables_++, extent, expr.bounds().low, expr.bounds().high);
    } else if (expr.is_constant() || expr.is(Kind::Load)) {
      line += text(" {}", expr.node()->payload);
    } else if (expr.is(Kind::Cast)) {
      const auto [saturate, rounding, may_flush] = narrowing_of(expr);
      line += flag(saturate, "saturate") + flag(rounding == PowerRounding::Up, "up") +
              flag(rounding == PowerRounding::Down, "down") + flag(may_flush, "flush");
    } else if (const auto term = contraction_term(expr)) {
      line += flag(term->multiplication == Multiplication::DifferingBits, "differing_bits");
      for (const Operand& side : {term->lhs, term->rhs})
        line += text(" {} {} {} {}", side.type, digest(side.view), digest(side.zero),
                     digest(side.scale));
      return {checksum(line)};
    }
    uint64_t terms = 0;
    for (const Expr& operand : expr.operands()) {
      const Digest& known = digests_.at(operand);
      if (is_unordered(expr)) {
        terms += operand.is(expr.kind()) ? known.terms : known.own;
      } else {
        line += text(" {}", known.own);
      }
    }
    return {checksum(line, terms), terms};
  }

  std::string lines_;
  std::unordered_map<Expr, Digest> digests_;
  int variables_ = 0;
};

}  // namespace

std::string workload_key(const Kernel& kernel, const Numerics& numerics) {
  const std::string roundings = flag(numerics.winograd, "winograd") +
                                flag(numerics.precision == DType::BFloat16, "bfloat16") +
                                flag(numerics.fixed_point, "fixed_point") +
                                flag(numerics.precision == DType::Float16, "float16");
  return text("{:016x}", checksum(text("workload {}{}\n{}", kWorkloadVersion, roundings,
                                       Describer().describe(kernel))));
}

}  // namespace tenon::driver
