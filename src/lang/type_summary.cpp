#include "lang/type_summary.h"

#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Kind = Item::Kind;

std::string identity_of(const Item& item) {
  if (item.constant) {
    const Tensor& tensor = *item.constant;
    const std::string data = tensor.size() == 1
                                 ? text("{}", element_of(tensor, 0))
                                 : text("{}", static_cast<const void*>(tensor.bytes().data()));
    return text("{}[{}]{}", tensor.dtype(), join(tensor.shape(), ","), data);
  }
  const auto address = Overloaded{[](const auto* pointer) -> const void* { return pointer; },
                                  [&](const std::monostate&) -> const void* { return item.term; },
                                  [](int) -> const void* { return nullptr; }};
  std::string result = text("{} {}", std::visit(address, item.meaning), key_of(item.type));
  for (const auto& [name, type] : item.type_arguments) result += "," + key_of(type);
  return result;
}

struct Summarizer {
  void add(const Item& item, const Type& declared) {
    constexpr size_t kLongestForm = 1'000'000;
    if (summary.form.size() > kLongestForm) model_error("a value has too many parts");
    if (item.is(Kind::Number) || item.is(Kind::Tensor) || item.is(Kind::Object)) {
      TensorType type = scope.b.type(values.emplace_back(scope.use(item)));
      for (size_t axis = 0; axis < declared.tensor.shape.size(); ++axis) {
        if (!declared.tensor.shape[axis].defined()) type.shape[axis] = size_symbol("size");
      }
      summary.types.push_back(ops::parameter_type(type, symbols));
      summary.form += text("{}/{}{};", type.dtype, type.shape.size(), key_of(item.type));
      return;
    }
    summary.form += identity_of(item) + "(";
    for (size_t i = 0; i < item.parts.size(); ++i)
      add(item.parts[i], declared.is(Type::Kind::Tuple) ? declared.parts[i] : Type());
    summary.form += ")";
  }

  Scope& scope;
  Values& values;
  TypeSummary summary;
  Substitution symbols = {};
};

void refill(Scope& scope, Item& item, Values::const_iterator& next) {
  if (item.is(Kind::Number) || item.is(Kind::Tensor))
    item = scope.tensor(*next++);
  else if (item.is(Kind::Object))
    item = scope.object(*next++, item.type);
  for (Item& part : item.parts) refill(scope, part, next);
}

bool holds(const Item& item, const Term* term) {
  return std::ranges::any_of(
      item.parts, [&](const Item& part) { return part.term == term || holds(part, term); });
}

}  // namespace

std::string TypeSummary::key() const {
  std::string result = form;
  std::unordered_map<Expr, size_t> numbers;
  for (const TensorType& type : types) {
    for (const Expr& size : type.shape)
      result += size.is_constant()
                    ? text(" {}", size)
                    : text(" s{}", numbers.try_emplace(size, numbers.size()).first->second);
  }
  return result;
}

Item TypeSummary::fill(Scope& scope, const Values& values) const {
  Item result = item;
  auto next = values.begin();
  refill(scope, result, next);
  return result;
}

Item TypeSummary::as_inputs(Scope& scope) const {
  return fill(scope, map(types, [&](const TensorType& type) { return scope.b.input("", type); }));
}

void TypeSummary::widen(const TypeSummary& other) {
  for (size_t i = 0; i < types.size(); ++i) {
    for (size_t axis = 0; axis < types[i].shape.size(); ++axis) {
      Expr& size = types[i].shape[axis];
      if (size.is_constant() && size != other.types[i].shape[axis]) size = size_symbol("size");
    }
  }
}

TypeSummary summarize(Scope& scope, const Item& item, Values& values, const Type& declared) {
  Summarizer summarizer{scope, values, {item}};
  summarizer.add(item, declared);
  return std::move(summarizer.summary);
}

bool is_nested_in_itself(const Item& function) {
  return function.is(Kind::Function) && function.term != nullptr && holds(function, function.term);
}

}  // namespace tenon::lang
