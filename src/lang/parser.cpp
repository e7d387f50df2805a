// A recursive-descent parser, which reads infix operators by precedence climbing.

#include "lang/parser.h"

#include "import/weight_files.h"
#include "lang/literals.h"
#include "lang/resolve.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon::lang {
namespace {

using Kind = Term::Kind;

/// The limit on nesting, which bounds the stack depth of every recursive walk over a program.
constexpr int kDeepest = 256;
constexpr const char* kTooDeep = "this nests too deeply; name its parts with let";

bool is_capital(const std::string& name) { return name[0] >= 'A' && name[0] <= 'Z'; }

Term finished(Term term) {
  for (const Term& part : term.parts) term.height = std::max(term.height, part.height + 1);
  if (term.height > kDeepest) refuse(term.at, kTooDeep);
  return term;
}

class Parser {
 public:
  Parser(Program& program, const Surroundings& surroundings)
      : program_(program),
        surroundings_(surroundings),
        in_(program.source),
        files_(surroundings.path) {}

  void run() {
    if (!in_.sees("tenon"))
      in_.unexpected(text("the format's version, 'tenon {}'", kFormatVersion));
    const Position start = in_.take().at;
    const int64_t version = read_count(in_);
    if (version > kFormatVersion) refuse(start, "its format, {}, needs a newer Tenon", version);
    if (version < 1) refuse(start, "there is no format {}", version);
    for (const auto& [name, tensor] : surroundings_.weights)
      program_.weights.push_back({name, start, tensor});
    while (in_.peek().kind != Token::Kind::End) {
      if (in_.accept("type")) {
        program_.types.push_back(data_type());
      } else if (in_.accept("weight")) {
        program_.weights.push_back(weight());
      } else if (in_.sees("export") || in_.sees("def")) {
        program_.definitions.push_back(definition());
      } else {
        in_.unexpected("'def', 'export', 'type' or 'weight'");
      }
    }
  }

 private:
  Setting<int> nest() {
    if (depth_ >= kDeepest) refuse(in_.peek().at, kTooDeep);
    return {depth_, depth_ + 1};
  }

  Token name() { return in_.expect(Token::Kind::Name, "a name"); }

  Token capital_name() {
    if (in_.peek().kind != Token::Kind::Name || !is_capital(in_.peek().text))
      in_.unexpected("a name that starts with a capital");
    return in_.take();
  }

  /// Consumes a name followed by `symbol` and returns the name, or returns "" if they are not next.
  std::string label(std::string_view symbol) {
    if (in_.peek().kind != Token::Kind::Name) return "";
    Lexer later = in_;
    const Token word = later.take();
    if (!later.accept(symbol)) return "";
    in_ = later;
    return word.text;
  }

  std::vector<std::string> type_parameters() {
    std::vector<std::string> names;
    if (!in_.accept("[")) return names;
    in_.read_list("]", [&] {
      const Token word = name();
      if (contains(names, word.text) || dtype_named(word.text))
        refuse(word.at, "{} is a type already", quote(word.text));
      names.push_back(word.text);
    });
    return names;
  }

  DataType data_type() {
    const Token word = capital_name();
    DataType result{word.text, word.at, type_parameters()};
    in_.expect("=");
    do {
      const Token one = capital_name();
      result.constructors.push_back({one.text, one.at,
                                     in_.accept("(") ? types(")") : std::vector<TypeSyntax>(),
                                     std::ssize(result.constructors)});
    } while (in_.accept("|"));
    return result;
  }

  Weight weight() {
    const Token word = name();
    in_.expect(":");
    const auto dtype = dtype_named(in_.peek().text);
    if (!dtype) in_.unexpected("an element type, such as float32");
    in_.take();
    Integers shape;
    if (in_.accept("[")) in_.read_list("]", [&] { shape.push_back(read_count(in_)); });
    in_.expect("=");
    return located(word.at, [&] {
      return Weight{word.text, word.at,
                    in_.sees("[") ? read_elements(in_, *dtype, shape) : stored(*dtype, shape)};
    });
  }

  Tensor stored(DType dtype, const Integers& shape) {
    const Token file = in_.expect(Token::Kind::Text, "a list of elements, or a file's name");
    in_.expect("at");
    const int64_t offset = read_count(in_);
    if (contains(file.text, '/')) refuse(file.at, "a file of weights must lie in the same folder");
    const Bytes bytes = located(file.at, [&] { return files_.named(file.text); });
    const int64_t end = offset + (element_count(shape) * byte_size(dtype));
    if (end > std::ssize(bytes.view))
      refuse(file.at, "the weight ends at byte {}, but the file has {}", end, bytes.view.size());
    // The bytes are copied, since a module may outlive the file's contents.
    return Tensor::copy_of(dtype, shape, bytes.view.data() + offset);
  }

