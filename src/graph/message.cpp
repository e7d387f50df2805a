#include "graph/message.h"

namespace tenon {

std::string Message::render(const std::function<std::string(const Expr&)>& print) const {
  return join(parts_, "", [&](const Part& part) {
    const auto* words = std::get_if<std::string>(&part);
    return words != nullptr ? *words : print(std::get<Expr>(part));
  });
}

void Message::append_literal(std::string_view& pattern) {
  const size_t hole = pattern.find("{}");
  append(std::string(pattern.substr(0, hole)));
  pattern.remove_prefix(hole == std::string_view::npos ? pattern.size() : hole + 2);
}

void Message::append(const std::string& words) {
  if (parts_.empty() || !std::holds_alternative<std::string>(parts_.back())) parts_.emplace_back();
  std::get<std::string>(parts_.back()) += words;
}

void Message::append(const Expr& number) {
  if (number.is_constant()) {
    append(to_string(number));
  } else {
    parts_.emplace_back(number);
  }
}

void Message::append(const Exprs& shape) {
  append("[");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) append(",");
    append(shape[axis]);
  }
  append("]");
}

void Message::append(const Message& other) {
  for (const Part& part : other.parts_) std::visit([&](const auto& piece) { append(piece); }, part);
}

std::string to_string(const Message& message) {
  return message.render([](const Expr& number) { return to_string(number); });
}

}  // namespace tenon
