// Chooses which tensors between kernels are stored in 16 bits, and rewrites their loads and stores.
//
// A product rounds its operands in any case, and its result carries an error of that size already.
// So both kinds of tensor are candidates. A reader that is no product may spoil that: an
// exponential or a comparison magnifies the rounding, and an output of the graph shows it. The
// candidate then stays float32, and so, in turn, may the tensors from which it is computed.

#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "expr/narrow.h"
#include "expr/walk.h"
#include "kernel/classify.h"
#include "kernel/fuse.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Role = KernelBuffer::Role;

constexpr DType kWide = DType::Float32;

/// Whether an error in the operation's float operands passes to its result with no gain. A
/// difference does not count, since it is often far smaller than its operands.
bool is_piecewise_linear(const Expr& operation) {
  switch (operation.kind()) {
    case Kind::Add:
    case Kind::Mul:
    case Kind::MulAdd:
    case Kind::Min:
    case Kind::Max:
    case Kind::Select:
    case Kind::Guarded:
    case Kind::Contract: return true;
    default: return false;
  }
}

bool loads_from(const Expr& expr, int buffer) {
  return expr.has_loads() && contains(map(loads_in(expr), &Expr::source), buffer);
}

/// Whether the nest's writes depend on the buffer only through piecewise linear operations.
bool reads_linearly(const Nest& nest, int buffer) {
  const bool is_reduced = nest.is_reduction() && loads_from(nest.term, buffer);
  return std::ranges::none_of(subexpressions(nest.expressions()), [&](const Expr& part) {
    return !is_piecewise_linear(part) &&
           std::ranges::any_of(part.operands(), [&](const Expr& operand) {
             return loads_from(operand, buffer) ||
                    (is_reduced && depends_on(operand, nest.reduced));
           });
  });
}

bool rounds_operands(const Kernel& kernel, const Stage& stage) {
  return as_contraction(kernel, stage) && is_long_enough_to_round(stage.nests[0].reduce_axes);
}

/// Whether all that the stage keeps of what it reads is 8-bit codes, and perhaps their scales.
bool only_quantizes(const Stage& stage) {
  const auto is_code = [](const Write& write) {
    return is_integer(write.value.type()) && byte_size(write.value.type()) == 1 &&
           std::ranges::any_of(subexpressions({write.value}),
                               [](const Expr& part) { return part.is(Kind::Bitcast); });
  };
  const auto finds_range = [](const Nest& nest) {
    return nest.is_reduction() && (nest.reducer == Reducer::Min || nest.reducer == Reducer::Max);
  };
  return std::ranges::all_of(stage.nests.back().writes, is_code) &&
         std::ranges::all_of(take(stage.nests, stage.nests.size() - 1), finds_range);
}

/// Multiplies by the reciprocal where the epilogue divides a product's sum by a constant, as
/// attention does. The sum is far less exact than that.
void drop_divisions(Nest& nest) {
  Substitution products;
  for (const Expr& part : subexpressions(map(nest.writes, &Write::value))) {
    if (!part.is(Kind::Div) || part.type() != kWide || part.operand(0) != nest.reduced) continue;
    const auto reciprocal = static_cast<float>(1 / part.operand(1).as_real().value_or(0));
    if (std::isnormal(reciprocal)) products[part] = nest.reduced * real(kWide, reciprocal);
  }
  for (Write& write : nest.writes) write.value = substitute(write.value, products);
}

/// Adds a buffer for `value` that is otherwise like buffer `like`, and returns its number.
int add_buffer(KernelCall& call, Value value, int like) {
  const KernelBuffer buffer = call.kernel.buffers[like];
  call.kernel.buffers.push_back(buffer);
  call.arguments.push_back(value);
  return static_cast<int>(call.arguments.size()) - 1;
}

