#include "expr/expr.h"

#include <atomic>
#include <bit>
#include <mutex>
#include <unordered_map>

#include "expr/arithmetic.h"
#include "expr/bounds.h"
#include "expr/estimate.h"
#include "expr/scalar.h"
#include "support/chains.h"
#include "support/error.h"
#include "support/fork.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Passes recurse on expressions, and a job's stack holds this many levels of any of them.
constexpr int kDeepest = 10'000;

/// The form of every node but a variable.
struct InternedNode : ExprNode {
  int depth = 1;
  bool is_listed = false;
  InternedNode* next_to_delete = nullptr;
};

struct VariableNode : ExprNode {
  int64_t typical = kTypicalSize;
};

int depth_of(const Expr& expr) {
  return expr.is(Kind::Variable) ? 1 : static_cast<const InternedNode*>(expr.node())->depth;
}

/// Every live node but the variables, by hash. A node leaves when its last reference goes.
struct InternTable {
  struct Entry {
    const ExprNode* node;
    std::weak_ptr<const ExprNode> owners;
  };

  /// No reference may be dropped under this lock: dropping the last calls `retire`, which takes it.
  std::mutex& mutex = fork_safe_mutex<InternTable>();
  std::unordered_multimap<size_t, Entry> nodes;
};

InternTable& table() {
  // Never destroyed: static expressions may outlive any other static.
  static auto* const instance = new InternTable;
  return *instance;
}

void retire(InternedNode* node) {
  if (node->is_listed) {
    const std::scoped_lock lock(table().mutex);
    auto entry = table().nodes.find(node->hash);
    while (entry->second.node != node) ++entry;
    table().nodes.erase(entry);
  }
  delete_iteratively(node);
}

std::shared_ptr<VariableNode> new_variable(std::string name, DType type, Interval bounds) {
  static std::atomic<int64_t> serial = 0;
  auto node = std::make_shared<VariableNode>();
  node->kind = Kind::Variable;
  node->type = type;
  node->payload = serial++;
  node->bounds = bounds;
  node->hash = mix_hash(1, node->payload);
  node->variable_bits = uint64_t{1} << (node->payload % 64);
  node->name = std::move(name);
  return node;
}

}  // namespace

Expr detail::intern(Kind kind, DType type, Exprs operands, int64_t payload) {
  size_t hash = mix_hash((static_cast<size_t>(kind) << 8) + static_cast<size_t>(type) + 2, 0);
  hash = mix_hash(hash, payload);
  int depth = 1;
  for (const Expr& operand : operands) {
    hash = mix_hash(hash, operand.hash());
    depth = std::max(depth, depth_of(operand) + 1);
  }
  if (depth > kDeepest) unsupported("arithmetic is nested more than {} operations deep", kDeepest);
  // Nearly all of the compiler's work passes through here.
  check_stop_sometimes();

  // The node outlives the lock, since an exception frees it and so drops its operands.
  std::shared_ptr<InternedNode> node;
  const std::scoped_lock lock(table().mutex);
  for (auto [entry, end] = table().nodes.equal_range(hash); entry != end; ++entry) {
    const ExprNode& known = *entry->second.node;
    if (known.kind != kind || known.type != type || known.payload != payload) continue;
    if (known.operands != operands) continue;
    if (auto alive = entry->second.owners.lock()) return Expr(std::move(alive));
  }
  node.reset(new InternedNode, retire);
  node->depth = depth;
  node->kind = kind;
  node->type = type;
  node->payload = payload;
  node->hash = hash;
  node->has_loads = kind == Kind::Load;
  for (const Expr& operand : operands) {
    node->variable_bits |= operand.node()->variable_bits;
    node->has_loads |= operand.has_loads();
  }
  if (type == DType::Index) {
    node->bounds = kind == Kind::Constant ? Interval{payload, payload} : bounds_of(kind, operands);
  }
  node->operands = std::move(operands);
  table().nodes.emplace(hash, InternTable::Entry{node.get(), node});
  node->is_listed = true;
  return Expr(std::move(node));
}

Expr Expr::of_index(int64_t value) { return integer(DType::Index, value); }

std::optional<int64_t> Expr::as_integer() const {
  if (!is_constant() || is_float(type()) || is_narrow(type())) return std::nullopt;
  return node_->payload;
}

std::optional<double> Expr::as_real() const {
  if (!is_constant() || !is_float(type())) return std::nullopt;
  return std::bit_cast<double>(node_->payload);
}

Expr integer(DType type, int64_t value) {
  if (is_narrow(type)) return cast(type, integer(DType::Int64, value));
  if (type == DType::Float32) return real(type, static_cast<float>(value));
  if (is_float(type)) return real(type, static_cast<double>(value));
  return detail::intern(Kind::Constant, type, {}, scalar::IntegerType(type).convert(value));
}

Expr real(DType type, double value) {
  if (is_narrow(type)) return cast(type, real(DType::Float64, value));
  if (!is_float(type)) return integer(type, scalar::IntegerType(type).convert(value));
  if (type == DType::Float32) value = static_cast<float>(value);
  return detail::intern(Kind::Constant, type, {}, std::bit_cast<int64_t>(value));
}

Expr boolean(bool value) { return integer(DType::Bool, value ? 1 : 0); }

Expr variable(std::string name, DType type, Interval bounds) {
  return Expr(new_variable(std::move(name), type, bounds));
}

Expr size_symbol(std::string name) { return size_symbol(std::move(name), kTypicalSize); }

Expr size_symbol(std::string name, int64_t typical) {
  const auto node = new_variable(std::move(name), DType::Index, {0, kLargestSize});
  node->typical = typical;
  return Expr(node);
}

int64_t typical_value(const Expr& variable) {
  ensure(variable.is(Kind::Variable), "only a variable has a typical value");
  return static_cast<const VariableNode*>(variable.node())->typical;
}

Expr axis(std::string name, const Expr& extent) {
  ensure(extent.type() == DType::Index, "an extent is an index");
  const int64_t most = extent.bounds().high;
  const int64_t last = most == Interval::kHighest ? most : std::max<int64_t>(most, 1) - 1;
  const auto node = new_variable(std::move(name), DType::Index, {0, last});
  node->extent = extent;
  return Expr(node);
}

Expr load(DType type, int source, Exprs indices) {
  for (Expr& index : indices) {
    ensure(index.type() == DType::Index, "a load's indices are indices");
    if (index.bounds().low == index.bounds().high) index = index.bounds().low;
  }
  return detail::intern(Kind::Load, type, std::move(indices), source);
}

bool precedes(const Expr& a, const Expr& b) {
  if (a == b) return false;
  const auto key = [](const Expr& e) { return std::tuple(e.kind(), e.type(), e.node()->payload); };
  if (key(a) != key(b)) return key(a) < key(b);
  const auto [x, y] = std::ranges::mismatch(a.operands(), b.operands());
  return y != b.operands().end() && (x == a.operands().end() || precedes(*x, *y));
}

}  // namespace tenon
