#include "loop/loop.h"

#include <algorithm>
#include <array>

#include "expr/arithmetic.h"
#include "expr/printer.h"
#include "expr/walk.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::loop {
namespace {

class Printer {
 public:
  explicit Printer(const Function& function)
      : function_(function),
        expr_([&function](int buffer) { return function.buffers[buffer].name; }) {}

  std::string run() {
    constexpr auto kSpaces = std::to_array<std::string_view>(
        {"read", "write", "stack", "scratch", "thread_tag", "padding", "view", "shared"});
    open(text("function {}({})", function_.name, expr_(function_.symbols)));
    for (const Buffer& buffer : function_.buffers) {
      if (buffer.space == Buffer::Space::View) continue;
      line(text("{} {}: {}[{}]", kSpaces[static_cast<size_t>(buffer.space)], buffer.name,
                buffer.dtype, expr_(buffer.size)));
    }
    if (function_.flushes_denormals) line("flush denormals");
    const std::string threads = function_.thread.defined() ? ", " + range(function_.thread) : "";
    nested("parallel " + range(function_.task) + threads, function_.body);
    return result_;
  }

 private:
  void print(const For& loop) { nested("for " + range(loop.counter), loop.body); }
  void print(const Lanes& lanes) {
    nested(text("lanes({}) {}", lanes.width, range(lanes.lane)), lanes.body);
  }
  void print(const Let& let) { line(text("{} = {}", expr_(let.variable), expr_(let.value))); }
  void print(const Prefetch& prefetch) {
    line(text("prefetch {} to L{}", element(prefetch.buffer, prefetch.position), prefetch.level));
  }

  void print(const ClobberRegisters& /*unused*/) { line("clobber registers"); }

  void print(const Barrier& /*unused*/) { line("barrier"); }

  void print(const Dot& dot) {
    constexpr auto kStages = std::to_array<std::string_view>({"", ".pairs", ".widen"});
    line(text("{} = {}{}({})", expr_(dot.variable), dot.instruction->name,
              kStages[static_cast<size_t>(dot.stage)],
              expr_(Exprs{dot.lhs, dot.rhs, dot.accumulator})));
  }

  void print(const ReduceLanes& reduce) {
    line(text("{} = {} of lanes({})", expr_(reduce.variable), reduce.reducer,
              expr_(reduce.vectors)));
  }

  void print(const TransposeLanes& transpose) {
    line(text("{} = transpose({})", expr_(transpose.variables), expr_(transpose.vectors)));
  }

  void print(const Mma& mma) {
    line(text("{}[{}] += {}({})", function_.buffers[mma.accumulators].name,
              join(mma.positions, ", "), mma.instruction->name, expr_(mma.words)));
  }

  void print(const LoadWords& load) {
    line(text("{} = words at {}{}", expr_(load.words), element(load.buffer, load.position),
              unless_true(load.condition)));
  }

  void print(const StoreWords& store) {
    line(text("words at {} = {}", element(store.buffer, store.position), expr_(store.words)));
  }

  void print(const CopyAsync& copy) {
    line(text("start copy to {} of {}{}", element(copy.buffer, copy.position),
              element(copy.source, copy.source_position), unless_true(copy.condition)));
  }

  void print(const CommitCopies& /*unused*/) { line("commit copies"); }
  void print(const AwaitCopies& wait) { line(text("await copies but {}", wait.pending)); }

  void print(const LoadFragments& load) {
    line(text("{} = {}fragments at {}", expr_(load.words), load.transposes ? "transposed " : "",
              element(load.buffer, load.position)));
  }

  void print(const Shuffle& shuffle) {
    line(text("{} = shuffle({}, {})", expr_(shuffle.variable), expr_(shuffle.word), shuffle.mask));
  }

  void print(const TileZero& zero) { line(text("tile{} = 0", zero.tile)); }

  void print(const TileCopy& copy) {
    using enum TileCopy::Direction;
    const std::string rows =
        text("rows({}, {})", element(copy.buffer, copy.position), expr_(copy.stride));
    line(copy.direction == Store
             ? text("{} = tile{}", rows, copy.tile)
             : text("tile{} = {}{}", copy.tile, copy.direction == Stream ? "streamed " : "", rows));
  }

  void print(const TileProduct& product) {
    line(text("tile{} += {}(tile{}, tile{})", product.sums, product.instruction->name, product.lhs,
              product.rhs));
  }

  void print(const If& branch) {
    nested("if " + expr_(branch.condition), branch.then);
    if (!branch.otherwise.empty()) nested("else", branch.otherwise);
  }

  void print(const Store& store) {
    line(text("{} = {}", element(store.buffer, store.position), expr_(store.value)));
  }

  void print(const SetView& set) {
    std::string target = "&" + element(set.base, set.position);
    if (!set.condition.is_true()) {
      target += text(" if {} else {}", expr_(set.condition), function_.buffers[set.fallback].name);
    }
    line(text("{} = {}", function_.buffers[set.view].name, target));
  }

  std::string element(int buffer, const Expr& position) {
    return text("{}[{}]", function_.buffers[buffer].name, expr_(position));
  }

  std::string unless_true(const Expr& condition) {
    return condition.is_true() ? "" : " if " + expr_(condition);
  }

  std::string range(const Expr& counter) {
    return text("{} < {}", expr_(counter), expr_(counter.extent()));
  }

  void nested(const std::string& head, const Body& body) {
    open(head);
    for (const Statement& statement : body)
      std::visit([&](const auto& one) { print(one); }, statement);
    --depth_;
  }

