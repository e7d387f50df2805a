#include "host/storage.h"

#include "support/ranges.h"

namespace tenon::host {
namespace {

void for_each_place(Instructions& instructions, const std::function<void(Place&)>& visit) {
  const auto visit_one = Overloaded{
      [&](Call& call) { std::ranges::for_each(call.arguments, visit); },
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
      [&](Branch& branch) {
        for_each_place(branch.then, visit);
        for_each_place(branch.otherwise, visit);
      },
      [&](Repeat& repeat) {
        if (repeat.flag) visit(*repeat.flag);
        for_each_place(repeat.body, visit);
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

Place Storage::lasting_block() { return {Place::Space::Block, -++lasting_blocks_}; }

Place Storage::use(Place place) {
  if (place.space >= Place::Space::Slot && place.index >= 0)
    lifetimes(place.space)[place.index].last = now_;
  return place;
}

void Storage::settle(Program& program) const {
  const MemoryPlan slots = plan_memory(slots_);
  const MemoryPlan blocks = plan_memory(blocks_);
  for_each_place(program.instructions, [&](Place& place) {
    if (place.space == Place::Space::Slot) place.index = slots.slot_of[place.index];
    if (place.space != Place::Space::Block) return;
    place.index =
        place.index < 0 ? -place.index - 1 : lasting_blocks_ + blocks.slot_of[place.index];
  });
  program.slots = slots.slots;
  program.block_count = lasting_blocks_ + std::ssize(blocks.slots);
}

}  // namespace tenon::host
