#include "codegen/source/backend.h"

#include "codegen/source/syntax.h"
#include "codegen/source/writers.h"
#include "expr/arithmetic.h"
#include "expr/scalar.h"
#include "support/file.h"
#include "support/ranges.h"
#include "support/stable_file.h"

namespace tenon::source {
namespace {

/// The public functions. Argument 0 is the model's name, 1 the sizes of its outputs, 2 the cases
/// for its own error messages, and 3 the sizes of its inputs.
constexpr std::string_view kInterface = R"(
/* The bytes of each output, of the workspace, and of each input. */
static const size_t tenon_sizes[] = {{{1}{0}_WORKSPACE_BYTES, {3}}};

static uintptr_t tenon_address(int i, const void* const* inputs, void* const* outputs, void* workspace) {{
  if (i < {0}_OUTPUT_COUNT) return (uintptr_t)outputs[i];
  return (uintptr_t)(i == {0}_OUTPUT_COUNT ? workspace : inputs[i - {0}_OUTPUT_COUNT - 1]);
}}

/* Whether an array that a run writes overlaps any other. */
static int tenon_overlap(const void* const* inputs, void* const* outputs, void* workspace) {{
  for (int i = 0; i <= {0}_OUTPUT_COUNT; ++i) {{
    const uintptr_t written = tenon_address(i, inputs, outputs, workspace);
    for (int j = i + 1; j <= {0}_OUTPUT_COUNT + {0}_INPUT_COUNT; ++j) {{
      const uintptr_t other = tenon_address(j, inputs, outputs, workspace);
      if (tenon_sizes[i] == 0 || tenon_sizes[j] == 0) continue;
      if (other - written < tenon_sizes[i] || written - other < tenon_sizes[j]) return 1;
    }}
  }}
  return 0;
}}

int {0}_run(const void* const* inputs, void* const* outputs, void* workspace, size_t bytes) {{
  const size_t needed = {0}_WORKSPACE_BYTES;
  for (int i = 0; i < {0}_INPUT_COUNT; ++i) {{
    if (inputs == NULL || inputs[i] == NULL) return 1;
  }}
  for (int i = 0; i < {0}_OUTPUT_COUNT; ++i) {{
    if (outputs == NULL || outputs[i] == NULL) return 1;
  }}
  if (bytes < needed || (workspace == NULL && needed > 0) || (uintptr_t)workspace % 8 != 0) return 3;
  if (tenon_overlap(inputs, outputs, workspace)) return 4;
  return tenon_entry(inputs, outputs, workspace);
}}

int {0}_run_allocating(const void* const* inputs, void** outputs, const TenonAllocator* allocator) {{
  /* The last is the workspace. */
  void* taken[{0}_OUTPUT_COUNT + 1] = {{NULL}};
  int status = 0;
  if (outputs == NULL || allocator == NULL) return 1;
  for (int i = 0; status == 0 && i <= {0}_OUTPUT_COUNT; ++i) {{
    const int is_output = i < {0}_OUTPUT_COUNT;
    if (is_output ? outputs[i] != NULL : tenon_sizes[i] == 0) continue;
    taken[i] = allocator->allocate(allocator->user, tenon_sizes[i] > 0 ? tenon_sizes[i] : 1);
    if (taken[i] == NULL) status = 2;
    if (is_output) outputs[i] = taken[i];
  }}
  if (status == 0) status = {0}_run(inputs, outputs, taken[{0}_OUTPUT_COUNT], {0}_WORKSPACE_BYTES);
  for (int i = {0}_OUTPUT_COUNT; i >= 0; --i) {{
    const int is_output = i < {0}_OUTPUT_COUNT;
    if (taken[i] == NULL || (is_output && status == 0)) continue;
    allocator->release(allocator->user, taken[i]);
    if (is_output) outputs[i] = NULL;
  }}
  return status;
}}

const char* {0}_error(int status) {{
  switch (status) {{
    case 0: return "";
    case 1: return "an argument, input or output is NULL";
    case 2: return "out of memory";
    case 3: return "the workspace is too small, or is not aligned to 8 bytes";
    case 4: return "an output or the workspace overlaps another array";
{2}    default: return "there is no such status";
  }}
}}
)";

std::string write_functions(const std::string& name, const host::Program& program,
                            const host::Workspace& workspace) {
  const Entry entry = write_entry(program, workspace);
  std::string code = join(program.functions, "\n",
                          [](const loop::Function& one) { return write_kernel(one, kC); });
  code += text(
      "\nstatic int tenon_entry(const void* const* inputs, void* const* outputs, "
      "unsigned char* workspace) {{\n{}}}\n",
      entry.body);
  const auto sizes = [&](std::string_view side, int64_t count) {
    return join(iota(0, count), "",
                [&](int64_t i) { return text("{}_{}_{}_BYTES, ", name, side, i); });
  };
  const auto message = [&](int64_t i) {
    return text("    case {}: return {};\n", kFirstMessage + i, string_literal(entry.messages[i]));
  };
  return code + text(kInterface, name, sizes("OUTPUT", std::ssize(program.routines[0].outputs)),
                     join(iota(0, std::ssize(entry.messages)), "", message),
                     sizes("INPUT", std::ssize(program.routines[0].inputs)));
}

std::string write_weight(int64_t offset, DType type, std::string_view bytes) {
  constexpr size_t kLongestLine = 88;
  std::string code = text("static const {} {}[] = {{", type_name(type), weight_name(offset));
  size_t line = 0;
  scalar::with_storage(type, [&]<typename Stored>(Stored) {
    for (int64_t i = 0; i < std::ssize(bytes) / byte_size(type); ++i) {
      if (i == 0 || code.size() - line > kLongestLine) line = (code += "\n ").size();
      code += " " +
              Syntax(kC).number(
                  type, scalar::read<Stored>(reinterpret_cast<const std::byte*>(bytes.data()), i)) +
              ",";
    }
  });
  return code + "\n};\n\n";
}

}  // namespace

