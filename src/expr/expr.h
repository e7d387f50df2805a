#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace tenon {

enum class Kind : uint8_t {
  Constant,
  Variable,
  Load,  ///< An element of a tensor or buffer. The operands are its indices.
  /// Floats saturate on the way to integers, and NaN becomes 0. For narrow types, see `narrow.h`.
  Cast,
  Bitcast,

  Neg,
  Abs,
  Not,
  PopCount,
  Sqrt,
  Floor,
  Ceil,
  Round,  ///< To the nearest integer, with ties to even.
  Exp,
  Log,
  Erf,
  Tanh,
  Expm1,
  Log1p,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Sin,
  Cos,

  // Integer division never traps: a divisor of 0 counts as 1.
  Add,
  Sub,
  Mul,
  Div,  ///< Integers are truncated toward zero.
  Rem,  ///< Has the sign of the dividend.
  FloorDiv,
  FloorMod,
  Min,  ///< NaN if either operand is.
  Max,
  Pow,
  And,
  Or,
  Xor,
  ShiftLeft,  ///< The count is taken modulo the width.
  ShiftRight,
  Equal,
  Less,
  LessEqual,

  MulAdd,   ///< a * b + c, rounded once or twice as the target prefers.
  Select,   ///< May evaluate both arms.
  Guarded,  ///< A select that reads memory only for the arm that it takes.

  Contract,  ///< The term of a contraction; see `contraction.h`.
};

constexpr bool is_unary(Kind kind) { return kind >= Kind::Neg && kind <= Kind::Cos; }
constexpr bool is_transcendental(Kind kind) { return kind >= Kind::Exp && kind <= Kind::Cos; }
constexpr bool is_binary(Kind kind) { return kind >= Kind::Add && kind <= Kind::LessEqual; }
constexpr bool is_comparison(Kind kind) { return kind >= Kind::Equal && kind <= Kind::LessEqual; }

/// Inclusive bounds. The extreme values stand for "unbounded".
struct Interval {
  static constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

  int64_t low = kLowest;
  int64_t high = kHighest;

  bool contains(int64_t value) const { return low <= value && value <= high; }
  bool contains(Interval other) const { return contains(other.low) && contains(other.high); }
};

/// The limit on a dimension, and on the number of elements of a tensor.
constexpr int64_t kLargestSize = int64_t{1} << 48;

struct ExprNode;
class Expr;
using Exprs = std::vector<Expr>;

/// An immutable scalar expression. The functions that build one simplify it, and equal structures
/// share one node, so `==` is a comparison of pointers. `==` means "the same expression"; `equal`
/// builds a comparison of values.
class Expr {
 public:
  Expr() = default;
  /// An index constant.
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Expr(T value) : Expr(of_index(static_cast<int64_t>(value))) {}  // NOLINT(*-explicit-*)
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;

  Kind kind() const;
  DType type() const;
  const Exprs& operands() const;
  const Expr& operand(size_t position) const { return operands()[position]; }
  /// Bounds on the value of an index. For other types they are unbounded.
  Interval bounds() const;
  size_t hash() const;
  bool has_loads() const;

  bool is(Kind wanted) const { return kind() == wanted; }
  bool is_constant() const { return is(Kind::Constant); }
  bool is_true() const { return type() == DType::Bool && as_integer() == 1; }
  bool is_false() const { return type() == DType::Bool && as_integer() == 0; }
  /// The value of a constant integer or boolean.
  std::optional<int64_t> as_integer() const;
  /// The value of a constant float.
  std::optional<double> as_real() const;

  /// The tensor or buffer that a load reads.
  int source() const;
  /// A variable's name, which is for people and need not be unique.
  const std::string& name() const;
  /// The exclusive upper limit of an axis. Undefined for any other variable.
  const Expr& extent() const;

  const ExprNode* node() const { return node_.get(); }

 private:
  static Expr of_index(int64_t value);

  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Kind kind = Kind::Constant;
  DType type = DType::Index;
  bool has_loads = false;
  /// A constant's bits, a variable's serial number, a load's source, a cast's `Narrowing`, a
  /// contraction's `Multiplication` or an instruction.
  int64_t payload = 0;
  Exprs operands;
  Interval bounds;
  size_t hash = 0;
  /// A Bloom filter of the variables in the expression, by serial number modulo 64.
  uint64_t variable_bits = 0;
  Expr extent;
  std::string name;
};

inline Kind Expr::kind() const { return node_->kind; }
inline DType Expr::type() const { return node_->type; }
inline const Exprs& Expr::operands() const { return node_->operands; }
inline Interval Expr::bounds() const { return node_->bounds; }
inline size_t Expr::hash() const { return node_->hash; }
inline bool Expr::has_loads() const { return node_->has_loads; }
inline int Expr::source() const { return static_cast<int>(node_->payload); }
inline const std::string& Expr::name() const { return node_->name; }
inline const Expr& Expr::extent() const { return node_->extent; }

/// A constant of any type, converted as `cast` would.
Expr integer(DType type, int64_t value);
Expr real(DType type, double value);
Expr boolean(bool value);

/// Each call makes a new variable.
Expr variable(std::string name, DType type, Interval bounds = {});
/// An index variable that stands for a dimension.
Expr size_symbol(std::string name);
/// An index variable that counts from 0 up to `extent`, exclusive.
Expr axis(std::string name, const Expr& extent);

Expr load(DType type, int source, Exprs indices);

/// A total order that does not depend on addresses. Older variables come first.
bool precedes(const Expr& a, const Expr& b);

std::string to_string(const Expr& expr);
/// An operator's sign, or a function's name in libm.
std::string_view to_string(Kind kind);

namespace detail {
/// The node with exactly this structure, not simplified. Other code builds with `arithmetic.h`.
Expr intern(Kind kind, DType type, Exprs operands, int64_t payload = 0);
}  // namespace detail

}  // namespace tenon

template <>
struct std::hash<tenon::Expr> {
  size_t operator()(const tenon::Expr& expr) const { return expr.hash(); }
};
