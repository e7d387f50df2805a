// The Winograd template: minimal filtering, F(m x n, r x s), as in Lavin and Gray, "Fast Algorithms
// for Convolutional Neural Networks" (2016). A tile here is a patch of outputs in the image.
//
//   pack the weights, transformed, as [column block][point][panel][k step][column]
//   parallel for each block of tiles, and block of columns
//     unless this thread's last task had the same tiles
//       for each tile
//         inputs[point][tile][channel] = transform of the tile's pixels
//     for each point                            # one GEMM, by register tiles
//       products[point][tile][column] = inputs[point] * weights[point]
//     for each tile
//       results = inverse transform of products[..][tile]
//       if the tile has an outlier, results = the direct sum
//       store epilogue(results)
//
// `winograd_plan.cpp` makes the decisions, and `winograd_outliers.h` explains outliers.

#include "schedule/cpu/winograd.h"

#include "schedule/cpu/tile.h"
#include "schedule/cpu/winograd_outliers.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;
using Pass = Exprs (WinogradTransform::*)(const Exprs&) const;

/// The number of 32-bit elements in a cache line.
constexpr int64_t kLine = kCacheLine / sizeof(float);

/// Rounds up to an odd number of cache lines, so that a tile's points fall in different cache sets.
int64_t unaliased(int64_t elements) { return (ceil_div(elements, kLine) | 1) * kLine; }

/// The factor by which integer weights are scaled along an axis. It makes the halves in F(2, 3)
/// integers, and the results are shifted back.
int gain_of(const WinogradTransform& transform, DType type) {
  return is_float(type) || transform.points() == 1 ? 1 : 2;
}

/// `WinogradTransform::tap_weight` times the gain, for a `point` that is an axis.
Expr tap_weight(const WinogradTransform& transform, const Expr& point, int tap, DType type) {
  const auto at = [&](int one) {
    return real(type, transform.tap_weight(one, tap) * gain_of(transform, type));
  };
  Expr result = at(0);
  for (int other = 1; other < transform.points(); ++other)
    result = select(equal(point, other), at(other), result);
  return result;
}

class WinogradTemplate {
 public:
  WinogradTemplate(ScheduleBuilder& builder, const WinogradPlan& plan)
      : builder_(builder), plan_(plan) {
    // Sums of integers are exact.
    if (!plan.is_integer()) outliers_.emplace(builder, plan, tile_.panel_width(), padding_);
  }

  void run() {
    const Expr tiles = plan_.tiles();
    // Blocks shrink until each thread has a task.
    const Expr blocks = max(ceil_div(tiles, plan_.block_tiles),
                            min(ceil_div(thread_count(), column_blocks_), tile_.count_for(tiles)));
    const Exprs task = b_.tasks({blocks, column_blocks_});
    const Expr groups = tile_.count_for(tiles);
    const auto start_of = [&](const Expr& block) {
      return floor_div(block * groups, max(blocks, 1)) * plan_.tile.rows;
    };
    first_tile_ = b_.let("first_tile", start_of(task[0]));
    tiles_ = b_.let("tiles",
                    clamp(min(start_of(task[0] + 1), tiles) - first_tile_, 0, plan_.block_tiles));
    builder_.fill_once(task[0], [&] {
      b_.loop("tile", tiles_, [&](const Expr& tile) { transform_inputs(tile); });
    });
    multiply(task[1]);
    b_.loop("tile", tiles_,
            [&](const Expr& tile) { write_results(tile, task[1] * plan_.block_columns); });
  }

