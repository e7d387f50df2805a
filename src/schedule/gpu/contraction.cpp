#include "schedule/gpu/block.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

class ContractionTemplate {
 public:
  ContractionTemplate(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction)
      : builder_(builder), b_(builder.b), nest_(nest), axes_(contraction), type_(nest.term.type()) {
    // The depth runs as the left factor lies.
    std::ranges::sort(nest_.reduce_axes, [&](const Expr& a, const Expr& b) {
      const int64_t first = stride_of(axes_.lhs, a);
      const int64_t second = stride_of(axes_.lhs, b);
      return first != second ? first > second : precedes(a, b);
    });
  }

  std::string run() {
    constexpr int64_t kFewestRows = 4;
    constexpr int64_t kShortestPart = 64;
    const bool is_few = rows_.bounds().high < kFewestRows;
    if (!is_few) block_ = suits_tensor_cores() ? decide_tensor_block() : decide_block();
    const int64_t groups =
        is_few ? ceil_div(estimate_size(columns_), builder_.target.device->group_threads)
               : groups_for(block_);
    if (const auto joining = split_reduction(builder_, nest_, groups, kShortestPart))
      return schedule_elements(builder_, *joining);
    pack_weights();
    if (is_few) return schedule_elements(builder_, nest_);
    const Exprs blocks{ceil_div(rows_, block_.rows), ceil_div(columns_, block_.columns)};
    builder_.groups(concat(extents_of(axes_.batch), blocks), block_.threads(),
                    [&](const Exprs& group) {
                      BlockTile(builder_, nest_, axes_, block_)
                          .emit(with({}, axes_.batch, group), group[group.size() - 2] * block_.rows,
                                rows_, group.back() * block_.columns);
                    });
    return "contraction";
  }

 private:
  int64_t groups_for(const BlockShape& block) const {
    return estimate_size(product(extents_of(axes_.batch))) *
           ceil_div(estimate_size(rows_), block.rows) *
           ceil_div(estimate_size(columns_), block.columns);
  }

  bool suits_tensor_cores() const {
    return builder_.target.device->has_tensor_cores && type_ == DType::Float32 &&
           (builder_.numerics.float16 || (is_half(axes_.lhs) && is_half(axes_.rhs)));
  }

  BlockShape decide_tensor_block() const {
    const auto shaped = [](int64_t rows, int64_t columns) {
      return BlockShape{rows, columns, 32, rows / 16, columns / 8, true};
    };
    const auto fills = [&](int64_t rows, int64_t columns) {
      return groups_for(shaped(rows, columns)) >= builder_.target.device->enough_groups / 2;
    };
    const int64_t rows =
        builder_.decider.choose("block_rows", fills(128, 64) ? 128 : 64, {32, 64, 128});
    const int64_t preferred = fills(rows, 64) && estimate_size(columns_) > 32 ? 64 : 32;
    return shaped(rows, builder_.decider.choose("block_columns", preferred, {16, 32, 64}));
  }

  /// The largest that is mostly used and gives enough groups, or else the smallest.
  BlockShape decide_block() {
    const std::vector<BlockShape> blocks{
        {128, 64, 16, 8, 8}, {64, 64, 16, 8, 4}, {32, 64, 16, 4, 4}, {64, 16, 16, 4, 4}};
    const auto narrow = filter(blocks, [&](const BlockShape& one) {
      return one.columns < 2 * estimate_size(columns_) && one.rows < 2 * estimate_size(rows_) &&
             one.columns > 16;
    });
    const auto enough = std::ranges::find_if(narrow, [&](const BlockShape& one) {
      return groups_for(one) >= builder_.target.device->enough_groups;
    });
    BlockShape block =
        enough != narrow.end() ? *enough : blocks[estimate_size(columns_) > 32 ? 2 : 3];
    Decider& decider = builder_.decider;
    const Device& gpu = *builder_.target.device;
    const auto choose = [&](std::string_view name, int64_t& value, const Integers& all,
                            std::string_view limit, const auto& is_legal) {
      const Integers legal = filter(all, is_legal);
      value = decider.choose(name, contains(legal, value) ? value : legal.back(), legal, limit);
    };
    const auto any = [](int64_t) { return true; };
    choose("block_rows", block.rows, {16, 32, 64, 128}, "", any);
    choose("block_columns", block.columns, {16, 32, 64, 128}, "", any);
    choose("block_depth", block.depth, {8, 16, 32}, "a slice must fit the shared memory",
           [&](int64_t depth) {
             return (block.rows + 1 + block.columns + 1) * depth * byte_size(type_) <=
                    gpu.shared_bytes;
           });
    constexpr std::string_view kLimit = "a group has only so many threads";
    choose("rows", block.thread_rows, {1, 2, 4, 8}, kLimit, [&](int64_t rows) {
      return block.rows / rows * (block.columns / 8) <= gpu.group_threads;
    });
    choose("columns", block.thread_columns, {1, 2, 4, 8}, kLimit, [&](int64_t columns) {
      return block.down() * (block.columns / columns) <= gpu.group_threads;
    });
    return block;
  }

  /// With the columns last, as the threads read them.
  void pack_weights() {
    const Expr view = axes_.rhs.view;
    const bool narrows = block_.on_tensor_cores && axes_.rhs.is_plain();
    const Exprs order = concat(concat(axes_.batch, nest_.reduce_axes), {axes_.column});
    const Formula packed{filter(order, [&](const Expr& one) { return depends_on(view, one); }),
                         narrows ? cast(DType::Float16, view) : view};
    if (!builder_.is_constant(axes_.rhs.load().source()) || !packed.symbols().empty() ||
        (stride_of(axes_.rhs, axes_.column) == 1 && !narrows))
      return;
    const Expr element =
        b_.load(builder_.pack(packed), flatten(packed.axes, extents_of(packed.axes)));
    axes_.rhs.view = element;
    nest_.term = axes_.expr();
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  Nest nest_;
  Contraction axes_;
  DType type_;
  Expr rows_ = product(extents_of(axes_.rows));
  Expr columns_ = axes_.column.extent();
  BlockShape block_ = {};
};

}  // namespace

std::string schedule_contraction(ScheduleBuilder& builder, const Nest& nest,
                                 const Contraction& contraction) {
  return ContractionTemplate(builder, nest, contraction).run();
}

}  // namespace tenon::gpu
