#include "codegen/source/expr_writer.h"
#include "codegen/source/spelling.h"
#include "codegen/source/writers.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::source {
namespace {

using Space = loop::Buffer::Space;

class KernelWriter {
 public:
  explicit KernelWriter(const loop::Function& function) : function_(function) {}

  std::string run() {
    std::vector<std::string> names;
    std::vector<std::string> parameters;
    const auto add_parameter = [&](std::string_view type, const std::string& name) {
      names.push_back(name);
      parameters.push_back(text("{} {}", type, name));
      return name;
    };
    for (const int number : function_.arguments) {
      const bool is_read_only = function_.buffers[number].space == Space::ReadOnly;
      expr_.memories[number] = {add_parameter(pointer_to(number, is_read_only), code_.fresh('b')),
                                is_read_only};
    }
    for (const Expr& symbol : function_.symbols)
      expr_.bind(symbol, add_parameter(type_of(symbol), code_.fresh('n')));
    if (function_.scratch_bytes() != 0) add_parameter("unsigned char*", "scratch");
    for (int number = 0; number < std::ssize(function_.buffers); ++number) allocate(number);
    write_loop(function_.task, function_.body);
    return text("TENON_KERNEL {}({}) {{\n{}}}\n", function_.name,
                parameters.empty() ? "void" : join(parameters, ", "), code_.finish(names));
  }

 private:
  std::string pointer_to(int buffer, bool is_read_only) const {
    return text("{}{}*", is_read_only ? "const " : "", type_name(function_.buffers[buffer].dtype));
  }

  void allocate(int number) {
    const loop::Buffer& buffer = function_.buffers[number];
    if (buffer.space <= Space::Writable || buffer.space == Space::Window) return;
    const std::string name = code_.fresh('b');
    const std::string_view type = type_name(buffer.dtype);
    const int64_t size = std::max<int64_t>(buffer.size.bounds().high, 1);
    expr_.memories[number] = {name, buffer.space == Space::Padding};
    if (buffer.space == Space::Scratch) {
      code_.declare(name, text("{}* {} = (void*)(scratch + {});", type, name,
                               expr_(function_.scratch_offset(number))));
    } else if (buffer.space == Space::Padding) {
      code_.declare(name, text("static const {} {}[] = {{{}}};", type, name,
                               join(std::vector(size, expr_(buffer.fill)), ", ")));
    } else {
      code_.declare(name, text("{} {}[{}] = {{0}};", type, name, size));
    }
  }

  void write(const loop::Block& block) {
    for (const loop::Statement& statement : block)
      std::visit([&](const auto& one) { write(one); }, statement);
  }

  void write(const loop::For& loop) { write_loop(loop.counter, loop.body); }
  /// For a target with no vectors, templates make lanes only of what is independent.
  void write(const loop::Lanes& lanes) { write_loop(lanes.lane, lanes.body); }
  void write(const loop::Prefetch& /*unused*/) {}
  void write(const loop::Vacate& /*unused*/) {}

  void write(const loop::Let& let) {
    const std::string value = expr_(let.value);
    const std::string_view type = type_of(let.variable);
    const bool is_same = type == type_of(let.value) && !let.value.is_constant();
    expr_.bind(let.variable, is_same ? value : code_.define(type, text("({}){}", type, value)));
  }

  void write(const loop::Store& store) {
    const std::string position = expr_(store.position);
    code_.line(
        text("{}[{}] = {};", expr_.memories.at(store.buffer).name, position, expr_(store.value)));
    expr_.forget_writable();
  }

  void write(const loop::If& branch) {
    expr_.block(text("if ({})", expr_(branch.condition)), [&] { write(branch.then); });
    if (!branch.otherwise.empty()) expr_.block("else", [&] { write(branch.otherwise); });
  }

  void write(const loop::Point& point) {
    const ExprWriter::Memory base = expr_.memories.at(point.base);
    std::string start = text("{} + {}", base.name, expr_(point.position));
    const bool may_fall_back = !point.condition.is_true();
    if (may_fall_back)
      start = text("{} ? {} : {}", expr_(point.condition), start,
                   expr_.memories.at(point.fallback).name);
    expr_.memories[point.window] = {
        code_.define(pointer_to(point.window, base.is_read_only || may_fall_back), start),
        base.is_read_only};
  }

  void write_loop(const Expr& counter, const loop::Block& body) {
    const std::string name = code_.fresh('i');
    const std::string head = text("for ({0} {1} = 0; {1} < {2}; ++{1})", type_of(counter.extent()),
                                  name, expr_(counter.extent()));
    expr_.forget_writable();
    expr_.block(head, [&] {
      expr_.bind(counter, name);
      write(body);
    });
  }

  const loop::Function& function_;
  Code code_;
  ExprWriter expr_{code_};
};

}  // namespace

std::string write_kernel(const loop::Function& function) { return KernelWriter(function).run(); }

}  // namespace tenon::source
