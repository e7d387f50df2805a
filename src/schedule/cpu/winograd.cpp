// A task takes a block of tiles and a block of columns. It transforms the tiles' inputs, unless the
// thread's last task has done so; runs one matrix product for each point; and transforms the
// products back, on their way to the epilogue. A tile whose windows differ too much in magnitude
// has those results replaced: see `winograd_outliers.h`.

#include "schedule/cpu/winograd.h"

#include "schedule/cpu/method.h"
#include "schedule/cpu/winograd_outliers.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;
using Transform = Exprs (ToomCook::*)(const Exprs&) const;

/// Elements of 32 bits in a cache line.
constexpr int64_t kLine = kCacheLine / sizeof(float);

/// An odd number of cache lines, so that the points of a tile fall in different sets.
int64_t unaliased(int64_t elements) { return (ceil_div(elements, kLine) | 1) * kLine; }

/// Whole weights are so many times the true ones.
int gain_of(const ToomCook& method, DType type) {
  return is_float(type) || method.points() == 1 ? 1 : 2;
}

/// What each tap adds to the filter's value at `point`, an axis.
Expr tap_weight(const ToomCook& method, const Expr& point, int tap, DType type) {
  const auto at = [&](int one) {
    return real(type, method.tap_weight(one, tap) * gain_of(method, type));
  };
  Expr result = at(0);
  for (int other = 1; other < method.points(); ++other)
    result = select(equal(point, other), at(other), result);
  return result;
}

class WinogradTemplate {
 public:
  WinogradTemplate(ScheduleBuilder& builder, const WinogradPlan& plan)
      : builder_(builder),
        b_(builder.b),
        plan_(plan),
        y_(plan.slides[0]),
        x_(plan.slides[1]),
        column_(plan.contraction.column),
        factor_type_(plan.is_whole ? DType::Int16 : DType::Float32),
        sum_type_(plan.nest.term.type()),
        tile_(builder, sum_type_, plan.tile,
              plan.is_whole ? arithmetic_of(Instruction::DotPairs) : Arithmetic()),
        blocks_(ceil_div(column_.extent(), plan.block_columns)),
        panels_(plan.block_columns / tile_.panel_width()),
        groups_(plan.block_columns / tile_.columns()),
        input_row_(plan.groups * plan.depth()),
        input_stride_(unaliased(plan.block_tiles * input_row_ / plan.pack()) * plan.pack()),
        product_stride_(unaliased(plan.block_tiles * plan.block_columns)),
        weights_(pack_weights()),
        inputs_(
            b_.add_buffer("inputs", factor_type_, plan.points() * input_stride_, Space::Scratch)),
        products_(
            b_.add_buffer("products", sum_type_, plan.points() * product_stride_, Space::Scratch)),
        padding_(b_.add_padding(fill_of(plan.contraction.lhs.view),
                                plan.groups * plan.channel.extent())) {
    // Sums of integers are exact.
    if (!plan.is_whole) outliers_.emplace(builder, plan, tile_.panel_width(), padding_);
  }

  void run() {
    const Expr tiles = plan_.tiles();
    // Blocks shrink until each thread has a task.
    const Expr blocks = max(ceil_div(tiles, plan_.block_tiles),
                            min(ceil_div(loop::thread_count(), blocks_), tile_.count_for(tiles)));
    const Exprs task = b_.tasks({blocks, blocks_});
    const Expr groups = tile_.count_for(tiles);
    const auto start_of = [&](const Expr& block) {
      return floor_div(block * groups, max(blocks, 1)) * plan_.tile.rows;
    };
    first_tile_ = b_.let("first_tile", start_of(task[0]));
    tiles_ = b_.let("tiles",
                    clamp(min(start_of(task[0] + 1), tiles) - first_tile_, 0, plan_.block_tiles));
    const int tag = b_.add_buffer("held_block", DType::Index, 1, Space::ThreadTag);
    b_.when(!equal(b_.load(tag, 0), task[0] + 1), [&] {
      b_.store(tag, 0, task[0] + 1);
      b_.loop("tile", tiles_, [&](const Expr& tile) { transform_inputs(tile); });
    });
    multiply(task[1]);
    b_.loop("tile", tiles_,
            [&](const Expr& tile) { write_results(tile, task[1] * plan_.block_columns); });
  }

