#include <map>

#include "codegen/source/expr_writer.h"
#include "codegen/source/writers.h"
#include "expr/arithmetic.h"
#include "runtime/abi.h"
#include "support/error.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::source {
namespace {

using Space = loop::Buffer::Space;

constexpr int64_t kLongestUnrolled = 8;

/// A shader whose arguments are pushed words. Word 0 is the address of an error flag. Mesa's
/// software device ends all of a thread's loops after 65,535 iterations, and the last loop here
/// detects that.
constexpr std::string_view kShader =
    R"({0}layout(buffer_reference, buffer_reference_align = 8) readonly buffer List {{ uint64_t words[]; }};
layout(push_constant) uniform Arguments {{ List list; uint64_t pushed[{3}]; }};
layout(local_size_x = {1}) in;

void main() {{
{2}  uint left = 2 + uint(pushed[0] & 1);
  while (left > 0) left /= 2;
  if (left > 0) At_int32_t(pushed[0]).value = 1;
}}
)";

class KernelWriter {
 public:
  KernelWriter(const loop::Function& function, const Dialect& dialect)
      : function_(function), dialect_(dialect), expr_(code_, dialect) {}

  std::string run() {
    expr_.is_coarse = function_.is_coarse;
    for (const int number : function_.arguments) {
      const bool is_read_only = function_.buffers[number].space == Space::ReadOnly;
      const std::string type =
          text("{}{}", pointer_to(number, is_read_only), is_read_only ? dialect_.restrict : "");
      expr_.memories[number] = {take_pointer(type), is_read_only, !dialect_.has_pointers()};
    }
    if (function_.scratch_bytes() != 0)
      scratch_ = take_pointer(text("{}uint8_t*", dialect_.global));
    for (const Expr& symbol : function_.symbols) expr_.bind(symbol, take_symbol(symbol));
    if (runs_on_gpu()) bind_group();
    const Expr scratch_start = runs_on_gpu() ? function_.task * function_.scratch_bytes() : 0;
    for (int number = 0; number < std::ssize(function_.buffers); ++number)
      allocate(number, scratch_start);
    runs_on_gpu() ? write(function_.body) : write_loop(function_.task, function_.body);
    const int64_t threads = runs_on_gpu() ? function_.thread.extent().bounds().high : 1;
    if (!dialect_.has_pointers())
      return text(kShader, declare_pointers() + globals_, threads, code_.finish({}),
                  runtime::kPushedWords);
    return text("{}({}) {{\n{}{}}}\n", text(dialect_.kernel, function_.name, threads),
                parameters_.empty() ? "void" : join(parameters_, ", "), globals_,
                code_.finish(names_));
  }

 private:
  bool runs_on_gpu() const { return function_.thread.defined(); }

  std::string pointer_to(int buffer, bool is_read_only) const {
    return text("{}{}{}*", dialect_.global, is_read_only ? "const " : "",
                type_name(function_.buffers[buffer].dtype));
  }

  std::string take(std::string_view type, char letter) {
    if (!dialect_.has_pointers()) {
      ++words_;
      return text("{}[{}]", words_ < runtime::kPushedWords ? "pushed" : "list.words", words_);
    }
    names_.push_back(code_.fresh(letter));
    parameters_.push_back(text("{} {}", type, names_.back()));
    return names_.back();
  }

  std::string take_pointer(const std::string& type) {
    if (!dialect_.has_pointers()) return code_.define("uint64_t", take(type, 'b'));
    if (dialect_.arguments == Dialect::Arguments::Pointers) return take(type, 'b');
    // A pointer argument can only be the start of an allocation, so the offset is added here.
    const std::string start = take(text("{}uint8_t*", dialect_.global), 'b');
    return code_.define(type, text("({})({} + {})", type.substr(0, type.find('*') + 1), start,
                                   take("int64_t", 'n')));
  }

