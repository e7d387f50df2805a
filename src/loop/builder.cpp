#include "loop/builder.h"

#include <bit>
#include <set>

#include "expr/walk.h"
#include "loop/words.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::loop {
namespace {

void collect_buffers(const Body& body, std::set<int>& buffers, Exprs& exprs) {
  for (const Statement& statement : body) {
    exprs = concat(std::move(exprs), own_expressions(statement));
    if (const auto* store = std::get_if<Store>(&statement)) buffers.insert(store->buffer);
    if (const auto* store = std::get_if<StoreWords>(&statement)) buffers.insert(store->buffer);
    if (const auto* load = std::get_if<LoadWords>(&statement)) buffers.insert(load->buffer);
    if (const auto* copy = std::get_if<CopyAsync>(&statement)) buffers.insert(copy->source);
    if (const auto* set = std::get_if<SetView>(&statement)) buffers.insert(set->base);
    if (const auto* prefetch = std::get_if<Prefetch>(&statement)) buffers.insert(prefetch->buffer);
    if (const auto* copy = std::get_if<TileCopy>(&statement)) buffers.insert(copy->buffer);
    for (const Body* inner : bodies_in(statement)) collect_buffers(*inner, buffers, exprs);
  }
}

Exprs word_variables(int64_t count) {
  return map(iota(0, count), [](int64_t) { return variable("word", DType::UInt32); });
}

}  // namespace

int Builder::add_buffer(std::string name, DType dtype, const Expr& size, Buffer::Space space) {
  function_.buffers.push_back({std::move(name), dtype, size, space});
  return static_cast<int>(function_.buffers.size()) - 1;
}

int Builder::add_padding(const Expr& fill, const Expr& size) {
  const int buffer = add_buffer("padding", fill.type(), size, Buffer::Space::Padding);
  function_.buffers[buffer].fill = fill;
  return buffer;
}

int Builder::add_staged(std::string name, int64_t words) {
  const int buffer = add_buffer(std::move(name), DType::UInt32, words, Buffer::Space::Shared);
  function_.buffers[buffer].is_staged = true;
  return buffer;
}

Expr Builder::load(int buffer, const Expr& position) const {
  return tenon::load(function_.buffers[buffer].dtype, buffer, {position});
}

Exprs Builder::tasks(const Exprs& extents) {
  ensure(!function_.task.defined(), "a function has one loop of tasks");
  function_.task = axis("task", product(extents));
  Exprs coordinates = unflatten(function_.task, extents);
  for (size_t i = 0; i < extents.size(); ++i)
    coordinates[i] = let_below("t", coordinates[i], extents[i]);
  return coordinates;
}

void Builder::loop(const std::string& name, const Expr& extent, const CountedBody& body,
                   int unroll) {
  if (extent.bounds().high <= 1) {
    when(extent > 0, [&] { body(0); });
    return;
  }
  const Expr counter = axis(name, extent);
  Body statements = record([&] { body(counter); });
  function_.body.emplace_back(For{counter, std::move(statements), unroll});
}

void Builder::loops(const Exprs& axes, const std::function<void(const Exprs&)>& body) {
  if (axes.empty()) {
    body({});
    return;
  }
  loop(axes[0].name(), axes[0].extent(), [&](const Expr& first) {
    loops(drop(axes, 1), [&](const Exprs& rest) { body(concat({first}, rest)); });
  });
}

void Builder::lanes(int width, const Expr& count, const CountedBody& body) {
  when(count > 0, [&] {
    if (count.bounds().high == 1) {
      body(0);
      return;
    }
    const Expr lane = axis("lane", count);
    Body statements = record([&] { body(lane); });
    function_.body.emplace_back(Lanes{lane, width, std::move(statements)});
  });
}

void Builder::when(const Expr& condition, const Emit& then, const Emit& otherwise) {
  if (condition.is_constant()) {
    condition.is_true() ? then() : otherwise();
    return;
  }
  If branch{condition, record(then), record(otherwise)};
  function_.body.emplace_back(std::move(branch));
}

void Builder::vector_loop(const Expr& extent, int width, int vectors,
                          const std::function<void(const Expr&, int, const Expr&)>& body) {
  const auto steps = [&](const Expr& begin, const Expr& length, int count) {
    loop("v", floor_div(length, count * width), [&](const Expr& step) {
      lanes(width, width,
            [&](const Expr& lane) { body(begin + step * (count * width), count, lane); });
    });
  };
  const Expr rest = floor_mod(extent, vectors * width);
  steps(0, extent, vectors);
  steps(extent - rest, rest, 1);
  const Expr tail = floor_mod(extent, width);
  lanes(width, tail, [&](const Expr& lane) { body(extent - tail, 1, lane); });
}

