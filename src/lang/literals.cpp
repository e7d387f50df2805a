#include "lang/literals.h"

#include <charconv>
#include <utility>

#include "expr/arithmetic.h"

namespace tenon::lang {
namespace {

template <typename T>
T parse(const std::string& digits, const Position& at, DType dtype) {
  T value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, fault] = std::from_chars(digits.data(), end, value);
  if (stop != end || fault != std::errc()) refuse(at, "{} is no number of {}", digits, dtype);
  return value;
}

Expr read_element(Lexer& lexer, DType dtype) {
  if (dtype == DType::Bool) {
    if (!lexer.sees("true") && !lexer.sees("false")) lexer.unexpected("true or false");
    return boolean(lexer.take().text == "true");
  }
  const Position at = lexer.peek().at;
  std::string digits = lexer.accept("-") ? "-" : "";
  digits += lexer.expect(Token::Kind::Number, "a number").text;
  if (dtype == DType::Float64) return real(dtype, parse<double>(digits, at, dtype));
  if (is_real(dtype)) return cast(dtype, real(DType::Float32, parse<float>(digits, at, dtype)));
  if (dtype == DType::UInt64)
    return integer(dtype, static_cast<int64_t>(parse<uint64_t>(digits, at, dtype)));
  const Expr wide = integer(DType::Int64, parse<int64_t>(digits, at, dtype));
  if (cast(DType::Int64, cast(dtype, wide)) != wide)
    refuse(at, "{} is no number of {}", digits, dtype);
  return cast(dtype, wide);
}

std::string print_element(const Expr& element) {
  const DType dtype = element.type();
  if (dtype == DType::Bool) return element.is_true() ? "true" : "false";
  if (is_real(dtype)) {
    const double value = cast(DType::Float64, element).as_real().value();
    return dtype == DType::Float64 ? text("{}", value) : text("{}", static_cast<float>(value));
  }
  const int64_t value = cast(DType::Int64, element).as_integer().value();
  return dtype == DType::UInt64 ? text("{}", static_cast<uint64_t>(value)) : text("{}", value);
}

}  // namespace

Expr parse_number(const std::string& digits, const Position& at) {
  if (digits.find_first_not_of("0123456789") == std::string::npos)
    return integer(DType::Int64, parse<int64_t>(digits, at, DType::Int64));
  return real(DType::Float64, parse<double>(digits, at, DType::Float64));
}

int64_t read_count(Lexer& lexer) {
  const Token token = lexer.expect(Token::Kind::Number, "a whole number");
  const auto count = parse<int64_t>(token.text, token.at, DType::Int64);
  if (count > kLargestSize) refuse(token.at, "{} is too large", count);
  return count;
}

Tensor read_elements(Lexer& lexer, DType dtype, const Integers& shape) {
  const Position at = lexer.expect("[");
  // Each element is converted as it is read, since an `Expr` is far larger than its value.
  std::string bytes;
  lexer.read_list("]", [&] {
    const Tensor one = tensor_of(dtype, {}, {read_element(lexer, dtype)});
    bytes.append(reinterpret_cast<const char*>(one.bytes().data()), one.bytes().size());
  });
  const size_t count = bytes.size() / byte_size(dtype);
  if (std::cmp_not_equal(count, element_count(shape)))
    refuse(at, "the weight has {}, not {}", counted(element_count(shape), "element"), count);
  return Tensor::copy_of(dtype, shape, bytes.data());
}

std::string print_elements(const Tensor& tensor) {
  constexpr int64_t kPerLine = 8;
  const bool is_long = tensor.size() > kPerLine;
  std::string result = "[";
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (i > 0) result += i % kPerLine == 0 ? "," : ", ";
    if (is_long && i % kPerLine == 0) result += "\n  ";
    result += print_element(element_of(tensor, i));
  }
  return result + (is_long ? "\n]" : "]");
}

}  // namespace tenon::lang
