#include "schedule/cpu/shared_tables.h"

#include "schedule/cpu/packed_codes.h"
#include "schedule/cpu/packed_rhs.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Lookup = std::function<Expr(const Expr& row, const Expr& k)>;

Lookup packed_lookup(ScheduleBuilder& builder, int buffer) {
  const KernelBuffer& table = builder.kernel.buffers[buffer];
  const int64_t length = table.shared_row;
  if (table.shared_group == 0) {
    return
        [=, &b = builder.b, packed = pack_table(builder, buffer)](const Expr& row, const Expr& k) {
          return b.load(packed, (floor_div(row, kTablePanelWidth) * length + k) * kTablePanelWidth +
                                    floor_mod(row, kTablePanelWidth));
        };
  }
  const auto [bits, lowest] = code_storage(table, table.shared_group);
  const PackedCodes packed(builder,
                           {table.size.bounds().low / length, length / table.shared_group,
                            table.shared_group, bits, lowest},
                           [&](const Expr& row, const Expr& group, const Expr& within) {
                             return builder.b.load(
                                 buffer, row * length + group * table.shared_group + within);
                           });
  return [packed, type = table.dtype](const Expr& row, const Expr& k) {
    return cast(type, packed.code(row, k));
  };
}

}  // namespace

int pack_table(ScheduleBuilder& builder, int buffer) {
  const KernelBuffer& table = builder.kernel.buffers[buffer];
  const Expr row = axis("row", table.size.bounds().low / table.shared_row);
  const Expr k = axis("k", table.shared_row);
  return pack_panels(builder, {}, {k}, row, kTablePanelWidth,
                     builder.b.load(buffer, row * table.shared_row + k));
}

Stage with_shared_tables(ScheduleBuilder& builder, Stage stage) {
  if (as_contraction(builder.kernel, stage)) return stage;
  for (int buffer = 0; buffer < std::ssize(builder.kernel.buffers); ++buffer) {
    const int64_t length = builder.kernel.buffers[buffer].shared_row;
    if (length == 0) continue;
    const Lookup lookup = packed_lookup(builder, buffer);
    const auto relocated = [&](const Expr& access) {
      const Expr& position = access.operand(0);
      return access.source() == buffer
                 ? lookup(floor_div(position, length), floor_mod(position, length))
                 : access;
    };
    for (Nest& nest : stage.nests)
      nest.transform([&](const Expr& expr) { return rewrite_loads(expr, relocated); });
  }
  return stage;
}

}  // namespace tenon::cpu
