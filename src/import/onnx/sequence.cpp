// The operators on sequences and optionals.

#include "import/onnx/control.h"
#include "import/onnx/converters.h"
#include "import/onnx/narrow_floats.h"
#include "import/onnx/sequences.h"
#include "ops/checks.h"
#include "ops/indices.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Sequence sequence_input(Call& call, size_t position) {
  if (!call.item(position).sequence) model_error("input {} must be a sequence", position);
  return *unwrapped(call.b, call.item(position)).sequence;
}

Expr position_input(Call& call, size_t position, const Expr& otherwise) {
  return call.has_input(position) ? call.index(position) : otherwise;
}

Sequence appended(Builder& b, const Sequence& list, Value tensor) {
  return with_inserted(b, list, length_of(b, list), tensor);
}

Item insert(Call& call) {
  const Sequence list = sequence_input(call, 0);
  return with_inserted(call.b, list, position_input(call, 2, length_of(call.b, list)),
                       call.input(1));
}

Value at(Call& call) { return element_at(call.b, sequence_input(call, 0), call.index(1)); }

Item split_to_sequence(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const int64_t axis = call.axis(0);
  const Expr axis_size = b.shape(x)[axis];
  const bool squeezes = !call.flag("keepdims", true) && !call.has_input(1);
  const auto piece = [&](Builder& at, Value from, const Expr& start, const Expr& size) {
    const Value part = ops::slice_axis(at, from, axis, start, size);
    return squeezes ? at(ops::Reshape{ops::without_axis(at.shape(part), axis)}, {part}) : part;
  };
  Values pieces;
  if (call.has_input(1) && b.rank(call.input(1)) > 0) {
    const Shape sizes = b.read_sizes(call.input(1));
    Expr start = 0;
    for (const Expr& size : sizes)
      pieces.push_back(piece(b, x, std::exchange(start, start + size), size));
    b.require(equal(start, axis_size),
              Message("parts of sizes {} do not make up {}", sizes, axis_size));
    return known_sequence(b, b.dtype(x), pieces);
  }

  constexpr int64_t kMostKnownPieces = 256;
  const Expr step = call.has_input(1) ? b.read_sizes(call.input(1))[0] : 1;
  b.require(step > 0, Message("the size of a part is 0"));
  const auto numbered = [&](Builder& at, Value from, const Expr& number) {
    return piece(at, from, number * step, step == 1 ? 1 : min(step, axis_size - number * step));
  };
  const Expr count = ceil_div(axis_size, step);
  if (count.as_integer().value_or(kLargestSize) <= kMostKnownPieces) {
    return known_sequence(b, b.dtype(x), map(iota(0, count.bounds().low), [&](int64_t i) {
                            return numbered(b, x, i);
                          }));
  }
  const auto add_piece = [&](Scope& body, const Expr& iteration, const Items& carried) {
    return LoopItems{
        {appended(body.b, *carried[0].sequence, numbered(body.b, body.b.capture(x), iteration))}};
  };
  return loop_over(call.scope(), count, {known_sequence(b, b.dtype(x), {})}, add_piece).carried[0];
}

Value concat_from_sequence(Call& call) {
  Builder& b = call.b;
  const Sequence list = sequence_input(call, 0);
  const bool stacks = call.flag("new_axis");
  const Value first = element_at(b, list, 0);
  const int64_t axis = ops::normalize_axis(call.integer("axis"), b.rank(first) + (stacks ? 1 : 0));
  const auto as_part = [&](Builder& at, Value tensor) {
    Shape shape = at.shape(tensor);
    if (stacks) shape.insert(shape.begin() + std::min(axis, std::ssize(shape)), 1);
    return at(ops::Reshape{shape}, {tensor});
  };
  if (list.known)
    return b(ops::Concat{axis}, map(*list.known, [&](Value tensor) { return as_part(b, tensor); }));
  if (list.uniform) {
    Shape shape = b.shape(as_part(b, first));
    shape[axis] = shape[axis] * length_of(b, list);
    return b(ops::Reshape{shape}, {ops::move_axis(b, stacked(b, list), 0, axis)});
  }
  const auto join_next = [&](Scope& body, const Expr& iteration, const Items& carried) {
    const Value next =
        element_at(body.b, *body.capture(call.scope(), list).sequence, iteration + 1);
    return LoopItems{{body.b(ops::Concat{axis}, {carried[0].tensor, as_part(body.b, next)})}};
  };
  return loop_over(call.scope(), length_of(b, list) - 1, {as_part(b, first)}, join_next)
      .carried[0]
      .tensor;
}

