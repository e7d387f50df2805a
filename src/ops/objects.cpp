#include "ops/objects.h"

namespace tenon::ops {

Value construct(Builder& b, int64_t tag, const Values& fields) {
  return b.control({.action = Construct{tag}, .inputs = fields})[0];
}

Expr tag_of(Builder& b, Value object) {
  Expr tag = size_symbol("tag");
  b.control({.action = Read{}, .inputs = {object}, .binds = {tag}});
  return tag;
}

Values unpack(Builder& b, Value object, const ResultTypes& fields) {
  return b.control({.action = Unpack{fields.types}, .inputs = {object}, .binds = fields.binds});
}

Values invoke(Builder& b, int function, const Values& arguments, const ResultTypes& results) {
  return b.control(
      {.action = Invoke{function, results.types}, .inputs = arguments, .binds = results.binds});
}

TensorType parameter_type(TensorType type, Substitution& symbols) {
  for (Expr& size : type.shape) {
    if (size.is_constant()) continue;
    const std::string name = size.is(Kind::Variable) ? size.name() : "size";
    size = symbols.try_emplace(size, size_symbol(name)).first->second;
  }
  return type;
}

}  // namespace tenon::ops
