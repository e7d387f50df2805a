// The parts of the builder that bind symbols and nest graphs.

#include "graph/builder.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {

Builder Builder::inside(Builder& outer) {
  Builder body;
  body.outer_ = &outer;
  body.origin_ = outer.origin_;
  body.merged_ = outer.merged_;
  body.first_symbol_ = size_symbol("first");
  return body;
}

Value Builder::capture(Value outer) {
  ensure(outer_ != nullptr, "only a body captures");
  if (const Tensor* tensor = outer_->as_constant(outer)) return constant(*tensor);
  const auto was_read = outer_->elements_read_.find(outer.id);
  if (auto known =
          was_read != outer_->elements_read_.end() ? was_read->second : outer_->contents(outer)) {
    return elements(outer_->dtype(outer), to_integers(outer_->shape(outer)).value(),
                    std::move(*known));
  }
  const size_t position = std::ranges::find(captured_, outer) - captured_.begin();
  if (position == captured_.size()) {
    captured_.push_back(outer);
    capture_ports_.push_back({"", add_value(outer_->type(outer)), outer_->type(outer)});
  }
  return capture_ports_[position].value;
}

bool Builder::is_known_outside(const Expr& expr) const {
  return std::ranges::all_of(variables_in({expr}),
                             [&](const Expr& symbol) { return precedes(symbol, first_symbol_); });
}

Exprs Builder::read(Value value) {
  if (auto known = contents(value)) return std::move(*known);
  if (!elements_read_.contains(value.id)) {
    Exprs symbols = bind_elements(value, [&] { return variable("element", dtype(value)); });
    elements_read_.emplace(value.id, std::move(symbols));
  }
  return elements_read_.at(value.id);
}

Exprs Builder::read_indices(Value value) {
  constexpr int64_t kLimit = 2 * kLargestSize;
  if (const auto known = contents(value)) {
    return map(*known, [](const Expr& element) { return cast(DType::Index, element); });
  }
  if (!indices_read_.contains(value.id)) {
    const Value clamped = compute(shape(value), [&](const Exprs& at) {
      const Expr element = load(value, at);
      return clamp(
          cast(DType::Int64, dtype(value) == DType::UInt64 ? min(element, kLimit) : element),
          -kLimit, kLimit);
    });
    Exprs symbols =
        bind_elements(clamped, [] { return variable("index", DType::Index, {-kLimit, kLimit}); });
    indices_read_.emplace(value.id, std::move(symbols));
  }
  return resolve(indices_read_.at(value.id));
}

Shape Builder::read_sizes(Value value) {
  const auto is_plain = [](const Expr& size) {
    return size.operands().empty() && size.bounds().low >= 0;
  };
  if (contents(value)) {
    Shape sizes = read_indices(value);
    if (std::ranges::all_of(sizes, is_plain)) return sizes;
  }
  const Value wide =
      compute(shape(value), [&](const Exprs& at) { return cast(DType::Int64, load(value, at)); });
  require_everywhere(
      shape(value), [&](const Exprs& at) { return in_range(load(wide, at), kLargestSize); },
      Message("a size is negative or too large"));
  return bind_elements(wide, [] { return size_symbol("size"); });
}

Exprs Builder::bind_elements(Value value, const std::function<Expr()>& new_symbol) {
  constexpr int64_t kMostElements = 4096;
  ensure(!expanding_, "no operator binds symbols");
  const auto count = product(shape(value)).as_integer();
  if (!count || *count > kMostElements) {
    throw Error(ErrorKind::Unsupported,
                "a tensor of {} decides a shape, so it must have a small, fixed size{}",
                type(value), count ? "" : "; fix the inputs' sizes with shapes= (--shape)")
        .with({.fix_shapes = !count});
  }
  Exprs symbols = map(iota(0, *count), [&](int64_t) { return new_symbol(); });
  control({.action = Read{}, .inputs = {value}, .binds = symbols});
  return symbols;
}

Values Builder::control(Node node) {
  using Types = std::vector<TensorType>;
  const auto results = Overloaded{
      [](const If& branch) { return branch.results; },
      [&](const Loop& loop) {
        return map(take(node.bodies[0]->inputs, loop.appends.size()), &Port::type);
      },
      [](const Invoke& call) { return call.results; },
      [](const External& call) { return call.results; },
      [](const Construct&) { return Types{{DType::Object, {}}}; },
      [](const Unpack& unpack) { return unpack.fields; },
      [](const auto&) { return Types{}; },
  };
  node.outputs = map(std::visit(results, node.action),
                     [&](const TensorType& result) { return add_value(result); });
  node.origin = origin_;
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

}  // namespace tenon
