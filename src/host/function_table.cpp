#include "host/function_table.h"

#include <map>

#include "expr/arithmetic.h"
#include "expr/estimate.h"
#include "expr/polynomial.h"
#include "kernel/printer.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

std::string key_of(const Kernel& kernel, const Parameters& parameters) {
  const Exprs symbols = kernel.symbols();
  std::string key = print_kernel(kernel, symbols);
  for (const Expr& symbol : symbols) {
    key += text(" {} {} {} {}", symbol.type(), symbol.bounds().low, symbol.bounds().high,
                typical_value(symbol));
  }
  for (const auto& [name, value] : parameters) key += text(" {}={}", name, value);
  return key;
}

int64_t constant_term(const Expr& position) {
  const Polynomial value(position);
  return value.is_zero() || !value.terms().back().atoms.empty() ? 0
                                                                : value.terms().back().coefficient;
}

/// A kernel with a symbol for each buffer's offset, as slices and pieces of a concatenation have.
struct WithoutOffsets {
  Kernel kernel;
  Exprs symbols = {};
  Exprs values = {};
};

/// A symbol counts in units of the offset's alignment, on which templates may rely. A window's
/// template reads coordinates from its positions, so they stay as they are.
WithoutOffsets lift_offsets(const Kernel& kernel) {
  constexpr int64_t kLargestAlignment = 16;
  WithoutOffsets result{kernel};
  if (kernel.stages.size() != 1) return result;
  std::vector<Nest>& nests = result.kernel.stages[0].nests;
  std::map<int, int64_t> offsets;
  const auto note = [&](int buffer, const Expr& position) {
    const KernelBuffer::Role role = kernel.buffers[buffer].role;
    if (role != KernelBuffer::Role::Input && role != KernelBuffer::Role::Output) return;
    int64_t& least = offsets.try_emplace(buffer, kLargestSize).first->second;
    least = std::min(least, constant_term(position));
  };
  for (const Nest& nest : nests) {
    if (nest.reduce_axes.size() > 1) return result;
    for (const Expr& access : nest.loads()) note(access.source(), access.operand(0));
    for (const Write& write : nest.writes) note(write.buffer, write.position);
  }
  std::map<int, Expr> changes;
  for (const auto& [buffer, offset] : offsets) {
    if (offset <= 0 || offset >= kLargestSize) continue;
    const int64_t unit = std::gcd(offset, kLargestAlignment);
    result.values.emplace_back(offset / unit);
    changes[buffer] = result.symbols.emplace_back(size_symbol("offset")) * unit - offset;
  }
  const auto moved = [&](int buffer, const Expr& position) {
    return changes.contains(buffer) ? position + changes.at(buffer) : position;
  };
  for (Nest& nest : nests) {
    nest.transform([&](const Expr& expr) {
      return rewrite_loads(expr, [&](const Expr& access) {
        return load(access.type(), access.source(), {moved(access.source(), access.operand(0))});
      });
    });
    for (Write& write : nest.writes) write.position = moved(write.buffer, write.position);
  }
  return result;
}

Formula with_symbols(Formula formula, Substitution values) {
  if (values.empty()) return formula;
  for (Exprs* axes : {&formula.axes, &formula.reduce_axes}) {
    for (Expr& one : *axes) {
      const Expr renamed = axis(one.name(), substitute(one.extent(), values));
      values[std::exchange(one, renamed)] = renamed;
    }
  }
  formula.body = substitute(formula.body, values);
  return formula;
}

}  // namespace

FunctionTable::Use FunctionTable::find(const Kernel& kernel, const Parameters& parameters) {
  // The first kernel of its kind keeps its offsets as constants, and most kinds have no other.
  const WithoutOffsets general = lift_offsets(kernel);
  if (general.symbols.empty() ||
      first_offsets_.try_emplace(key_of(general.kernel, parameters), general.values)
              .first->second == general.values)
    return find_as_it_is(kernel, parameters);
  Use use = find_as_it_is(general.kernel, parameters);
  Substitution offsets;
  for (size_t i = 0; i < general.symbols.size(); ++i)
    offsets[general.symbols[i]] = general.values[i];
  for (auto& [own, value] : use.symbols) value = substitute(value, offsets);
  use.symbols.insert(offsets.begin(), offsets.end());
  for (Packing& packing : use.packings) packing.formula = with_symbols(packing.formula, offsets);
  return use;
}

FunctionTable::Use FunctionTable::find_as_it_is(const Kernel& kernel,
                                                const Parameters& parameters) {
  const Exprs symbols = kernel.symbols();
  const auto [place, is_new] = entries_.try_emplace(key_of(kernel, parameters));
  Entry& entry = place->second;
  if (is_new) {
    Schedule schedule = scheduler_.schedule(kernel, parameters);
    schedule.function.name += text("_{}", program_.functions.size());
    entry = {add(std::move(schedule.function)), symbols, std::move(schedule.packings)};
  }
  Use use{entry.function, {}, entry.packings};
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (entry.symbols[i] != symbols[i]) use.symbols[entry.symbols[i]] = symbols[i];
  }
  for (Packing& packing : use.packings)
    packing.formula = with_symbols(packing.formula, use.symbols);
  return use;
}

int FunctionTable::add(loop::Function function) {
  program_.functions.push_back(std::move(function));
  return static_cast<int>(program_.functions.size()) - 1;
}

}  // namespace tenon::host
