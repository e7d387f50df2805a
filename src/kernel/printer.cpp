#include "kernel/printer.h"

#include <array>

#include "graph/printer.h"

namespace tenon {
namespace {

std::string print_stage(ExprPrinter& printer, const Stage& stage) {
  std::string result;
  if (stage.row.defined()) result += text("  for each {}\n", print_axes(printer, {stage.row}));
  if (!stage.may_pack) result += "  unpacked\n";
  if (stage.expands_weights) result += "  expanded\n";
  if (stage.rounds_lhs) result += "  rounded\n";
  if (stage.typical_rows > 0) result += text("  for about {} rows\n", stage.typical_rows);
  for (const Nest& nest : stage.nests) {
    result += text("  for ({})\n", print_axes(printer, nest.axes));
    if (nest.is_reduction()) {
      result += text("    {} = {} ", printer(nest.reduced), nest.reducer);
      result += text("({}) ", print_axes(printer, nest.reduce_axes));
      result += printer(nest.term) + "\n";
    }
    for (const Write& write : nest.writes) {
      result += text("    b{}[{}] = ", write.buffer, printer(write.position));
      result += printer(write.value) + "\n";
    }
  }
  return result;
}

}  // namespace

std::string print_kernel(const Kernel& kernel, const Exprs& numbered) {
  constexpr auto kRoles =
      std::to_array<std::string_view>({"input", "constant", "output", "local", "intermediate"});
  ExprPrinter printer([](int buffer) { return text("b{}", buffer); });
  for (size_t i = 0; i < numbered.size(); ++i) printer.rename(numbered[i], text("#{}", i));
  std::string result;
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    const auto [low, high] = buffer.range;
    result += text(
        "  {} b{}: {}[{}]{}{}{}{}\n", kRoles[static_cast<size_t>(buffer.role)], i, buffer.dtype,
        printer(buffer.size), high == Interval::kHighest ? "" : text(" from {} to {}", low, high),
        buffer.may_be_infinite ? ", maybe infinite" : "", buffer.is_denormal ? ", denormal" : "",
        buffer.shared_row > 0
            ? text(", shared, rows {} groups {}", buffer.shared_row, buffer.shared_group)
            : "");
  }
  if (kernel.primitive) {
    result += text("  {}", print_primitive(printer, *kernel.primitive));
    for (const Shape& shape : kernel.shapes) result += text(" [{}]", printer(shape));
    result += "\n";
  }
  if (const auto& chain = kernel.chain) {
    result +=
        text("  chain of {} groups of {} slabs", printer(chain->groups), printer(chain->slabs));
    result += text(", each from {} of {}, at slab * {} - {}\n", chain->reach,
                   printer(chain->first_slabs), chain->stride, chain->before);
  }
  for (const Stage& stage : kernel.stages) result += print_stage(printer, stage);
  return result;
}

std::string to_string(const Kernel& kernel) { return print_kernel(kernel, {}); }

}  // namespace tenon
