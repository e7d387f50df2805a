#include "driver/call_graph.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "expr/arithmetic.h"
#include "expr/estimate.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

using host::Place;
using Json = nlohmann::ordered_json;

Json count_tasks(const host::Call& call, const loop::Function& function) {
  Json counts = Json::object();
  const Expr tasks = function.task.defined() ? call.at_call(function.task.extent()) : 1;
  for (const int threads : {1, 2, 4, 8, 16, 32, 64})
    counts[std::to_string(threads)] = estimate_size(substitute(tasks, {{thread_count(), threads}}));
  return counts;
}

class CallGraphBuilder {
 public:
  explicit CallGraphBuilder(const host::Program& program) : program_(program) {}

  Json run() {
    Json outputs = Json::array();
    for (const host::Routine& routine : program_.routines) {
      sources_.clear();
      for (int64_t i = 0; i < std::ssize(routine.inputs); ++i)
        sources_of({Place::Space::Input, i}).inputs = {routine.inputs[i].name};
      follow(routine.instructions, routine.outputs.empty() ? 1 : 0);
      for (int64_t i = 0; i < std::ssize(routine.outputs); ++i) {
        outputs.push_back(tensor({Place::Space::Output, i}, routine.outputs[i].type));
        outputs.back()["name"] = routine.outputs[i].name;
      }
    }
    return {{"calls", calls_}, {"outputs", outputs}};
  }

 private:
  struct Sources {
    void include(const Sources& other) {
      calls.insert(other.calls.begin(), other.calls.end());
      inputs.insert(other.inputs.begin(), other.inputs.end());
    }

    std::set<int64_t> calls;
    std::set<std::string> inputs;
    bool was_read = false;
  };

  Sources& sources_of(const Place& place) { return sources_[{place.space, place.index}]; }

  Sources sources_of(const host::Payload& payload) {
    Sources all;
    for (const Place& place : payload.values) all.include(sources_of(place));
    return all;
  }

  Json tensor(const Place& place, const TensorType& type) {
    Sources& sources = sources_of(place);
    sources.was_read = true;
    return {{"type", to_string(type)}, {"calls", sources.calls}, {"inputs", sources.inputs}};
  }

  void follow(const host::Instructions& instructions, int depth) {
    // A call's results count as coming from its arguments.
    Sources passed;
    const auto visit = Overloaded{
        [&](const host::Call& call) { add(call, depth); },
        [&](const host::Copy& copy) { sources_of(copy.target).include(sources_of(copy.source)); },
        [&](const host::Swap& swap) { sources_of(swap.first).include(sources_of(swap.second)); },
        [&](const host::Share& share) { sources_of(share.target) = sources_of(share.source); },
        [&](const host::Pack& pack) { sources_of(pack.target) = sources_of(pack.fields); },
        [&](const host::Enter& enter) { passed = sources_of(enter.arguments); },
        [&](const host::Receive& receive) {
          const Sources from = receive.object ? sources_of(*receive.object) : passed;
          for (const Place& place : receive.targets.values) sources_of(place) = from;
        },
        [&](const host::Repeat& repeat) { follow(repeat.body, depth + 1); },
        [&](const host::Branch& branch) {
          follow(branch.then, depth + 1);
          const auto first = sources_;
          follow(branch.otherwise, depth + 1);
          for (const auto& [place, sources] : first) {
            if (place.first == Place::Space::Heap) sources_[place].include(sources);
          }
        },
        [](const auto&) {},
    };
    for (const host::Instruction& instruction : instructions) std::visit(visit, instruction);
  }

  void add(const host::Call& call, int depth) {
    const loop::Function& function = program_.functions[call.function];
    Json reads = Json::array();
    int64_t weight_bytes = 0;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Place& place = call.arguments[i];
      const TensorType& type = call.types[i];
      if (place.space == Place::Space::Weight) {
        weight_bytes += product(type.shape).bounds().low * byte_size(type.dtype);
      } else if (function.buffers[function.arguments[i]].space == loop::Buffer::Space::Writable) {
        // Several calls write the pieces of a concatenation, or a product's result for some sizes.
        Sources& sources = sources_of(place);
        if (sources.was_read) sources = {};
        sources.calls.insert(call.number);
      } else {
        reads.push_back(tensor(place, type));
      }
    }
    calls_.push_back({{"kernel", function.name},
                      {"nodes", map(call.origins, [](const Origin& one) { return one.label(); })},
                      {"task", call.tuning_task},
                      {"depth", depth},
                      {"tasks", count_tasks(call, function)},
                      {"weight_bytes", weight_bytes},
                      {"reads", reads}});
  }

  const host::Program& program_;
  std::map<std::pair<Place::Space, int64_t>, Sources> sources_;
  Json calls_ = Json::array();
};

}  // namespace

std::string call_graph_of(const host::Program& program) {
  return CallGraphBuilder(program).run().dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace tenon::driver