void require_fixed_shapes(const Module& module) {
  if (module.entries.size() > 1) unsupported("target c takes a module with one entry");
  const Graph& graph = module.entries[0].graph;
  for (const Port& port : graph.inputs) {
    if (to_integers(port.type.shape)) continue;
    throw Error(
        ErrorKind::Unsupported,
        "target c needs static shapes, but input {} is {}: fix its sizes with --shape or shapes=",
        quote(port.name), port.type)
        .with({.fix_shapes = true});
  }
  for (const Port& port : graph.outputs) {
    if (to_integers(port.type.shape)) continue;
    unsupported("target c needs static shapes, but the size of output {} depends on data",
                quote(port.name));
  }
}

Needs write_c(const std::string& name, const host::Program& program, const host::Weights& weights,
              const Progress& progress, int descriptor) {
  const host::Workspace workspace = plan_workspace(program.routines[0]);
  const std::string functions = write_functions(name, program, workspace);
  Needs needs{.workspace = workspace.bytes, .live = workspace.live_bytes};
  for (const loop::Function& function : program.functions) {
    needs.constants += function.bytes_in(loop::Buffer::Space::Padding);
    needs.stack = std::max(needs.stack, function.bytes_in(loop::Buffer::Space::Stack));
  }
  int64_t end = 0;
  const auto append = [&](std::string_view code) {
    write_at(descriptor, std::exchange(end, end + std::ssize(code)), code);
  };
  append(text("{}\n", kC.prelude));
  weights.for_each(progress, [&](int64_t offset, DType type, std::string_view bytes) {
    needs.constants += std::ssize(bytes);
    append(write_weight(offset, type, bytes));
  });
  StableFile::require_all_intact();
  append(functions);
  return needs;
}

std::string print_c(const std::string& name, const host::Program& program) {
  return text("{}\n{}", kC.prelude,
              write_functions(name, program, plan_workspace(program.routines[0])));
}

}  // namespace tenon::source