 private:
  int pack_weights() {
    const Exprs axes = make_axes(
        "i", {column_blocks_, y_.points(), x_.points(), panels_, y_.tap_groups, x_.tap_groups,
              floor_div(plan_.channel.extent(), plan_.k_pack()), tile_.panel_width()});
    const Expr column = axes[0] * plan_.block_columns + axes[3] * tile_.panel_width() + axes[7];
    const auto along = [&](const SpatialAxis& axis, const Expr& point, const Expr& group,
                           const Expr& weight) {
      Expr sum;
      for (int tap = 0; tap < axis.transform.taps(); ++tap) {
        const Expr own = group * axis.transform.taps() + tap;
        const Expr element = guarded(own < axis.tap.extent(), substitute(weight, {{axis.tap, own}}),
                                     real(transform_type_, 0));
        const Expr coefficient = tap_weight(axis.transform, point, tap, transform_type_);
        sum = sum.defined() ? mul_add(coefficient, element, sum) : coefficient * element;
      }
      return sum;
    };
    const Exprs values = map(iota(0, plan_.k_pack()), [&](int64_t i) {
      const Expr weight =
          substitute(plan_.contraction.rhs.view,
                     {{column_, column}, {plan_.channel, axes[6] * plan_.k_pack() + i}});
      return micro_kernel_.convert_lhs(
          along(y_, axes[1], axes[4], along(x_, axes[2], axes[5], cast(transform_type_, weight))));
    });
    const Expr word = plan_.k_pack() > 1 ? join_bits(values, info(operand_type_).bits) : values[0];
    return builder_.pack({axes, guarded(column < column_.extent(), word, real(word.type(), 0))});
  }

  /// Binds the axes of the images, and each axis position to the tile's first output.
  Substitution locate(const Expr& tile) {
    const Exprs extents = concat(extents_of(plan_.images), {y_.tiles(), x_.tiles()});
    Exprs at = unflatten(first_tile_ + tile, extents);
    for (size_t i = 0; i < at.size(); ++i) at[i] = b_.let_below("at", at[i], extents[i]);
    Substitution result = with({}, plan_.images, at);
    for (const size_t i : {0, 1}) {
      const SpatialAxis& axis = plan_.axes[i];
      const Expr& number = at[plan_.images.size() + i];
      result[axis.position] = floor_div(number, axis.dilation) * axis.dilation * axis.outputs() +
                              floor_mod(number, axis.dilation);
    }
    return result;
  }

  /// Covers `count` elements with whole vectors, of which the last overlaps the one before.
  void for_each_vector(const Expr& count, DType type,
                       const std::function<void(const Expr& start, const Expr& lane)>& body) {
    const int width = builder_.target.processor.vector_bytes / byte_size(type);
    b_.loop("v", ceil_div(count, width), [&](const Expr& step) {
      // If it saw the start, LLVM would take seconds to find strides for the many addresses.
      const Expr start = b_.let_opaque("start", min(step * width, count - width));
      b_.lanes(width, width, [&](const Expr& lane) { body(start, lane); });
    });
  }

  /// Applies a transform along y and then x, in lanes. Points are numbered in row-major order.
  void transform_tile(Pass apply, const Expr& lane, const std::function<Expr(int64_t)>& read,
                      const std::function<void(int64_t, const Expr&)>& write) {
    const int across = x_.points();
    const Expr& width = lane.extent();
    const int between =
        b_.add_buffer("between", read(0).type(), plan_.points() * width, Space::Stack);
    int64_t lines = 0;
    for (int x = 0; x < across; ++x) {
      const Exprs values = (y_.transform.*apply)(
          map(iota(0, y_.points()), [&](int64_t y) { return read((y * across) + x); }));
      lines = std::ssize(values);
      store_all(values, [&](int64_t y, const Expr& value) {
        b_.store(between, ((y * across) + x) * width + lane, value);
      });
    }
    for (int64_t y = 0; y < lines; ++y) {
      const Exprs values = (x_.transform.*apply)(map(iota(0, across), [&](int64_t x) {
        return b_.load(between, ((y * across) + x) * width + lane);
      }));
      store_all(values,
                [&](int64_t x, const Expr& value) { write((y * std::ssize(values)) + x, value); });
    }
  }

  /// Computes all the values before it stores any, so that they share their loads and sums.
  void store_all(const Exprs& values, const std::function<void(int64_t, const Expr&)>& store) {
    const Exprs held = map(values, [&](const Expr& value) { return b_.let("value", value); });
    for (int64_t i = 0; i < std::ssize(held); ++i) store(i, held[i]);
  }