Items sequence_map(Call& call) {
  Builder& b = call.b;
  const GraphProto& graph = call.graph("body");
  const Expr length = length_of(b, sequence_input(call, 0));
  const Items inputs = map(iota(0, static_cast<int64_t>(call.input_count())),
                           [&](int64_t i) { return unwrapped(b, call.item(i)); });
  for (const Item& input : inputs) {
    const Expr other = input.sequence ? length_of(b, *input.sequence) : length;
    b.require(equal(other, length), Message("the sequences have lengths {} and {}", length, other));
  }
  const auto empty_list = [&](const ValueInfoProto& output) -> Item {
    return unrounded(b, known_sequence(b, to_dtype(output.type.elem_type), {}));
  };
  const auto map_one = [&](Scope& body, const Expr& iteration, Items lists) {
    const auto argument = [&](const Item& input) {
      Item inner = body.capture(call.scope(), input);
      if (inner.sequence)
        inner.tensor = element_at(body.b, std::exchange(inner.sequence, {}).value(), iteration);
      return inner;
    };
    const Items outputs = body.import_body(graph, map(inputs, argument));
    for (size_t i = 0; i < lists.size(); ++i) {
      if (!outputs[i].tensor.defined()) model_error("its body must give tensors");
      const Value next = unrounded(body.b, outputs[i]).tensor;
      lists[i].sequence = appended(body.b, lists[i].sequence.value(), next);
    }
    return LoopItems{std::move(lists)};
  };
  return loop_over(call.scope(), length, map(graph.outputs, empty_list), map_one).carried;
}

Item optional(Call& call) {
  Builder& b = call.b;
  const TypeProto type = call.has("type") || !call.has_input(0) ? call.type("type") : TypeProto();
  Item item;
  if (call.has_input(0)) {
    item = unwrapped(b, call.item(0));
  } else if (!type.is_supported) {
    unsupported("only optional tensors and sequences are supported");
  } else if (type.is_sequence) {
    item = known_sequence(b, to_dtype(type.elem_type), {});
  } else {
    const Shape nothing(type.shape ? type.shape->size() : 0, 0);
    item = ops::zeros_of(b, to_dtype(type.elem_type), nothing);
  }
  item.presence = b.scalar(boolean(call.has_input(0)));
  return item;
}

Value has_element(Call& call) {
  const bool is_optional = call.has_input(0) && call.item(0).presence.defined();
  return is_optional ? call.item(0).presence : call.b.scalar(boolean(call.has_input(0)));
}

}  // namespace

Converters sequence_converters() {
  const Converters converters{
      {"ConcatFromSequence", 1, concat_from_sequence},
      {"Optional", 1, optional},
      {"OptionalGetElement", 1, [](Call& call) { return unwrapped(call.b, call.item(0)); }},
      {"OptionalHasElement", 1, has_element},
      {"SequenceAt", 2, at},
      {"SequenceConstruct", kAnyNumber,
       [](Call& call) {
         return Item(known_sequence(call.b, call.b.dtype(call.input(0)), call.inputs()));
       }},
      {"SequenceEmpty", 0,
       [](Call& call) {
         return Item(known_sequence(call.b, to_dtype(call.integer("dtype", 1)), {}));
       }},
      {"SequenceErase", 2,
       [](Call& call) {
         return Item(without(call.b, sequence_input(call, 0), position_input(call, 1, -1)));
       }},
      {"SequenceInsert", 3, insert},
      {"SequenceLength", 1,
       [](Call& call) {
         return call.b.scalar(cast(DType::Int64, length_of(call.b, sequence_input(call, 0))));
       }},
      {"SplitToSequence", 2, split_to_sequence},
      {"Identity", 1, [](Call& call) { return call.item(0); }},
  };
  return concat(map(converters, moving),
                {taking_unrounded({"SequenceMap", kAnyNumber, sequence_map})});
}

}  // namespace tenon::onnx
