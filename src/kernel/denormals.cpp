#include "kernel/denormals.h"

#include <cmath>
#include <unordered_set>

#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// A smaller constant is a guard against zero, or scales ordinary numbers toward denormals.
constexpr double kSmallestOrdinary = 0x1p-40;

bool is_float_product(const Nest& nest) {
  return !nest.reduce_axes.empty() && is_float(nest.term.type()) && nest.term.is(Kind::Contract);
}

/// The operands of `operation` for which a denormal and zero give results far apart.
Exprs sensitive_operands(const Expr& operation, const Nest& nest) {
  switch (operation.kind()) {
    case Kind::Div: return {operation.operand(1)};
    case Kind::Log:
    case Kind::Sqrt:
    case Kind::Pow:
    case Kind::Rem:
    case Kind::Floor:
    case Kind::Ceil: return operation.operands();
    default:
      // An activation compares the product's own sum.
      const bool tests_sum = nest.is_reduction() && depends_on(operation, nest.reduced);
      return is_comparison(operation.kind()) && !tests_sum ? operation.operands() : Exprs();
  }
}

/// Whether flushing could change what a nest computes outside its product.
bool is_sensitive_to_flushing(const Nest& nest, const Kernel& kernel) {
  using Role = KernelBuffer::Role;
  Exprs roots = map(nest.writes, &Write::value);
  if (nest.is_reduction() && !is_float_product(nest)) roots.push_back(nest.term);
  // What may be a denormal: a product's sum, an element of another tensor, or what follows from
  // those by anything but an exponential.
  std::unordered_set<Expr> suspects;
  if (is_float_product(nest)) suspects.insert(nest.reduced);
  const auto is_suspect = [&](const Expr& expr) { return suspects.contains(expr); };
  for (const Expr& part : subexpressions(roots)) {
    if (const auto constant = part.as_real()) {
      if (*constant != 0 && std::abs(*constant) < kSmallestOrdinary) return true;
    } else if (part.is(Kind::Load) && is_real(part.type())) {
      const Role role = kernel.buffers[part.source()].role;
      if (kernel.buffers[part.source()].is_denormal) return true;
      // A scalar may be a guard that comes at run time.
      if (role == Role::Input && part.operand(0).is_constant()) return true;
      if (role == Role::Input || role == Role::Constant) suspects.insert(part);
    } else if (std::ranges::any_of(sensitive_operands(part, nest), is_suspect)) {
      return true;
    } else if (!part.is(Kind::Exp) && std::ranges::any_of(part.operands(), is_suspect)) {
      suspects.insert(part);
    }
  }
  return false;
}

}  // namespace

bool may_flush_denormals(const Kernel& kernel) {
  // The smallest of attention's weights would be slow to multiply.
  bool has_product =
      kernel.primitive && kernel.primitive->algorithm == Primitive::Algorithm::Attend;
  for (const Stage& stage : kernel.stages) {
    for (const Nest& nest : stage.nests) {
      if (is_sensitive_to_flushing(nest, kernel)) return false;
      has_product |= is_float_product(nest);
    }
  }
  return has_product;
}

}  // namespace tenon