  /// Declares the argument for a symbol. A GPU kernel receives its bits as a 64-bit word.
  std::string take_symbol(const Expr& symbol) {
    if (!runs_on_gpu()) return take(expr_.syntax.type_of(symbol), 'n');
    const Expr word = variable("word", DType::Int64);
    expr_.bind(word, expr_.define(word, take("int64_t", 'n')));
    if (!is_float(symbol.type())) return expr_.define(symbol, expr_(word));
    return expr_(
        bitcast(symbol.type(), symbol.type() == DType::Float32 ? cast(DType::Int32, word) : word));
  }

  /// Declares read-only and writable buffer-reference types for each element type. The writable one
  /// is coherent, so that a thread sees what another has written.
  std::string declare_pointers() const {
    std::map<std::string_view, int> sizes{
        {"int32_t", 4}, {"uint32_t", 4}, {"uvec2", 8}, {"uvec4", 16}};
    for (const loop::Buffer& buffer : function_.buffers)
      sizes[type_name(buffer.dtype)] = byte_size(buffer.dtype);
    return join(sizes, "", [](const auto& one) {
      return text(
          "{1} readonly buffer In_{0} {{ {0} value; }};\n"
          "{1} coherent buffer At_{0} {{ {0} value; }};\n",
          one.first, text("layout(buffer_reference, buffer_reference_align = {})", one.second));
    });
  }

  void bind_group() {
    for (const auto& [axis, number] :
         {std::pair(function_.task, dialect_.group), std::pair(function_.thread, dialect_.thread)})
      expr_.bind(axis, expr_.define(axis, std::string(number)));
    expr_.bind(loop::shuffle_width(),
               code_.define("int32_t",
                            expr_.syntax.convert("int32_t", std::string(dialect_.shuffle_width))));
    if (dialect_.has_extra_groups)
      code_.line(
          text("if (int64_t({}) >= {}) return;", dialect_.group, expr_(function_.task.extent())));
  }

  void allocate(int number, const Expr& scratch_start) {
    const loop::Buffer& buffer = function_.buffers[number];
    if (buffer.space <= Space::Writable || buffer.space == Space::View) return;
    if (buffer.space == Space::Scratch) {
      const std::string type = dialect_.has_pointers() ? pointer_to(number, false) : "uint64_t";
      const std::string offset = expr_(scratch_start + function_.scratch_offset(number));
      const std::string start = expr_.syntax.convert(type, text("{} + {}", scratch_, offset));
      expr_.memories[number] = {code_.define(type, start), false, !dialect_.has_pointers()};
      return;
    }
    const std::string name = code_.fresh('b');
    const std::string_view type = type_name(buffer.dtype);
    const int64_t size = std::max<int64_t>(buffer.size.bounds().high, 1);
    expr_.memories[number] = {name, buffer.space == Space::Padding};
    if (buffer.is_staged && !dialect_.has_pointers()) {
      expr_.memories[number].is_chunks = true;
      globals_ += text("  {}{} {}[{}];\n", dialect_.shared, words_type(loop::kWordsOfAChunk), name,
                       ceil_div(size, loop::kWordsOfAChunk));
    } else if (buffer.space == Space::Shared) {
      globals_ += text("  {}{} {}[{}]{};\n", dialect_.shared, type, name, size,
                       buffer.is_staged ? " __attribute__((aligned(128)))" : "");
    } else if (buffer.space == Space::Padding) {
      code_.declare(name, text("static const {} {}[] = {{{}}};", type, name,
                               join(std::vector(size, expr_(buffer.fill)), ", ")));
    } else {
      code_.declare(name, text("{} {}[{}]{};", type, name, size, dialect_.array_initializer));
    }
  }

  void write(const loop::Body& block) {
    for (const loop::Statement& statement : block)
      std::visit([&](const auto& one) { write(one); }, statement);
  }

  void write(const loop::For& loop) { write_loop(loop.counter, loop.body, loop.unroll); }
  /// Lanes become a loop. With no vectors, templates use them only for independent iterations.
  void write(const loop::Lanes& lanes) { write_loop(lanes.lane, lanes.body); }
  void write(const loop::Prefetch& /*unused*/) {}
  void write(const loop::ClobberRegisters& /*unused*/) {}
  /// The other statements apply a CPU's matrix instructions.
  static void write(const auto& /*statement*/) { internal_error("source has no such instruction"); }