  void open(const std::string& head) {
    line(head + ":");
    ++depth_;
  }

  void line(const std::string& contents) {
    result_ += std::string(2 * depth_, ' ') + contents + "\n";
  }

  const Function& function_;
  ExprPrinter expr_;
  std::string result_;
  size_t depth_ = 0;
};

}  // namespace

Exprs own_expressions(const Statement& statement) {
  const auto of = Overloaded{
      [](const For& loop) { return Exprs{loop.counter.extent()}; },
      [](const Lanes& lanes) { return Exprs{lanes.lane.extent()}; },
      [](const If& branch) { return Exprs{branch.condition}; },
      [](const Let& let) { return Exprs{let.value}; },
      [](const Store& store) { return Exprs{store.position, store.value}; },
      [](const SetView& set) { return Exprs{set.position, set.condition}; },
      [](const Prefetch& prefetch) { return Exprs{prefetch.position}; },
      [](const Dot& dot) { return Exprs{dot.lhs, dot.rhs, dot.accumulator}; },
      [](const ReduceLanes& reduce) { return reduce.vectors; },
      [](const TransposeLanes& transpose) { return transpose.vectors; },
      [](const Mma& mma) { return mma.words; },
      [](const LoadWords& load) { return Exprs{load.position, load.condition}; },
      [](const StoreWords& store) { return concat({store.position}, store.words); },
      [](const CopyAsync& copy) {
        return Exprs{copy.position, copy.source_position, copy.condition};
      },
      [](const LoadFragments& load) { return Exprs{load.position}; },
      [](const Shuffle& shuffle) { return Exprs{shuffle.word}; },
      [](const CommitCopies&) { return Exprs(); },
      [](const AwaitCopies&) { return Exprs(); },
      [](const TileCopy& copy) { return Exprs{copy.position, copy.stride}; },
      [](const TileZero&) { return Exprs(); },
      [](const TileProduct&) { return Exprs(); },
      [](const ClobberRegisters&) { return Exprs(); },
      [](const Barrier&) { return Exprs(); },
  };
  return std::visit(of, statement);
}

Exprs bound_variables(const Statement& statement) {
  const auto of = Overloaded{
      [](const Let& let) { return Exprs{let.variable}; },
      [](const Dot& dot) { return Exprs{dot.variable}; },
      [](const ReduceLanes& reduce) { return Exprs{reduce.variable}; },
      [](const TransposeLanes& transpose) { return transpose.variables; },
      [](const LoadWords& load) { return load.words; },
      [](const LoadFragments& load) { return load.words; },
      [](const Shuffle& shuffle) { return Exprs{shuffle.variable}; },
      [](const auto&) { return Exprs(); },
  };
  return std::visit(of, statement);
}

std::vector<Access> own_accesses(const Statement& statement) {
  using Accesses = std::vector<Access>;
  const auto of = Overloaded{
      [](const Store& store) { return Accesses{{store.buffer, store.position, true}}; },
      [](const LoadWords& load) {
        return Accesses{{load.buffer, load.position, false, std::ssize(load.words)}};
      },
      [](const StoreWords& store) {
        return Accesses{{store.buffer, store.position, true, std::ssize(store.words)}};
      },
      [](const CopyAsync& copy) {
        return Accesses{{copy.buffer, copy.position, true, kWordsOfAChunk},
                        {copy.source, copy.source_position, false, kWordsOfAChunk}};
      },
      [](const LoadFragments& load) {
        return Accesses{{load.buffer, load.position, false, kWordsOfAChunk}};
      },
      [](const auto&) { return Accesses(); },
  };
  Accesses accesses = std::visit(of, statement);
  for (const Expr& part : subexpressions(own_expressions(statement))) {
    if (part.is(Kind::Load)) accesses.push_back({part.source(), part.operand(0)});
  }
  return accesses;
}

std::vector<Body*> bodies_in(Statement& statement) {
  if (auto* loop = std::get_if<For>(&statement)) return {&loop->body};
  if (auto* lanes = std::get_if<Lanes>(&statement)) return {&lanes->body};
  if (auto* branch = std::get_if<If>(&statement)) return {&branch->then, &branch->otherwise};
  return {};
}

std::vector<const Body*> bodies_in(const Statement& statement) {
  const std::vector<Body*> bodies = bodies_in(const_cast<Statement&>(statement));
  return {bodies.begin(), bodies.end()};
}

Expr Function::scratch_offset(int buffer) const {
  const auto is_tag = [](const Buffer& one) { return one.space == Buffer::Space::ThreadTag; };
  Expr offset = std::ranges::any_of(buffers, is_tag) ? kCacheLine : 0;
  for (int earlier = 0; earlier < buffer; ++earlier) {
    const Buffer& one = buffers[earlier];
    if (one.space != Buffer::Space::Scratch) continue;
    offset = offset + ceil_div(one.size * byte_size(one.dtype), kCacheLine) * kCacheLine;
  }
  return offset;
}

int64_t Function::bytes_in(Buffer::Space space) const {
  int64_t total = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.space == space) total += buffer.size.bounds().high * byte_size(buffer.dtype);
  }
  return total;
}

const Expr& shuffle_width() {
  static const Expr width = variable("shuffle_width", DType::Index, {0, INT16_MAX});
  return width;
}

std::string to_string(const Function& function) { return Printer(function).run(); }

}  // namespace tenon::loop
