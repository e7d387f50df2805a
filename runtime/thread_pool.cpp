// Each thread starts on its own share of the items, which keeps data in its cache from one kernel
// to the next, and then takes from the others'. The caller never waits for a worker that has not
// joined, so one that is asleep or descheduled cannot stall a run.

#include "runtime/thread_pool.h"

#include "runtime/libc.h"
#include "runtime/processor.h"

namespace tenon::runtime {
namespace {

/// This many spins take a few hundred microseconds, which is longer than the gaps within a run, and
/// those between runs in a loop.
constexpr int kSpinsBeforeSleep = 8192;
constexpr int64_t kChunksInAShare = 16;
constexpr uint32_t kGateOpen = 1U << 31;

template <typename T>
struct Atomic {
  T get() const { return __atomic_load_n(&value, __ATOMIC_SEQ_CST); }
  void set(T next) { __atomic_store_n(&value, next, __ATOMIC_RELEASE); }
  T add(T amount) { return __atomic_fetch_add(&value, amount, __ATOMIC_SEQ_CST); }
  bool replace(T expected, T next) {
    return __atomic_compare_exchange_n(&value, &expected, next, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
  }

  T value;
};

struct Pool;

struct alignas(kCacheLine) Worker {
  Atomic<int64_t> next;
  int64_t end;
  Pool* pool;
  os::Thread thread;
};

struct Pool : TenonPool {
  /// The process in which a thread is running a job, or 0.
  Atomic<int> holder;
  /// The process that has the workers.
  int process;
  /// Worker 0 is the caller, and has no thread.
  int started;

  /// The epoch grows with each job, and workers sleep on it.
  alignas(kCacheLine) Atomic<uint32_t> epoch;
  Atomic<uint32_t> sleepers;
  Atomic<uint32_t> stopping;
  /// `kGateOpen` while workers may join the job, plus the number that have.
  Atomic<uint32_t> gate;
  Atomic<int> threads;
  TenonTask task;
  void* closure;
  int64_t chunk;

  Worker workers[kMostThreads];
};

void announce(Pool& pool) {
  pool.epoch.add(1);
  if (pool.sleepers.get() > 0) os::wake_all(&pool.epoch.value);
}

void take_items(Pool& pool, int worker) {
  const int threads = pool.threads.get();
  for (int offset = 0; offset < threads; ++offset) {
    Worker& share = pool.workers[(worker + offset) % threads];
    while (share.next.get() < share.end) {
      const int64_t begin = share.next.add(pool.chunk);
      if (begin >= share.end) break;
      pool.task(pool.closure, begin,
                share.end - begin > pool.chunk ? begin + pool.chunk : share.end, worker);
    }
  }
}

void join_job(Pool& pool, int worker) {
  for (uint32_t gate = pool.gate.get(); (gate & kGateOpen) != 0; gate = pool.gate.get()) {
    if (!pool.gate.replace(gate, gate + 1)) continue;
    if (worker < pool.threads.get()) take_items(pool, worker);
    pool.gate.add(-1U);
    return;
  }
}

void* work(void* argument) {
  auto* self = static_cast<Worker*>(argument);
  Pool& pool = *self->pool;
  const int worker = static_cast<int>(self - pool.workers);
  for (uint32_t seen = pool.epoch.get(); pool.stopping.get() == 0; seen = pool.epoch.get()) {
    join_job(pool, worker);
    const int spins = worker < pool.threads.get() ? kSpinsBeforeSleep : 0;
    for (int spin = 0; spin < spins && pool.epoch.get() == seen; ++spin) relax();
    while (pool.epoch.get() == seen) {
      pool.sleepers.add(1);
      os::wait_on(&pool.epoch.value, seen);
      pool.sleepers.add(-1U);
    }
  }
  return nullptr;
}

/// A forked child has the pool but not its threads. A handler from `pthread_atfork` would outlive
/// the library that registered it, so the process id is compared instead.
void forget_workers_after_fork(Pool& pool, int process) {
  if (pool.process == process) return;
  pool.process = process;
  pool.started = 1;
  pool.sleepers.set(0);
  pool.gate.set(0);
}

/// Returns false if another thread is running a job. A job that was running at a fork never ends in
/// the child, so the child may take the pool.
bool acquire(Pool& pool) {
  const int process = os::process_id();
  const int holder = pool.holder.get();
  if (holder == process || !pool.holder.replace(holder, process)) return false;
  forget_workers_after_fork(pool, process);
  return true;
}

void start_workers(Pool& pool, int threads) {
  for (; pool.started < threads; ++pool.started) {
    Worker& worker = pool.workers[pool.started];
    worker.pool = &pool;
    if (!os::start_thread(worker.thread, work, &worker)) return;
  }
}

void run(TenonPool* handle, int threads, TenonTask task, void* closure, int64_t count) {
  Pool& pool = *static_cast<Pool*>(handle);
  if (threads > kMostThreads) threads = kMostThreads;
  if (threads <= 1 || !acquire(pool)) {
    task(closure, 0, count, 0);
    return;
  }
  start_workers(pool, threads);
  pool.task = task;
  pool.closure = closure;
  pool.chunk = (count / (threads * kChunksInAShare)) + 1;
  pool.threads.set(threads);
  for (int worker = 0; worker < threads; ++worker) {
    pool.workers[worker].next.set(count * worker / threads);
    pool.workers[worker].end = count * (worker + 1) / threads;
  }
  pool.gate.set(kGateOpen);
  announce(pool);
  take_items(pool, 0);
  pool.gate.add(-kGateOpen);
  for (int spin = 0; spin < kSpinsBeforeSleep && pool.gate.get() != 0; ++spin) relax();
  while (pool.gate.get() != 0) os::yield_thread();
  pool.holder.set(0);
}

}  // namespace

TenonPool* create_thread_pool() {
  auto* pool = allocate_zeroed<Pool>();
  if (pool == nullptr) return nullptr;
  pool->run = run;
  forget_workers_after_fork(*pool, os::process_id());
  return pool;
}

void destroy_thread_pool(TenonPool* handle) {
  Pool& pool = *static_cast<Pool*>(handle);
  forget_workers_after_fork(pool, os::process_id());
  pool.stopping.set(1);
  announce(pool);
  for (int worker = 1; worker < pool.started; ++worker)
    os::join_thread(pool.workers[worker].thread);
  free(&pool);
}

}  // namespace tenon::runtime