  void write(const loop::Let& let) {
    const std::string value = expr_(let.value);
    const std::string_view type = expr_.syntax.type_of(let.variable);
    const bool is_same = type == expr_.syntax.type_of(let.value) && !let.value.is_constant();
    expr_.bind(let.variable,
               is_same ? value : code_.define(type, expr_.syntax.convert(type, value)));
  }

  void write(const loop::Store& store) {
    const DType type = store.value.type();
    const std::string value = expr_.assignable(type_name(type), expr_(store.value));
    code_.line(text("{} = {};", expr_.element(store.buffer, type, store.position), value));
    expr_.forget_writable();
  }

  void write(const loop::Mma& mma) {
    const auto accumulator = [&](int64_t position) {
      return expr_.element(mma.accumulators, mma.instruction->accumulator, position);
    };
    code_.line(text("{}({}, {});", mma.instruction->intrinsics[0],
                    join(mma.positions, ", ", accumulator),
                    join(mma.words, ", ", std::ref(expr_))));
    expr_.forget_writable();
  }

  std::string words_type(int64_t count) const {
    return count == 1 ? "uint32_t" : text(dialect_.words_type, count);
  }

  std::string words_value(const std::vector<std::string>& words) const {
    return words.size() == 1 ? words[0]
                             : text(dialect_.words_value, words.size(), join(words, ", "));
  }

  std::string address(int buffer, const Expr& position) {
    return text("{} + {}", expr_.memories.at(buffer).name, expr_(position));
  }

  /// Some words of a buffer, as text that can be read or assigned to.
  std::string words_at(int buffer, const Expr& position, int64_t count) {
    const ExprWriter::Memory& memory = expr_.memories.at(buffer);
    const loop::Buffer& own = function_.buffers[buffer];
    if (memory.is_address) {
      return text("{}_{}({} + uint64_t({}) * {}).value", memory.is_read_only ? "In" : "At",
                  words_type(count), memory.name, expr_(position), byte_size(own.dtype));
    }
    if (memory.is_chunks) {
      ensure(count == loop::kWordsOfAChunk, "shared words go by chunks");
      return text("{}[int({}) >> 2]", memory.name, expr_(position));
    }
    const bool is_local = own.space == Space::Shared && !dialect_.global.empty();
    return text("TENON_WORDS({}{}{}, {})", is_local ? dialect_.shared : dialect_.global,
                memory.is_read_only ? "const " : "", words_type(count), address(buffer, position));
  }

  void bind_words(const Exprs& words, const std::string& name) {
    for (size_t i = 0; i < words.size(); ++i)
      expr_.bind(words[i], words.size() == 1 ? name : text("{}.{}", name, "xyzw"[i]));
  }

  void write(const loop::LoadWords& load) {
    const int64_t count = std::ssize(load.words);
    const auto value = [&] { return words_at(load.buffer, load.position, count); };
    const std::string name = code_.fresh('v');
    const std::string first =
        load.condition.is_true() ? value() : words_value(std::vector<std::string>(count, "0u"));
    code_.line(text("{} {} = {};", words_type(count), name, first));
    if (!load.condition.is_true()) {
      expr_.block(text("if ({})", expr_(load.condition)),
                  [&] { code_.line(text("{} = {};", name, value())); });
    }
    bind_words(load.words, name);
  }

  void write(const loop::StoreWords& store) {
    const std::string value = words_value(map(store.words, std::ref(expr_)));
    code_.line(
        text("{} = {};", words_at(store.buffer, store.position, std::ssize(store.words)), value));
    expr_.forget_writable();
  }

