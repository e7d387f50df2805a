#include "host/storage.h"

#include "support/ranges.h"

namespace tenon::host {
namespace {

void for_each_place(Instructions& instructions, const std::function<void(Place&)>& visit,
                    const std::function<void(Enter&)>& visit_call) {
  const auto visit_one = Overloaded{
      [&](Call& call) {
        std::ranges::for_each(call.arguments, visit);
        if (call.scratch) visit(*call.scratch);
      },
      [&](Check& check) { visit(check.flag); },
      [&](Load& load) { visit(load.source); },
      [&](Reserve& reserve) { visit(reserve.place); },
      [&](Copy& copy) {
        visit(copy.source);
        visit(copy.target);
      },
      [&](Swap& swap) {
        visit(swap.first);
        visit(swap.second);
      },
      [&](Share& share) {
        visit(share.source);
        visit(share.target);
      },
      [&](Pack& pack) {
        std::ranges::for_each(pack.fields.values, visit);
        visit(pack.target);
      },
      [&](Enter& enter) {
        std::ranges::for_each(enter.arguments.values, visit);
        if (!enter.is_tail) visit_call(enter);
      },
      [&](Leave& leave) { std::ranges::for_each(leave.results.values, visit); },
      [&](Receive& receive) {
        std::ranges::for_each(receive.targets.values, visit);
        if (receive.object) visit(*receive.object);
      },
      [&](Branch& branch) {
        for_each_place(branch.then, visit, visit_call);
        for_each_place(branch.otherwise, visit, visit_call);
      },
      [&](Repeat& repeat) {
        if (repeat.flag) visit(*repeat.flag);
        for_each_place(repeat.body, visit, visit_call);
      },
      [](Requirement&) {},
      [](Assign&) {},
  };
  for (Instruction& instruction : instructions) std::visit(visit_one, instruction);
}

}  // namespace

Place Storage::temporary(Place::Space space, const Expr& bytes) {
  lifetimes(space).push_back({bytes, now_, now_});
  return {space, std::ssize(lifetimes(space)) - 1};
}

Place Storage::lasting_buffer() {
  lasting_.push_back({0, now_, now_});
  return {Place::Space::Heap, -std::ssize(lasting_)};
}

Place Storage::use(Place place) {
  if (place.space >= Place::Space::Slot)
    (place.index < 0 ? lasting_[-place.index - 1] : lifetimes(place.space)[place.index]).last =
        now_;
  return place;
}

/// For each call, the buffers whose values were last used since the call before it.
std::vector<Places> Storage::find_dead(const MemoryPlan& buffers) const {
  std::vector<Places> dead(calls_.size());
  std::vector<int> next_use(buffers.slots.size(), now_);
  for (size_t i = buffers_.size(); i-- > 0;) {
    const int buffer = buffers.slot_of[i];
    const auto call = std::ranges::lower_bound(calls_, buffers_[i].last);
    if (call != calls_.end() && *call < next_use[buffer])
      dead[call - calls_.begin()].push_back({Place::Space::Heap, std::ssize(lasting_) + buffer});
    next_use[buffer] = buffers_[i].first;
  }
  return dead;
}

void Storage::finalise(Routine& routine, Memory memory) const {
  const MemoryPlan slots = plan_memory(slots_, memory);
  const MemoryPlan buffers = plan_memory(buffers_, memory);
  const auto finalise_place = [&](Place& place) {
    if (place.space == Place::Space::Slot) place.index = slots.slot_of[place.index];
    if (place.space != Place::Space::Heap) return;
    place.index =
        place.index < 0 ? -place.index - 1 : std::ssize(lasting_) + buffers.slot_of[place.index];
  };
  const std::vector<Places> dead = find_dead(buffers);
  auto next = dead.begin();
  for_each_place(routine.instructions, finalise_place, [&](Enter& enter) { enter.dead = *next++; });
  routine.slots = slots.slots;
  routine.buffer_count = std::ssize(lasting_) + std::ssize(buffers.slots);
  if (memory == Memory::Fixed) routine.lifetimes = concat(concat(slots_, lasting_), buffers_);
}

}  // namespace tenon::host