 private:
  int pack_weights() {
    const Exprs axes = make_axes(
        "i", {blocks_, y_.method.points(), x_.method.points(), panels_, y_.groups, x_.groups,
              floor_div(plan_.channel.extent(), plan_.pack()), tile_.panel_width()});
    const Expr column = axes[0] * plan_.block_columns + axes[3] * tile_.panel_width() + axes[7];
    const auto along = [&](const Slide& slide, const Expr& point, const Expr& group,
                           const Expr& weight) {
      Expr sum;
      for (int tap = 0; tap < slide.method.taps(); ++tap) {
        const Expr own = group * slide.method.taps() + tap;
        const Expr element = guarded(own < slide.tap.extent(),
                                     substitute(weight, {{slide.tap, own}}), real(factor_type_, 0));
        const Expr factor = tap_weight(slide.method, point, tap, factor_type_);
        sum = sum.defined() ? mul_add(factor, element, sum) : factor * element;
      }
      return sum;
    };
    const Exprs values = map(iota(0, plan_.pack()), [&](int64_t i) {
      const Expr weight =
          substitute(plan_.contraction.rhs.view,
                     {{column_, column}, {plan_.channel, axes[6] * plan_.pack() + i}});
      return along(y_, axes[1], axes[4], along(x_, axes[2], axes[5], cast(factor_type_, weight)));
    });
    const Expr word = plan_.is_whole ? join_bits(values, info(factor_type_).bits) : values[0];
    return builder_.pack({axes, guarded(column < column_.extent(), word, real(word.type(), 0))});
  }

  /// Binds the images, and each slide's position to the tile's first.
  Substitution locate(const Expr& tile) {
    const Exprs extents = concat(extents_of(plan_.images), {y_.tiles(), x_.tiles()});
    Exprs at = unflatten(first_tile_ + tile, extents);
    for (size_t i = 0; i < at.size(); ++i) at[i] = b_.let_below("at", at[i], extents[i]);
    Substitution result = with({}, plan_.images, at);
    for (const size_t i : {0, 1}) {
      const Slide& slide = plan_.slides[i];
      const Expr& number = at[plan_.images.size() + i];
      result[slide.position] =
          floor_div(number, slide.dilation) * slide.dilation * slide.method.outputs() +
          floor_mod(number, slide.dilation);
    }
    return result;
  }

  /// The last vector overlaps the one before.
  void for_each_vector(const Expr& count, DType type,
                       const std::function<void(const Expr& start, const Expr& lane)>& body) {
    const int width = builder_.target.processor.vector_bytes / byte_size(type);
    b_.loop("v", ceil_div(count, width), [&](const Expr& step) {
      // LLVM would take seconds to find strides for a transform's many addresses.
      const Expr start = b_.let_opaque("start", min(step * width, count - width));
      b_.lanes(width, width, [&](const Expr& lane) { body(start, lane); });
    });
  }

  /// Applies a transform along both slides, in lanes. Points are numbered in row-major order.
  void transform(Transform apply, const Expr& lane, const std::function<Expr(int64_t)>& read,
                 const std::function<void(int64_t, const Expr&)>& write) {
    const int across = x_.method.points();
    const Expr& width = lane.extent();
    const int between =
        b_.add_buffer("between", read(0).type(), plan_.points() * width, Space::Stack);
    int64_t lines = 0;
    for (int x = 0; x < across; ++x) {
      const Exprs values = (y_.method.*apply)(
          map(iota(0, y_.method.points()), [&](int64_t y) { return read((y * across) + x); }));
      lines = std::ssize(values);
      store_all(values, [&](int64_t y, const Expr& value) {
        b_.store(between, ((y * across) + x) * width + lane, value);
      });
    }
    for (int64_t y = 0; y < lines; ++y) {
      const Exprs values = (x_.method.*apply)(map(iota(0, across), [&](int64_t x) {
        return b_.load(between, ((y * across) + x) * width + lane);
      }));
      store_all(values,
                [&](int64_t x, const Expr& value) { write((y * std::ssize(values)) + x, value); });
    }
  }

  /// Computes all before it stores any, so that they share their loads and sums.
  void store_all(const Exprs& values, const std::function<void(int64_t, const Expr&)>& store) {
    const Exprs held = map(values, [&](const Expr& value) { return b_.let("value", value); });
    for (int64_t i = 0; i < std::ssize(held); ++i) store(i, held[i]);
  }

  void transform_inputs(const Expr& tile) {
    const Substitution at = locate(tile);
    const Expr channels = plan_.groups * plan_.channel.extent();
    const Exprs groups{y_.groups, x_.groups};
    b_.loops(make_axes("group", groups), [&](const Exprs& group) {
      const auto windows = map(iota(0, plan_.points()), [&](int64_t point) {
        const Exprs steps{group[0] * y_.method.taps() + point / x_.method.points(),
                          group[1] * x_.method.taps() + point % x_.method.points()};
        return point_at_pixel(b_, plan_, at, steps, padding_);
      });
      const Expr start = tile * input_row_ + flatten(group, groups) * channels;
      for_each_vector(channels, factor_type_, [&](const Expr& first, const Expr& lane) {
        transform(
            &ToomCook::transform_inputs, lane,
            [&](int64_t point) {
              return cast(factor_type_, b_.load(windows[point], first + lane));
            },
            [&](int64_t point, const Expr& value) {
              b_.store(inputs_, point * input_stride_ + start + first + lane, value);
            });
      });
    });
    if (outliers_) outliers_->inspect(tile, at);
  }