  void transform_inputs(const Expr& tile) {
    const Substitution at = locate(tile);
    const Expr channels = plan_.groups * plan_.channel.extent();
    const Exprs groups{y_.tap_groups, x_.tap_groups};
    b_.loops(make_axes("group", groups), [&](const Exprs& group) {
      const auto pixels = map(iota(0, plan_.points()), [&](int64_t point) {
        const Exprs steps{group[0] * y_.transform.taps() + point / x_.points(),
                          group[1] * x_.transform.taps() + point % x_.points()};
        return view_pixel(b_, plan_, at, steps, padding_);
      });
      const Expr start = tile * input_row_ + flatten(group, groups) * channels;
      for_each_vector(channels, transform_type_, [&](const Expr& first, const Expr& lane) {
        transform_tile(
            &WinogradTransform::transform_inputs, lane,
            [&](int64_t point) {
              return cast(transform_type_, b_.load(pixels[point], first + lane));
            },
            [&](int64_t point, const Expr& value) {
              b_.store(inputs_, point * input_stride_ + start + first + lane,
                       micro_kernel_.convert_lhs(value));
            });
      });
    });
    if (outliers_) outliers_->inspect(tile, at);
  }

  /// The part of an image that a block of tiles covers: `lines` stretches, `stride` apart. Each of
  /// the `visits` register tiles of a point's GEMM prefetches `requests` of its cache lines.
  struct Region {
    int buffer;
    Expr start;
    Expr lines;
    Expr stride;
    Expr visits;
    Expr requests;
  };

  /// With few channels and a large image, the transforms would wait for memory. So the GEMMs
  /// prefetch this block's results and the next block's inputs.
  std::vector<Region> regions_to_prefetch(const Expr& visits) {
    const int64_t pixels = plan_.estimated_tiles * y_.outputs() * x_.outputs();
    const int64_t bytes =
        pixels * std::max(plan_.block_columns, input_row_) * byte_size(plan_.contraction.lhs.type);
    if (plan_.is_integer() || column_blocks_ != 1 ||
        bytes <= 2 * builder_.target.processor.l2_bytes)
      return {};
    std::vector<Region> regions;
    const auto add = [&](const Expr& access, const Substitution& corner, int lines) {
      const Expr& position = access.operand(0);
      const auto along_y = stride_along(position, y_.position);
      const auto along_x = stride_along(position, x_.position).value_or(0).as_integer();
      if (!along_y || along_x.value_or(0) <= 0 || depends_on_any(*along_y, plan_.nest.axes)) return;
      // In a narrow image, a block covers whole lines, which make one stretch.
      const Expr is_wide = x_.tiles() >= plan_.block_tiles;
      const Expr size =
          plan_.block_tiles * x_.outputs() * *along_x * select(is_wide, lines, y_.outputs());
      const Expr start =
          substitute(position, corner) + select(is_wide, 0, lines - y_.outputs()) * *along_y;
      const Expr stretches = select(is_wide, lines, 1);
      const Expr points = floor_div(plan_.points(), stretches);
      regions.push_back(
          {access.source(), b_.let("start", start), b_.let("lines", stretches),
           *along_y * y_.dilation, visits,
           b_.let("requests", ceil_div(size, max(stretches * points * visits, 1) * kLine))});
    };
    const Exprs unused{column_, plan_.channel, y_.tap, x_.tap};
    const Substitution here = with(locate(0), unused, Exprs(unused.size(), 0));
    for (const Expr& access : streamed_by_epilogue(plan_.nest, plan_.contraction))
      add(access, here, y_.outputs());
    add(plan_.contraction.lhs.load(),
        with(locate(min(tiles_, plan_.tiles() - first_tile_ - 1)), unused, Exprs(unused.size(), 0)),
        y_.points());
    return regions;
  }

