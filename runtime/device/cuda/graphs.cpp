// Replays batches of launches as CUDA graphs. A graph serves every batch that has the same kernels
// in the same order: the nodes whose sizes or addresses differ are set anew before it is launched.
//
// Graphs are built node by node. A capture would be invalidated by any thread of the process that
// waited for the whole device meanwhile.

#include "runtime/device/cuda/api.h"

namespace tenon::runtime::driver {
namespace {

struct Replay {
  /// The launches as the graph now has them.
  Batch batch;
  /// The rest is empty until the batch comes a second time.
  List<Handle> nodes;
  Handle graph;
  Handle executable;
  int64_t last_use;
};

constexpr int kReplays = 256;

Replay replays[kReplays];
int64_t uses;

int64_t length_of(const Kernels& kernels, const int64_t* launch) {
  const Shader& shader = kernels.shaders[launch[0]];
  return 2 + shader.addresses + shader.words;
}

/// Calls `visit` with each launch as CUDA takes it, and with its first word and its length.
template <typename Visit>
void for_each_launch(const Kernels& kernels, const Batch& batch, const Visit& visit) {
  enum Key : uint8_t { End, Arguments, Size };
  for (int64_t first = 0; first < batch.count && !has_failed();) {
    const int64_t* launch = batch.items + first;
    const int64_t length = length_of(kernels, launch);
    const size_t bytes = (length - 2) * sizeof(int64_t);
    const uintptr_t extra[] = {Arguments, reinterpret_cast<uintptr_t>(launch + 2), Size,
                               reinterpret_cast<uintptr_t>(&bytes), End};
    visit(KernelNode{.function = kernels.functions.items[launch[0]],
                     .groups = {static_cast<unsigned>(launch[1]), 1, 1},
                     .threads = {static_cast<unsigned>(kernels.shaders[launch[0]].threads), 1, 1},
                     .extra = extra},
          first, length);
    first += length;
  }
}

bool has_same_kernels(const Kernels& kernels, const Batch& one, const Batch& other) {
  if (one.count != other.count) return false;
  for (int64_t first = 0; first < one.count; first += length_of(kernels, one.items + first)) {
    if (one.items[first] != other.items[first]) return false;
  }
  return true;
}

void build(const Kernels& kernels, const Batch& batch, Replay& replay) {
  if (!check(cuGraphCreate(&replay.graph, 0), "build a graph")) return;
  Handle last = nullptr;
  for_each_launch(kernels, batch, [&](const KernelNode& launch, int64_t, int64_t) {
    Handle node = nullptr;
    const bool is_first = last == nullptr;
    check(cuGraphAddKernelNode_v2(&node, replay.graph, is_first ? nullptr : &last, is_first ? 0 : 1,
                                  &launch),
          "add a kernel to a graph");
    if (!replay.nodes.add(node)) fail("out of memory");
    last = node;
  });
  if (!has_failed())
    check(cuGraphInstantiateWithFlags(&replay.executable, replay.graph, 0), "build a graph");
}

/// Launches of the graph that are still queued keep what they had.
void update(const Kernels& kernels, const Batch& batch, const Replay& replay) {
  const Handle* node = replay.nodes.begin();
  for_each_launch(kernels, batch, [&](const KernelNode& launch, int64_t first, int64_t length) {
    if (memcmp(batch.items + first, replay.batch.items + first, length * sizeof(int64_t)) != 0)
      check(cuGraphExecKernelNodeSetParams_v2(replay.executable, *node, &launch), "update a graph");
    ++node;
  });
}

void forget(Replay& replay) {
  if (replay.executable != nullptr) cuGraphExecDestroy(replay.executable);
  if (replay.graph != nullptr) cuGraphDestroy(replay.graph);
  replay.batch.clear();
  replay.nodes.clear();
  replay = {};
}

void remember(const Batch& batch) {
  Replay* oldest = replays;
  for (Replay& replay : replays) {
    if (replay.last_use < oldest->last_use) oldest = &replay;
  }
  forget(*oldest);
  oldest->last_use = ++uses;
  for (const int64_t word : batch) {
    if (!oldest->batch.add(word)) return forget(*oldest);
  }
}

}  // namespace

void launch_each(const Kernels& kernels, const Batch& batch, Handle stream) {
  for_each_launch(kernels, batch, [&](const KernelNode& launch, int64_t, int64_t) {
    check(cuLaunchKernel(launch.function, launch.groups[0], 1, 1, launch.threads[0], 1, 1, 0,
                         stream, nullptr, launch.extra),
          "launch a kernel");
  });
}

void submit(const Kernels& kernels, const Batch& batch, Handle stream) {
  for (Replay& replay : replays) {
    if (!has_same_kernels(kernels, replay.batch, batch)) continue;
    replay.graph == nullptr ? build(kernels, batch, replay) : update(kernels, batch, replay);
    if (has_failed()) return forget(replay);
    memcpy(replay.batch.items, batch.items, batch.count * sizeof(int64_t));
    replay.last_use = ++uses;
    check(cuGraphLaunch(replay.executable, stream), "launch a graph");
    return;
  }
  launch_each(kernels, batch, stream);
  remember(batch);
}

void forget_graphs() {
  for (Replay& replay : replays) forget(replay);
}

}  // namespace tenon::runtime::driver