  /// Part of an image that a block of tiles covers, in `lines` runs that start `stride` apart. Each
  /// matrix product asks for `requests` of its cache lines.
  struct Region {
    int buffer;
    Expr start;
    Expr lines;
    Expr stride;
    Expr turns;
    Expr requests;
  };

  /// With few channels and a large image, the transforms would wait for memory. So the products
  /// fetch this block's results and the next block's inputs. Each point has `turns` tiles.
  std::vector<Region> regions_to_prefetch(const Expr& turns) {
    const int64_t pixels = plan_.estimated_tiles * y_.method.outputs() * x_.method.outputs();
    const int64_t bytes =
        pixels * std::max(plan_.block_columns, input_row_) * byte_size(plan_.contraction.lhs.type);
    if (plan_.is_whole || blocks_ != 1 || bytes <= 2 * builder_.target.processor.l2_bytes)
      return {};
    std::vector<Region> regions;
    const auto add = [&](const Expr& access, const Substitution& corner, int lines) {
      const Expr& position = access.operand(0);
      const auto along_y = stride_along(position, y_.position);
      const auto along_x = stride_along(position, x_.position).value_or(0).as_integer();
      if (!along_y || along_x.value_or(0) <= 0 || depends_on_any(*along_y, plan_.nest.axes)) return;
      // In a narrow image, a block covers whole lines, which make one run.
      const Expr is_wide = x_.tiles() >= plan_.block_tiles;
      const Expr size = plan_.block_tiles * x_.method.outputs() * *along_x *
                        select(is_wide, lines, y_.method.outputs());
      const Expr start =
          substitute(position, corner) + select(is_wide, 0, lines - y_.method.outputs()) * *along_y;
      const Expr runs = select(is_wide, lines, 1);
      const Expr points = floor_div(plan_.points(), runs);
      regions.push_back(
          {access.source(), b_.let("start", start), b_.let("lines", runs), *along_y * y_.dilation,
           turns, b_.let("requests", ceil_div(size, max(runs * points * turns, 1) * kLine))});
    };
    const Exprs unused{column_, plan_.channel, y_.tap, x_.tap};
    const Substitution here = with(locate(0), unused, Exprs(unused.size(), 0));
    for (const Expr& access : streamed_by_epilogue(plan_.nest, plan_.contraction))
      add(access, here, y_.method.outputs());
    add(plan_.contraction.lhs.load(),
        with(locate(min(tiles_, plan_.tiles() - first_tile_ - 1)), unused, Exprs(unused.size(), 0)),
        y_.method.points());
    return regions;
  }

  void prefetch(const Region& region, const Expr& point, const Expr& turn) {
    const Expr first = (floor_div(point, region.lines) * region.turns + turn) * region.requests;
    const Expr start =
        region.start + floor_mod(point, region.lines) * region.stride + first * kLine;
    b_.loop("request", region.requests,
            [&](const Expr& request) { b_.prefetch(region.buffer, start + request * kLine, 2); });
  }

