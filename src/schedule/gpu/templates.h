#pragma once

#include "schedule/builder.h"

namespace tenon::gpu {

/// Neighbouring threads that share some work.
struct Subgroup {
  Expr lane;
  int size;
  /// A group's last subgroups may have none.
  Expr has_work = boolean(true);
};

class ScheduleBuilder : public ScheduleBuilderBase {
 public:
  ScheduleBuilder(const Kernel& kernel, const Target& target, const Numerics& numerics,
                  Decider& decider);

  /// A power of two near `wanted`, unless the decider says otherwise.
  int decide_threads(int64_t wanted);
  /// Runs `body` in a group of so many threads for each point of `extents`.
  void groups(const Exprs& extents, int count, const std::function<void(const Exprs&)>& body);
  /// Within a group: deals the points of `extents` to its threads, with neighbours side by side.
  void distribute(const Exprs& extents, const std::function<void(const Exprs&)>& body);
  void distribute(const Subgroup& subgroup, const Exprs& extents,
                  const std::function<void(const Exprs&)>& body);
  /// Gives each point of `extents` a thread of its own.
  void spread(const Exprs& extents, const std::function<void(const Exprs&)>& body);

  /// A private total, which starts as the reducer's identity.
  int add_total(const Nest& nest);
  void accumulate_into(int total, const Nest& nest, const Substitution& at);

  Numerics numerics;
  Expr thread;
  int threads = 0;
};

/// The coordinates of a row-major position that is within `extents`.
Exprs locate(loop::Builder& b, const Expr& position, const Exprs& extents);

/// Has a stage use another buffer in place of one, with each position moved by `offset`.
void relocate(Stage& stage, int from, int to, const Expr& offset);

/// Chooses one, and gives its name.
std::string apply_template(ScheduleBuilder& builder);

/// If the decider wants that, has another kernel reduce `nest` in parts, and gives the nest that
/// joins them. It prefers as many as bring `groups` up to enough, if no part is then too short.
std::optional<Nest> split_reduction(ScheduleBuilder& builder, const Nest& nest, int64_t groups,
                                    int64_t shortest);

/// Matrix products and convolutions. Gives the name of the template that it came to.
std::string schedule_contraction(ScheduleBuilder& builder, const Nest& nest,
                                 const Contraction& contraction);
/// A thread for each result: maps, windows, and products with a row or two.
std::string schedule_elements(ScheduleBuilder& builder, const Nest& nest);
/// A subgroup for each row: softmax, layer norm, a matrix times a vector.
void schedule_rows(ScheduleBuilder& builder, const Stage& stage);
/// Within a group: subgroups of so many threads take the rows from `first`, up to `end`.
void emit_rows(ScheduleBuilder& builder, Stage stage, int lanes, const Expr& first,
               const Expr& end);
/// Attention.
void schedule_chain(ScheduleBuilder& builder, const Chain& chain);
void schedule_primitive(ScheduleBuilder& builder);

/// Places the barriers, and refuses a function that races or that asks too much of the GPU.
void synchronize(loop::Function& function, const Device& gpu);

}  // namespace tenon::gpu