/// A norm's result that is both an operand and a residual is a transformer's residual stream, whose
/// roundings would add up through all its layers. So the norm writes a copy, for the products
/// alone.
void copy_operands_of_norms(FusedGraph& fused) {
  std::vector<KernelCall*> calls;
  for (auto& step : fused.steps) {
    if (auto* call = std::get_if<KernelCall>(&step)) calls.push_back(call);
  }
  const auto for_each_nest = [&](const std::function<void(KernelCall&, Stage&, Nest&)>& visit) {
    for (KernelCall* call : calls) {
      for (Stage& stage : call->kernel.stages) {
        for (Nest& nest : stage.nests) visit(*call, stage, nest);
      }
    }
  };
  std::set<int> normalized;
  std::set<int> operands;
  std::map<int, Value> copies;
  for_each_nest([&](KernelCall& call, Stage& stage, Nest& nest) {
    for (const Write& write : nest.writes) {
      if (stage.row.defined() && call.kernel.buffers[write.buffer].role == Role::Output)
        normalized.insert(call.arguments[write.buffer].id);
    }
    if (!rounds_operands(call.kernel, stage)) return;
    for (const Expr& access : loads_in(nest.term))
      operands.insert(call.arguments[access.source()].id);
    for (const Expr& access : nest.loads()) {
      const int id = call.arguments[access.source()].id;
      const bool is_residual = access.type() == kWide && !loads_from(nest.term, access.source());
      if (is_residual && normalized.contains(id) && operands.contains(id) && !copies.contains(id))
        copies[id] = fused.graph.add_value(fused.graph.types[id]);
    }
  });
  for_each_nest([&](KernelCall& call, Stage& stage, Nest& nest) {
    for (const Write& write : std::vector(nest.writes)) {
      if (const auto copy = copies.find(call.arguments[write.buffer].id); copy != copies.end())
        nest.writes.push_back(
            {add_buffer(call, copy->second, write.buffer), write.position, write.value});
    }
    if (!rounds_operands(call.kernel, stage)) return;
    nest.term = rewrite_loads(nest.term, [&](const Expr& access) {
      const auto copy = copies.find(call.arguments[access.source()].id);
      if (copy == copies.end()) return access;
      return load(kWide, add_buffer(call, copy->second, access.source()), access.operands());
    });
  });
}

/// What the kernels do with one value.
struct Usage {
  bool must_stay = false;
  /// Whether a matrix product or a dense convolution multiplies it.
  bool is_operand = false;
  bool comes_from_product = false;

  /// A stage that reads the value in another way than as such an operand.
  struct Reader {
    Values writes;
    bool is_epilogue;
  };
  std::vector<Reader> readers;
};

class Narrower {
 public:
  Narrower(FusedGraph& fused, DType type) : fused_(fused), type_(type) {}

  void run() {
    for (const Port& port : concat(fused_.graph.inputs, fused_.graph.outputs)) keep(port.value);
    for (auto& step : fused_.steps) std::visit([&](auto& one) { survey(one); }, step);
    for (bool has_changed = true; has_changed;) {
      has_changed = false;
      // Readers come after what they read, so one pass backward is usually enough.
      for (Usage& usage : std::views::reverse(usages_)) {
        if (usage.must_stay || may_narrow(usage)) continue;
        usage.must_stay = has_changed = true;
      }
    }
    for (auto& step : fused_.steps) {
      if (auto* call = std::get_if<KernelCall>(&step)) rewrite(*call);
    }
  }

 private:
  void keep(Value value) { usages_[value.id].must_stay = true; }
  bool is_narrowed(Value value) const { return !usages_[value.id].must_stay; }

  void survey(HostStep& step) {
    const Node& node = fused_.graph.nodes[step.node];
    for (const Value value : concat(node.inputs, node.outputs)) keep(value);
    for (FusedGraph& body : step.bodies) narrow_tensors(body, type_);
  }