  void multiply(const Expr& block) {
    const int64_t depth = plan_.steps();
    const int64_t group_size = depth * tile_.columns();
    const Expr count = b_.let("count", tile_.count_for(tiles_));
    // Constant, since the inner loop has no registers to spare for two ladders of tests.
    const Expr weight_share = tile_.share_of(
        tile_.columns(), tile_.count_for(std::min(plan_.estimated_tiles, plan_.block_tiles)));
    const Expr input_share = tile_.share_of(plan_.tile.rows * plan_.pack(), groups_);
    // A shallow panel is used up before the next could arrive.
    constexpr int64_t kLeastLookahead = 2048;
    const int64_t lookahead = round_up(kLeastLookahead, group_size);
    const bool inputs_fit = plan_.points() * input_stride_ * byte_size(factor_type_) <=
                            builder_.target.processor.l2_bytes / 2;
    const Tile::Split split = tile_.split(tiles_);
    const Exprs extents{plan_.points(), groups_, count};
    const std::vector<Region> regions = regions_to_prefetch(groups_ * count);
    b_.loops(make_axes("t", extents), [&](const Exprs& at) {
      const Expr& point = at[0];
      for (const Region& region : regions) prefetch(region, point, at[1] * count + at[2]);
      const Expr start = ((block * plan_.points() + point) * groups_ + at[1]) * group_size;
      const Expr column = block * plan_.block_columns + at[1] * tile_.columns();
      const Expr own_group = plan_.group_of(column);
      tile_.locate(at[2], split, [&](const Expr& first, int height) {
        Steps steps{depth, {}, 1, weights_};
        for (int panel = 0; panel < plan_.tile.panels; ++panel)
          steps.starts.push_back(start + panel * depth * tile_.panel_width());
        for (int row = 0; row < height; ++row) {
          steps.rows.push_back(tile_.row_at(
              inputs_, point * input_stride_ + (first + row) * input_row_ + own_group * depth));
          b_.retype(steps.rows.back(), b_.dtype(weights_));
        }
        steps.upcoming.push_back(
            {weights_, start + lookahead + at[2] * depth * weight_share, weight_share});
        if (!inputs_fit && plan_.groups == 1) {
          steps.upcoming.push_back(
              {inputs_,
               (point + 1) * input_stride_ + (first * plan_.pack() + at[1] * input_share) * depth,
               input_share});
        }
        tile_.clear(height);
        tile_.accumulate(steps);
        tile_.save(height, products_,
                   point * product_stride_ + first * plan_.block_columns + at[1] * tile_.columns(),
                   plan_.block_columns);
      });
    });
  }

  void write_results(const Expr& tile, const Expr& first_column) {
    const int64_t columns = plan_.block_columns;
    const Exprs outputs{y_.method.outputs(), x_.method.outputs()};
    const int results =
        b_.add_buffer("results", sum_type_, product(outputs) * columns, Space::Stack);
    const int gain = gain_of(y_.method, sum_type_) * gain_of(x_.method, sum_type_);
    for_each_vector(columns, sum_type_, [&](const Expr& start, const Expr& lane) {
      transform(
          &ToomCook::transform_products, lane,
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
    const Exprs counts = map(plan_.slides, [&](const Slide& slide) {
      return b_.let("outputs", slide.outputs_from(corner.at(slide.position)));
    });
    const Expr count = floor_mod(column_.extent(), columns) == 0
                           ? columns
                           : b_.let("columns", clamp(column_.extent() - first_column, 0, columns));
    const Nest& nest = plan_.nest;
    b_.loops(make_axes("output", counts), [&](const Exprs& output) {
      Substitution at = corner;
      for (const size_t i : {0, 1}) {
        const Slide& slide = plan_.slides[i];
        at[slide.position] = b_.let_below(
            "position", at[slide.position] + output[i] * slide.dilation, slide.position.extent());
      }
      builder_.write_run(nest, count, [&](const Expr& column) {
        const Expr total = b_.load(results, flatten(output, outputs) * columns + column);
        return with(at, {column_, nest.reduced}, {first_column + column, total});
      });
    });
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  const WinogradPlan& plan_;
  const Slide& y_;
  const Slide& x_;
  const Expr& column_;
  DType factor_type_;
  DType sum_type_;
  Tile tile_;
  /// The blocks of columns, the panels in each, and the groups in which tiles take those.
  Expr blocks_;
  int64_t panels_;
  int64_t groups_;
  /// The inputs of one tile at one point.
  int64_t input_row_;
  /// Between the matrices of two points.
  int64_t input_stride_;
  int64_t product_stride_;
  int weights_;
  int inputs_;
  int products_;
  int padding_;
  std::optional<WinogradOutliers> outliers_;
  // Of the task.
  Expr first_tile_;
  Expr tiles_;
};

}  // namespace

int point_at_pixel(loop::Builder& b, const WinogradPlan& plan, Substitution corner,
                   const Exprs& steps, int padding) {
  const Expr& left = plan.contraction.lhs.view;
  Expr inside = boolean(true);
  for (const size_t i : {0, 1}) {
    const Slide& slide = plan.slides[i];
    Expr& position = corner[slide.position];
    position = position + steps[i] * slide.dilation;
    corner[slide.tap] = 0;
    // The last tile may overhang what any window covers.
    inside =
        inside & (position < slide.position.extent() + (slide.tap.extent() - 1) * slide.dilation);
  }
  corner[plan.channel] = 0;
  inside = inside & substitute(guard_of(left), corner);
  const Expr access = viewed_load(left);
  return b.view(access.source(), substitute(access.operand(0), corner), inside, padding);
}

void schedule_winograd(ScheduleBuilder& builder, const WinogradPlan& plan) {
  WinogradTemplate(builder, plan).run();
}

}  // namespace tenon::cpu