  void prefetch(const Region& region, const Expr& point, const Expr& visit) {
    const Expr first = (floor_div(point, region.lines) * region.visits + visit) * region.requests;
    const Expr start =
        region.start + floor_mod(point, region.lines) * region.stride + first * kLine;
    b_.loop("request", region.requests,
            [&](const Expr& request) { b_.prefetch(region.buffer, start + request * kLine, 2); });
  }

  void multiply(const Expr& block) {
    const int64_t k_steps = plan_.k_steps();
    const int64_t group_size = k_steps * tile_.columns();
    const Expr count = b_.let("count", tile_.count_for(tiles_));
    // This rate is constant, since the K loop has no registers to spare for two variable ones.
    const Expr weight_rate = tile_.prefetch_rate(
        tile_.columns(), tile_.count_for(std::min(plan_.estimated_tiles, plan_.block_tiles)));
    const Expr input_rate = tile_.prefetch_rate(plan_.tile.rows * plan_.k_pack(), panel_groups_);
    // With a short K, the next panel would arrive too late, so prefetching looks further ahead.
    constexpr int64_t kLeastLookahead = 2048;
    const int64_t lookahead = round_up(kLeastLookahead, group_size);
    const bool inputs_fit = plan_.points() * input_stride_ * byte_size(operand_type_) <=
                            builder_.target.processor.l2_bytes / 2;
    const Tile::Split split = tile_.split(tiles_);
    // Each height is code to compile, and a low tile waits on its few sums for nearly as long.
    const int lowest = std::max(plan_.tile.rows - (plan_.tile.rows / 3), 1);
    const Exprs extents{plan_.points(), panel_groups_, count};
    const std::vector<Region> regions = regions_to_prefetch(panel_groups_ * count);
    b_.loops(make_axes("t", extents), [&](const Exprs& at) {
      const Expr& point = at[0];
      for (const Region& region : regions) prefetch(region, point, at[1] * count + at[2]);
      const Expr start = ((block * plan_.points() + point) * panel_groups_ + at[1]) * group_size;
      const Expr column = block * plan_.block_columns + at[1] * tile_.columns();
      const Expr own_group = plan_.group_of(column);
      tile_.branch_on_height(
          at[2], split,
          [&](const Expr& first, int height) {
            KSegment segment{k_steps, {}, 1, weights_};
            for (int panel = 0; panel < plan_.tile.panels; ++panel)
              segment.rhs_starts.push_back(start + panel * k_steps * tile_.panel_width());
            for (int row = 0; row < height; ++row) {
              segment.rows.push_back(tile_.row_at(
                  inputs_,
                  point * input_stride_ + (first + row) * input_row_ + own_group * plan_.k()));
              b_.retype(segment.rows.back(), b_.dtype(weights_));
            }
            segment.prefetches.push_back(
                {weights_, start + lookahead + at[2] * k_steps * weight_rate, weight_rate});
            const Expr next = (first * plan_.k_pack() + at[1] * input_rate) * k_steps;
            if (!inputs_fit && plan_.groups == 1)
              segment.prefetches.push_back(
                  {inputs_, (point + 1) * input_stride_ + next, input_rate});
            tile_.clear(height);
            tile_.accumulate(segment);
            tile_.save(
                height, products_,
                point * product_stride_ + first * plan_.block_columns + at[1] * tile_.columns(),
                plan_.block_columns);
          },
          lowest);
    });
  }