  Definition definition() {
    const bool is_entry = in_.accept("export");
    in_.expect("def");
    const Token word = name();
    return {word.text, is_entry, type_parameters(), function(word.at)};
  }

  std::vector<TypeSyntax> types(std::string_view close) {
    std::vector<TypeSyntax> parts;
    in_.read_list(close, [&] { parts.push_back(type()); });
    return parts;
  }

  TypeSyntax type() {
    const auto deeper = nest();
    TypeSyntax result{TypeSyntax::Kind::Tuple, in_.peek().at};
    if (in_.accept("(")) {
      const bool has_comma = in_.read_list(")", [&] {
        const std::string word = label(":");
        result.parts.emplace_back(type()).label = word;
      });
      const bool is_grouping =
          result.parts.size() == 1 && !has_comma && result.parts[0].label.empty();
      return is_grouping ? result.parts[0] : result;
    }
    if (in_.accept("fn")) {
      in_.expect("(");
      result = {TypeSyntax::Kind::Function, result.at, "", types(")")};
      in_.expect("->");
      result.parts.push_back(type());
      return result;
    }
    result.name = in_.expect(Token::Kind::Name, "a type").text;
    const bool is_tensor = dtype_named(result.name).has_value();
    result.kind = is_tensor ? TypeSyntax::Kind::Tensor : TypeSyntax::Kind::Named;
    if (in_.accept("["))
      in_.read_list("]", [&] { result.parts.push_back(is_tensor ? size() : type()); });
    return result;
  }

  TypeSyntax size() {
    const Token next = in_.peek();
    if (next.kind == Token::Kind::Number)
      return {TypeSyntax::Kind::Size, next.at, std::to_string(read_count(in_))};
    if (!in_.accept("?")) in_.expect(Token::Kind::Name, "a size: a number, a name or '?'");
    return {TypeSyntax::Kind::Size, next.at, next.text};
  }

  /// Outside a match, a name alone is a variable even if it starts with a capital.
  Pattern pattern(bool in_match) {
    const auto deeper = nest();
    Pattern result{Pattern::Kind::Any, in_.peek().at};
    if (in_.accept("_")) return result;
    const auto read_parts = [&] {
      return in_.read_list(")", [&] { result.parts.push_back(pattern(in_match)); });
    };
    if (in_.accept("(")) {
      result.kind = Pattern::Kind::Tuple;
      return read_parts() || result.parts.size() != 1 ? result : result.parts[0];
    }
    result.name = in_.expect(Token::Kind::Name, "a pattern").text;
    const bool has_fields = in_.accept("(");
    if (has_fields) read_parts();
    result.kind = has_fields || (in_match && is_capital(result.name)) ? Pattern::Kind::Constructor
                                                                      : Pattern::Kind::Name;
    return result;
  }

  Binding binding() {
    Binding result{pattern(false)};
    if (in_.accept(":")) result.type = type();
    return result;
  }

  Term function(const Position& at) {
    Term result{Kind::Function, at};
    in_.expect("(");
    in_.read_list(")", [&] { result.bindings.push_back(binding()); });
    if (in_.accept("->")) result.result = type();
    result.parts.push_back(block());
    return finished(std::move(result));
  }

  Term block() {
    Term result{Kind::Block, in_.expect("{")};
    while (in_.accept("let")) {
      result.bindings.push_back(binding());
      in_.expect("=");
      result.parts.push_back(term());
      in_.expect(";");
    }
    result.parts.push_back(term());
    in_.expect("}");
    return finished(std::move(result));
  }

  /// Parses a term, up to the first infix operator whose precedence is below `least`.
  Term term(int least = kComparisonPrecedence) {
    const auto deeper = nest();
    Term left = in_.sees("-") || in_.sees("~") ? prefixed() : postfixed();
    for (bool has_compared = false; in_.peek().kind == Token::Kind::Symbol;) {
      const int precedence = precedence_of(in_.peek().text);
      if (precedence < least) break;
      const Token symbol = in_.take();
      if (precedence == kComparisonPrecedence && std::exchange(has_compared, true))
        refuse(symbol.at, "comparisons do not chain");
      Term infix{Kind::Infix, symbol.at, symbol.text};
      infix.parts.push_back(std::move(left));
      infix.parts.push_back(
          term(precedence == kPowerPrecedence ? kPrefixPrecedence : precedence + 1));
      left = finished(std::move(infix));
    }
    return left;
  }