void Builder::overlapping_loop(const Expr& extent, int width, int vectors,
                               const CountedBody& body) {
  const int wide = width * vectors;
  const auto step_at = [&](const Expr& start, int length, const Expr& count) {
    lanes(length, count, [&](const Expr& lane) { body(start + lane); });
  };
  const Expr rest = floor_mod(extent, wide);
  const bool has_wide_steps = vectors > 1 || rest.is_constant();
  if (has_wide_steps)
    loop("v", floor_div(extent, wide), [&](const Expr& step) { step_at(step * wide, wide, wide); });
  if (rest.is_constant()) {
    const Expr tail = floor_mod(rest, width);
    // The remaining vectors go in groups of a power of two, since LLVM would pass a value of three
    // vectors between basic blocks as scalars.
    for (auto left = static_cast<uint64_t>((rest - tail).bounds().low / width); left > 0;
         left -= std::bit_floor(left))
      step_at(extent - tail - left * width, wide, std::bit_floor(left) * width);
    step_at(extent - tail, width, tail);
    return;
  }
  const Expr left = has_wide_steps ? rest : extent;
  if (floor_mod(extent, width) == 0) {
    loop("v", floor_div(left, width),
         [&](const Expr& step) { step_at(extent - left + step * width, width, width); });
    return;
  }
  when(
      extent < width, [&] { step_at(0, width, clamp(extent, 0, width)); },
      [&] {
        loop("v", ceil_div(left, width), [&](const Expr& step) {
          step_at(let_below("start", min(extent - left + step * width, extent - width),
                            extent - width + 1),
                  width, width);
        });
      });
}

Expr Builder::let(const std::string& name, const Expr& value) {
  if (value.operands().empty()) return value;
  Expr result = variable(name, value.type(), value.bounds());
  function_.body.emplace_back(Let{result, value});
  return result;
}

Expr Builder::let_below(const std::string& name, const Expr& value, const Expr& extent) {
  if (extent.bounds().high <= 1) return 0;
  if (value.is_constant() || value.extent() == extent) return value;
  Expr result = axis(name, extent);
  function_.body.emplace_back(Let{result, value});
  return result;
}

Expr Builder::let_opaque(const std::string& name, const Expr& value) {
  Expr result = variable(name, DType::Index, value.bounds());
  function_.body.emplace_back(Let{result, value, true});
  return result;
}

Expr Builder::dot(const MatrixInstruction& instruction, const Expr& lhs, const Expr& rhs,
                  const Expr& accumulator, MatrixInstruction::Stage stage) {
  using enum MatrixInstruction::Lowering;
  if (instruction.lowering == MulAdd) return mul_add(lhs, rhs, accumulator);
  if (instruction.lowering == Popcount)
    return accumulator +
           cast(accumulator.type(), unary(Kind::PopCount, binary(Kind::Xor, lhs, rhs)));
  Expr result = variable("sum", instruction.accumulator);
  function_.body.emplace_back(Dot{result, &instruction, lhs, rhs, accumulator, stage});
  return result;
}

Expr Builder::reduce_lanes(Reducer reducer, const Exprs& vectors) {
  Expr result = variable("reduced", vectors[0].type());
  function_.body.emplace_back(ReduceLanes{result, reducer, vectors});
  return result;
}

Exprs Builder::transpose_lanes(const Exprs& vectors) {
  Exprs results = map(vectors, [](const Expr& one) { return variable("transposed", one.type()); });
  function_.body.emplace_back(TransposeLanes{results, vectors});
  return results;
}

Exprs Builder::load_words(int buffer, const Expr& position, int64_t count, const Expr& condition) {
  Exprs words = word_variables(count);
  add(LoadWords{words, buffer, position, condition});
  return words;
}

Exprs Builder::load_fragments(int buffer, const Expr& position, bool transposes) {
  Exprs words = word_variables(kWordsOfAChunk);
  add(LoadFragments{words, buffer, position, transposes});
  return words;
}

Expr Builder::shuffle(const Expr& value, int mask) {
  const Exprs own = to_words({value});
  const Exprs others = word_variables(std::ssize(own));
  for (size_t i = 0; i < own.size(); ++i) add(Shuffle{others[i], own[i], mask});
  return from_words(value.type(), others)[0];
}

void Builder::store(int buffer, const Expr& position, const Expr& value) {
  ensure(value.type() == function_.buffers[buffer].dtype, "a store has its buffer's type");
  function_.body.emplace_back(Store{buffer, position, value});
}

int Builder::view(int base, const Expr& position, const Expr& condition, int fallback) {
  const int view = add_buffer(text("w{}", function_.buffers.size()), function_.buffers[base].dtype,
                              0, Buffer::Space::View);
  function_.body.emplace_back(SetView{view, base, position, condition, fallback});
  return view;
}

void Builder::repoint(int view, int base, const Expr& position) {
  function_.body.emplace_back(SetView{view, base, position, boolean(true), -1});
}

void Builder::prefetch(int buffer, const Expr& position, int level) {
  function_.body.emplace_back(Prefetch{buffer, position, level});
}

Function Builder::finish(const Exprs& symbols) && {
  std::set<int> used;
  Exprs exprs;
  collect_buffers(function_.body, used, exprs);
  for (const Expr& part : subexpressions(exprs)) {
    if (part.is(Kind::Load)) used.insert(part.source());
  }
  for (const int buffer : used) {
    if (function_.buffers[buffer].space <= Buffer::Space::Writable)
      function_.arguments.push_back(buffer);
  }
  function_.symbols = symbols;
  if (depends_on(function_.task.extent(), thread_count()) && !contains(symbols, thread_count()))
    function_.symbols.push_back(thread_count());
  return std::move(function_);
}

Body Builder::record(const Emit& body) {
  Body outer = std::exchange(function_.body, {});
  body();
  return std::exchange(function_.body, std::move(outer));
}

}  // namespace tenon::loop