  void write_results(const Expr& tile, const Expr& first_column) {
    const int64_t columns = plan_.block_columns;
    const Exprs outputs{y_.outputs(), x_.outputs()};
    const int results =
        b_.add_buffer("results", sum_type_, product(outputs) * columns, Space::Stack);
    const int gain = gain_of(y_.transform, sum_type_) * gain_of(x_.transform, sum_type_);
    for_each_vector(columns, sum_type_, [&](const Expr& start, const Expr& lane) {
      transform_tile(
          &WinogradTransform::transform_products, lane,
          [&](int64_t point) {
            return b_.load(products_, point * product_stride_ + tile * columns + start + lane);
          },
          [&](int64_t output, const Expr& value) {
            b_.store(results, output * columns + start + lane,
                     gain == 1 ? value : binary(Kind::ShiftRight, value, gain / 2));
          });
    });

    const Substitution corner = locate(tile);
    if (outliers_) outliers_->replace_results(tile, corner, first_column, results);
    const Exprs counts = map(plan_.axes, [&](const SpatialAxis& axis) {
      return b_.let("outputs", axis.outputs_from(corner.at(axis.position)));
    });
    const Expr count = floor_mod(column_.extent(), columns) == 0
                           ? columns
                           : b_.let("columns", clamp(column_.extent() - first_column, 0, columns));
    const Nest& nest = plan_.nest;
    b_.loops(make_axes("output", counts), [&](const Exprs& output) {
      Substitution at = corner;
      for (const size_t i : {0, 1}) {
        const SpatialAxis& axis = plan_.axes[i];
        at[axis.position] = b_.let_below("position", at[axis.position] + output[i] * axis.dilation,
                                         axis.position.extent());
      }
      builder_.write_contiguous(nest, count, [&](const Expr& column) {
        const Expr total = b_.load(results, flatten(output, outputs) * columns + column);
        return with(at, {column_, nest.reduced}, {first_column + column, total});
      });
    });
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const WinogradPlan& plan_;
  const SpatialAxis& y_ = plan_.axes[0];
  const SpatialAxis& x_ = plan_.axes[1];
  const Expr& column_ = plan_.contraction.column;
  DotKernel micro_kernel_{*plan_.instruction};
  Tile tile_{builder_, plan_.tile, micro_kernel_};
  DType operand_type_ = plan_.instruction->lhs;
  DType transform_type_ = plan_.transform_type();
  DType sum_type_ = plan_.instruction->accumulator;
  /// The blocks of columns, the panels in each, and the groups in which register tiles read them.
  Expr column_blocks_ = ceil_div(column_.extent(), plan_.block_columns);
  int64_t panels_ = plan_.block_columns / tile_.panel_width();
  int64_t panel_groups_ = plan_.block_columns / tile_.columns();
  /// The transformed inputs of one tile at one point.
  int64_t input_row_ = plan_.groups * plan_.k();
  /// The distance between the matrices of two points.
  int64_t input_stride_ =
      unaliased(plan_.block_tiles * input_row_ / plan_.k_pack()) * plan_.k_pack();
  int64_t product_stride_ = unaliased(plan_.block_tiles * plan_.block_columns);
  int weights_ = pack_weights();
  int inputs_ =
      b_.add_buffer("inputs", operand_type_, plan_.points() * input_stride_, Space::Scratch);
  int products_ =
      b_.add_buffer("products", sum_type_, plan_.points() * product_stride_, Space::Scratch);
  int padding_ =
      b_.add_padding(fill_of(plan_.contraction.lhs.view), plan_.groups* plan_.channel.extent());
  std::optional<WinogradOutliers> outliers_;
  // The tiles of the task's block.
  Expr first_tile_;
  Expr tiles_;
};

}  // namespace

int view_pixel(loop::Builder& b, const WinogradPlan& plan, Substitution corner, const Exprs& steps,
               int padding) {
  const Expr& lhs = plan.contraction.lhs.view;
  Expr inside = boolean(true);
  for (const size_t i : {0, 1}) {
    const SpatialAxis& axis = plan.axes[i];
    Expr& position = corner[axis.position];
    position = position + steps[i] * axis.dilation;
    corner[axis.tap] = 0;
    // The last tile may overhang what any window covers.
    inside = inside & (position < axis.position.extent() + (axis.tap.extent() - 1) * axis.dilation);
  }
  corner[plan.channel] = 0;
  inside = inside & substitute(guard_of(lhs), corner);
  const Expr access = viewed_load(lhs);
  return b.view(access.source(), substitute(access.operand(0), corner), inside, padding);
}

void schedule_winograd(ScheduleBuilder& builder, const WinogradPlan& plan) {
  WinogradTemplate(builder, plan).run();
}

}  // namespace tenon::cpu