  void survey(const KernelCall& call) {
    const Kernel& kernel = call.kernel;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const KernelBuffer& buffer = kernel.buffers[i];
      if (kernel.primitive || buffer.dtype != kWide || buffer.role == Role::Constant ||
          buffer.role == Role::Local)
        keep(call.arguments[i]);
    }
    for (const Stage& stage : kernel.stages) {
      for (const Nest& nest : stage.nests) survey(call, stage, nest);
    }
  }

  void survey(const KernelCall& call, const Stage& stage, const Nest& nest) {
    const Values writes =
        map(nest.writes, [&](const Write& write) { return call.arguments[write.buffer]; });
    const auto term = contraction_term(nest.term);
    const bool product = rounds_operands(call.kernel, stage);
    const bool is_window = term && nest.reduce_axes.size() > 1;
    for (const Value value : writes) usages_[value.id].comes_from_product |= product || is_window;
    const Exprs epilogue = drop(nest.expressions(), product ? 1 : 0);
    for (const int buffer : map(nest.loads(), &Expr::source)) {
      Usage& usage = usages_[call.arguments[buffer].id];
      usage.must_stay |= term && !is_plain_operand(*term, buffer);
      usage.is_operand |= product && loads_from(nest.term, buffer);
      if (std::ranges::none_of(epilogue, [&](const Expr& one) { return loads_from(one, buffer); }))
        continue;
      // A chain's intermediate stays in cache, so to narrow it saves nothing. Float16 could
      // overflow where no product sees the value.
      usage.must_stay |=
          call.kernel.buffers[buffer].role == Role::Intermediate || type_ == DType::Float16;
      if (only_quantizes(stage)) continue;
      usage.readers.push_back({writes, product});
      usage.must_stay |= stage.row.defined() || !reads_linearly(nest, buffer);
    }
  }

  /// Whether the product reads the buffer only as operands, and pads those with zeros.
  static bool is_plain_operand(const ContractionTerm& product, int buffer) {
    return std::ranges::all_of(std::array{product.lhs, product.rhs}, [&](const Operand& operand) {
      return !loads_from(operand.value(), buffer) ||
             (operand.is_plain() && fill_of(operand.view) == real(kWide, 0));
    });
  }

  bool may_narrow(const Usage& usage) const {
    const auto is_output = [&](Value value) {
      return contains(map(fused_.graph.outputs, &Port::value), value);
    };
    const auto tolerates = [&](const Usage::Reader& reader) {
      // A residual connection adds the operand of one product to the result of a later one.
      if (reader.is_epilogue && usage.is_operand)
        return std::ranges::none_of(reader.writes, is_output);
      return std::ranges::all_of(reader.writes, [&](Value value) { return is_narrowed(value); });
    };
    return (usage.is_operand || usage.comes_from_product) &&
           std::ranges::all_of(usage.readers, tolerates);
  }

  void rewrite(KernelCall& call) {
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      if (!is_narrowed(call.arguments[i])) continue;
      call.kernel.buffers[i].dtype = type_;
      fused_.graph.types[call.arguments[i].id].dtype = type_;
    }
    const auto widen_loads = [&](const Expr& expr) {
      return rewrite_loads(expr, [&](const Expr& access) {
        if (!is_narrowed(call.arguments[access.source()])) return access;
        return cast(kWide, load(type_, access.source(), access.operands()));
      });
    };
    for (Stage& stage : call.kernel.stages) {
      if (call.kernel.chain && rounds_operands(call.kernel, stage)) drop_divisions(stage.nests[0]);
      for (Nest& nest : stage.nests) {
        auto term = contraction_term(nest.term);
        nest.transform(widen_loads);
        // An operand must stay a view, so its conversion goes outside its padding.
        if (term) {
          for (Operand* operand : {&term->lhs, &term->rhs}) narrow_view(call, *operand);
          nest.term = term->expr();
        }
        for (Write& write : nest.writes) {
          if (is_narrowed(call.arguments[write.buffer]))
            write.value = lower_precision(type_, write.value);
        }
      }
    }
  }

  void narrow_view(const KernelCall& call, Operand& operand) const {
    const Expr access = operand.load();
    if (!is_narrowed(call.arguments[access.source()])) return;
    operand.view = guarded(guard_of(operand.view), load(type_, access.source(), access.operands()),
                           real(type_, 0));
  }

  FusedGraph& fused_;
  DType type_;
  /// By value id.
  std::vector<Usage> usages_{fused_.graph.types.size()};
};

}  // namespace

void narrow_tensors(FusedGraph& fused, DType type) {
  copy_operands_of_norms(fused);
  Narrower(fused, type).run();
}

}  // namespace tenon
