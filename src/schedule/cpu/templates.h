#pragma once

#include "expr/typical.h"
#include "expr/walk.h"
#include "kernel/classify.h"
#include "loop/builder.h"
#include "schedule/schedule.h"

namespace tenon::cpu {

/// What a template writes a schedule with.
class Sketch {
 public:
  Sketch(const Kernel& kernel, const Target& target);

  bool is_constant(int buffer) const;
  /// How many elements of `type` a vector holds. Narrower types count as 32 bits wide, since
  /// kernels mix them with floats.
  int width_for(DType type) const;

  /// Asks for a buffer that holds `formula`.
  int pack(const Formula& formula);
  /// `expr`, with each constant that is strided along the last of `axes` packed in their order.
  Expr pack_strided_constants(const Expr& expr, const Exprs& axes);

  /// Stores a nest's writes for one point: `at` gives its axes and its reduction's result.
  void write(const Nest& nest, const Substitution& at);

  Schedule finish(std::string name) &&;

  const Kernel& kernel;
  const Target& target;
  loop::Builder b;

 private:
  std::vector<Packing> packings_;
};

/// `at`, with `axes` bound to `values` too.
Substitution with(Substitution at, const Exprs& axes, const Exprs& values);

/// Matrix products and convolutions.
void schedule_contraction(Sketch& sketch, const Contraction& contraction);
/// Maps, and reductions that are vectorised across their results: depthwise convolutions, pooling.
void schedule_columns(Sketch& sketch);
/// Reductions along contiguous rows, with the maps over the same rows: softmax, layer norm.
void schedule_rows(Sketch& sketch);
/// Scan, scatter, sort and suppression.
void schedule_primitive(Sketch& sketch);

}  // namespace tenon::cpu