  void write(const loop::CopyAsync& copy) {
    if (copy.fill != integer(DType::UInt32, 0)) {
      loop::CopyAsync whole = copy;
      whole.condition = boolean(true);
      whole.fill = integer(DType::UInt32, 0);
      const Exprs fill(loop::kWordsOfAChunk, copy.fill);
      return write(
          loop::If{copy.condition, {whole}, {loop::StoreWords{copy.buffer, copy.position, fill}}});
    }
    const std::string target = address(copy.buffer, copy.position);
    const std::string source = address(copy.source, copy.source_position);
    code_.line(text("tenon_copy({}, {}, {});", target, source, expr_(copy.condition)));
  }

  void write(const loop::CommitCopies& /*unused*/) { code_.line("tenon_commit_copies();"); }
  void write(const loop::AwaitCopies& wait) {
    code_.line(text("tenon_await_copies({});", wait.pending));
  }

  void write(const loop::LoadFragments& load) {
    const std::string name = code_.fresh('v');
    code_.line(text("{} {} = tenon_{}fragments({});", words_type(loop::kWordsOfAChunk), name,
                    load.transposes ? "transposed_" : "", address(load.buffer, load.position)));
    bind_words(load.words, name);
  }

  void write(const loop::Shuffle& shuffle) {
    const std::string name = code_.fresh('v');
    code_.line(
        text("uint32_t {} = tenon_shuffle({}, {}u);", name, expr_(shuffle.word), shuffle.mask));
    expr_.bind(shuffle.variable, name);
  }

  void write(const loop::Barrier& /*unused*/) {
    code_.line(std::string(dialect_.barrier));
    expr_.forget_writable();
  }

  void write(const loop::If& branch) {
    expr_.block(text("if ({})", expr_(branch.condition)), [&] { write(branch.then); });
    if (!branch.otherwise.empty()) expr_.block("else", [&] { write(branch.otherwise); });
  }

  void write(const loop::SetView& set) {
    const ExprWriter::Memory base = expr_.memories.at(set.base);
    std::string start = text("{} + {}", base.name, expr_(set.position));
    const bool may_fall_back = !set.condition.is_true();
    if (may_fall_back)
      start =
          text("{} ? {} : {}", expr_(set.condition), start, expr_.memories.at(set.fallback).name);
    expr_.memories[set.view] = {
        code_.define(pointer_to(set.view, base.is_read_only || may_fall_back), start),
        base.is_read_only};
  }

  /// A short loop is unrolled, so that the arrays that it indexes can be in registers. A loop with
  /// a barrier stages tiles, and is not: the loads of all its iterations would start at once, and
  /// spill.
  std::string hint_for(const Expr& counter, const loop::Body& body, int unroll) const {
    if (unroll > 1) return text(dialect_.unroll_by, unroll);
    const auto is_barrier = [](const loop::Statement& one) {
      return std::holds_alternative<loop::Barrier>(one);
    };
    if (unroll == 1 || std::ranges::any_of(body, is_barrier))
      return std::string(dialect_.keep_rolled);
    const Expr& extent = counter.extent();
    return std::string(
        extent.is_constant() && extent.bounds().high <= kLongestUnrolled ? dialect_.unroll : "");
  }

  void write_loop(const Expr& counter, const loop::Body& body, int unroll = 0) {
    const std::string name = code_.fresh('i');
    const std::string head =
        text("for ({0} {1} = 0; {1} < {2}; ++{1})", expr_.syntax.type_of(counter.extent()), name,
             expr_(counter.extent()));
    if (const std::string hint = hint_for(counter, body, unroll); !hint.empty()) code_.line(hint);
    expr_.forget_writable();
    expr_.block(head, [&] {
      expr_.bind(counter, name);
      write(body);
    });
  }

  const loop::Function& function_;
  const Dialect& dialect_;
  Code code_;
  ExprWriter expr_;
  std::vector<std::string> names_;
  std::vector<std::string> parameters_;
  int words_ = 0;
  std::string scratch_;
  /// The declarations of the work group's shared arrays.
  std::string globals_;
};

}  // namespace

std::string write_kernel(const loop::Function& function, const Dialect& dialect) {
  return KernelWriter(function, dialect).run();
}

}  // namespace tenon::source
