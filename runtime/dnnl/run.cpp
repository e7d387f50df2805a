// Runs a region, with a program for each of the sets of sizes that it has met lately.

#include "runtime/dnnl/program.h"
#include "runtime/libc.h"

namespace tenon::runtime::dnnl {
namespace {

constexpr int kMostPrograms = 16;

struct State {
  Shared shared;
  /// The most recently used program comes first.
  Program programs[kMostPrograms];
  int program_count;
};

void release(void* held) {
  auto& [shared, programs, program_count] = *static_cast<State*>(held);
  for (int i = 0; i < program_count; ++i) programs[i].clear(shared.api);
  while (Packed* first = shared.packed) {
    shared.packed = first->next;
    shared.api.memory_destroy(first->memory);
    free(first);
  }
  if (shared.stream != nullptr) shared.api.stream_destroy(shared.stream);
  if (shared.engine != nullptr) shared.api.engine_destroy(shared.engine);
  free(held);
  end_openmp_threads();
}

const char* start(TenonCall& call) {
  auto* state = allocate_zeroed<State>();
  if (state == nullptr) return "out of memory";
  Shared& shared = state->shared;
  const char* failure = shared.api.open();
  if (failure == nullptr &&
      (shared.api.engine_create(&shared.engine, kCpu, 0) != 0 ||
       shared.api.stream_create(&shared.stream, shared.engine, kInOrder) != 0))
    failure = "oneDNN has no engine for the CPU";
  if (failure != nullptr) {
    release(state);
    return failure;
  }
  call.state = state;
  call.release = release;
  return nullptr;
}

bool fits(const Program& program, const Plan& plan, const TenonCall& call) {
  for (int64_t i = 0; i < plan.size_count; ++i) {
    if (program.sizes[i] != call.sizes[i]) return false;
  }
  return true;
}

int run(State& state, TenonCall& call) {
  const Plan& plan = *static_cast<const Plan*>(call.tensors[0]);
  int position = 0;
  while (position < state.program_count && !fits(state.programs[position], plan, call)) ++position;
  if (position == state.program_count) {
    Program fresh{};
    if (const int status = fresh.prepare(state.shared, plan, call)) {
      fresh.clear(state.shared.api);
      return status;
    }
    if (position == kMostPrograms) state.programs[--position].clear(state.shared.api);
    state.programs[position] = fresh;
    state.program_count = position + 1;
  }
  const Program chosen = state.programs[position];
  for (; position > 0; --position) state.programs[position] = state.programs[position - 1];
  state.programs[0] = chosen;
  return chosen.run(state.shared, call);
}

}  // namespace

int Program::run(Shared& shared, TenonCall& call) const {
  auto* workspace =
      static_cast<char*>(call.workspace(&call, static_cast<int64_t>(workspace_bytes)));
  if (workspace == nullptr) return kNoMemory;
  int status = 0;
  for (int64_t i = 0; i < binding_count && status == 0; ++i) {
    const auto& [memory, argument, slot] = bindings[i];
    status = shared.api.memory_set_data_handle(
        memory, argument != kNone ? call.tensors[argument] : workspace + slots[slot].offset);
  }
  for (int64_t i = 0; i < execution_count && status == 0; ++i) {
    const auto& [primitive, count, arguments] = executions[i];
    status = shared.api.primitive_execute(primitive, shared.stream, count, arguments);
  }
  return status != 0 ? status : shared.api.stream_wait(shared.stream);
}

void Program::clear(const Library& api) {
  for (int64_t i = 0; i < execution_count; ++i) api.primitive_destroy(executions[i].primitive);
  for (int64_t i = 0; i < binding_count; ++i) api.memory_destroy(bindings[i].memory);
  free(sizes);
  free(executions);
  free(bindings);
  free(slots);
  *this = {};
}

}  // namespace tenon::runtime::dnnl

extern "C" const char* tenon_run_dnnl(TenonCall* call) {
  namespace dnnl = tenon::runtime::dnnl;
  if (const char* failure = call->state == nullptr ? dnnl::start(*call) : nullptr) return failure;
  auto& state = *static_cast<dnnl::State*>(call->state);
  const dnnl::Library& api = state.shared.api;
  // The caller's thread may have uses of its own for OpenMP.
  const int threads = api.omp_get_max_threads != nullptr ? api.omp_get_max_threads() : 0;
  if (threads > 0) api.omp_set_num_threads(call->threads);
  const int status = dnnl::run(state, *call);
  if (threads > 0) api.omp_set_num_threads(threads);
  if (status == dnnl::kEmptyInput) return "oneDNN pools no empty tensor";
  return status != 0 ? api.status2str(status) : nullptr;
}