  Term prefixed() {
    const Token symbol = in_.take();
    Term result{Kind::Prefix, symbol.at, symbol.text};
    result.parts.push_back(term(kPrefixPrecedence));
    return finished(std::move(result));
  }

  Term postfixed() {
    Term subject = primary();
    while (in_.sees("(") || in_.sees("[")) {
      const bool is_call = in_.sees("(");
      Term outer{is_call ? Kind::Call : Kind::Index, subject.at};
      in_.take();
      outer.parts.push_back(std::move(subject));
      in_.read_list(is_call ? ")" : "]", [&] {
        const std::string word = is_call ? label("=") : "";
        outer.parts.emplace_back(is_call ? term() : subscript()).label = word;
      });
      subject = finished(std::move(outer));
    }
    return subject;
  }

  Term subscript() {
    Term slice{Kind::Slice, in_.peek().at};
    do {
      const bool is_omitted =
          in_.sees(":") || (!slice.parts.empty() && (in_.sees(",") || in_.sees("]")));
      slice.parts.push_back(is_omitted ? Term{Kind::Omitted, slice.at} : term());
    } while (slice.parts.size() < 3 && in_.accept(":"));
    if (slice.parts.size() == 1) return std::move(slice.parts[0]);
    slice.parts.resize(3, {Kind::Omitted, slice.at});
    return finished(std::move(slice));
  }

  Term primary() {
    const Token next = in_.peek();
    if (next.kind == Token::Kind::Number) parse_number(next.text, next.at);
    if (next.kind == Token::Kind::Number) return {Kind::Number, next.at, in_.take().text};
    if (next.kind == Token::Kind::Name) return {Kind::Name, next.at, in_.take().text};
    if (next.kind == Token::Kind::Text) return {Kind::Text, next.at, in_.take().text};
    if (in_.accept("true") || in_.accept("false")) return {Kind::Boolean, next.at, next.text};
    if (in_.accept("fn")) return function(next.at);
    if (in_.sees("{")) return block();
    if (in_.sees("if")) return conditional();
    if (in_.sees("match")) return match();
    if (!in_.accept("(") && !in_.accept("[")) in_.unexpected("an expression");
    const bool is_list = next.text == "[";
    Term result{is_list ? Kind::List : Kind::Tuple, next.at};
    const bool has_comma =
        in_.read_list(is_list ? "]" : ")", [&] { result.parts.push_back(term()); });
    if (!is_list && !has_comma && result.parts.size() == 1) return std::move(result.parts[0]);
    return finished(std::move(result));
  }

  Term conditional() {
    const auto deeper = nest();
    Term result{Kind::If, in_.expect("if")};
    result.parts.push_back(term());
    result.parts.push_back(block());
    in_.expect("else");
    result.parts.push_back(in_.sees("if") ? conditional() : block());
    return finished(std::move(result));
  }

  Term match() {
    Term result{Kind::Match, in_.expect("match")};
    result.parts.push_back(term());
    in_.expect("{");
    in_.read_list("}", [&] {
      result.bindings.push_back({pattern(true)});
      in_.expect("=>");
      result.parts.push_back(term());
    });
    return finished(std::move(result));
  }

  Program& program_;
  const Surroundings& surroundings_;
  Lexer in_;
  WeightFiles files_;
  int depth_ = 0;
};

}  // namespace

int precedence_of(std::string_view symbol) {
  // The levels go from the loosest to the tightest.
  static const std::vector<std::vector<std::string_view>> kLevels = {
      {"==", "!=", "<", "<=", ">", ">="}, {"|"}, {"^"}, {"&"}, {"<<", ">>"}, {"+", "-"},
      {"*", "/", "//", "%", "@"}};
  for (int level = 0; level < std::ssize(kLevels); ++level) {
    if (contains(kLevels[level], symbol)) return kComparisonPrecedence + level;
  }
  return symbol == "**" ? kPowerPrecedence : 0;
}

std::shared_ptr<const Program> parse(Source source, const Surroundings& surroundings) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (surroundings.path && source.text.starts_with(kByteOrderMark))
    source.text.erase(0, kByteOrderMark.size());
  const auto program = std::make_shared<Program>(std::move(source));
  Parser(*program, surroundings).run();
  resolve(*program);
  return program;
}

}  // namespace tenon::lang
