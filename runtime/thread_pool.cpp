// Each caller opens a job, and the workers help with all the open jobs. A thread takes a seat in a
// job and starts on that seat's share of the items, which keeps data in its cache from one kernel
// to the next. It then takes from the other shares. The caller never waits for a worker that has
// not joined, so one that is asleep or descheduled cannot stall a run.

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
constexpr int kMostJobs = 64;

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

struct Worker {
  Pool* pool;
  os::Thread thread;
};

/// A seat's number is the `worker` that its tasks are given. The caller has seat 0.
struct alignas(kCacheLine) Seat {
  Atomic<int64_t> next;
  int64_t end;
  Atomic<uint32_t> is_taken;
};

struct alignas(kCacheLine) Job {
  /// `kGateOpen` while workers may join, plus the number that have.
  Atomic<uint32_t> gate;
  Atomic<uint32_t> has_caller;
  int threads;
  TenonTask task;
  void* closure;
  int64_t chunk;
  /// They lie on the caller's stack.
  Seat* seats;
};

struct Pool : TenonPool {
  /// The process in which a thread is starting workers, or 0.
  Atomic<int> starter;
  /// The process that has the workers.
  Atomic<int> process;
  Atomic<int> started;
  int cpus;

  /// The epoch grows with each job, and workers sleep on it.
  alignas(kCacheLine) Atomic<uint32_t> epoch;
  Atomic<uint32_t> sleepers;
  Atomic<uint32_t> stopping;
  /// The callers within `run`, and the threads that they ask for in all.
  Atomic<int> callers;
  Atomic<int> wanted;
  /// How many workers may be busy, so that they and the callers have a CPU each.
  Atomic<int> active;
  /// No job after this many has ever been used.
  Atomic<int> jobs_used;

  Job jobs[kMostJobs];
  Worker workers[kMostThreads];
};

void announce(Pool& pool) {
  pool.epoch.add(1);
  if (pool.sleepers.get() > 0) os::wake_all(&pool.epoch.value);
}

void take_items(const Job& job, int seat) {
  for (int offset = 0; offset < job.threads; ++offset) {
    Seat& share = job.seats[(seat + offset) % job.threads];
    while (share.next.get() < share.end) {
      const int64_t begin = share.next.add(job.chunk);
      if (begin >= share.end) break;
      job.task(job.closure, begin, share.end - begin > job.chunk ? begin + job.chunk : share.end,
               seat);
    }
  }
}

/// A worker prefers the same seat in each job.
void join_job(Job& job, int worker) {
  for (uint32_t gate = job.gate.get(); (gate & kGateOpen) != 0; gate = job.gate.get()) {
    if (!job.gate.replace(gate, gate + 1)) continue;
    for (int offset = 0; offset < job.threads - 1; ++offset) {
      const int seat = 1 + ((worker + offset) % (job.threads - 1));
      if (!job.seats[seat].is_taken.replace(0, 1)) continue;
      take_items(job, seat);
      break;
    }
    job.gate.add(-1U);
    return;
  }
}

void* work(void* argument) {
  auto* self = static_cast<Worker*>(argument);
  Pool& pool = *self->pool;
  const int worker = static_cast<int>(self - pool.workers);
  for (uint32_t seen = pool.epoch.get(); pool.stopping.get() == 0; seen = pool.epoch.get()) {
    const auto is_active = [&] { return worker < pool.active.get(); };
    const int jobs = pool.jobs_used.get();
    for (int i = 0; i < jobs && is_active(); ++i) join_job(pool.jobs[(worker + i) % jobs], worker);
    const int spins = is_active() ? kSpinsBeforeSleep : 0;
    for (int spin = 0; spin < spins && pool.epoch.get() == seen; ++spin) relax();
    while (pool.epoch.get() == seen) {
      pool.sleepers.add(1);
      os::wait_on(&pool.epoch.value, seen);
      pool.sleepers.add(-1U);
    }
  }
  return nullptr;
}

/// Runs `change` while no other thread of this process does. A thread that was doing so at a fork
/// never ends in the child, so the child may go ahead.
template <typename Change>
void exclusively(Pool& pool, int process, const Change& change) {
  for (int holder = pool.starter.get(); holder == process || !pool.starter.replace(holder, process);
       holder = pool.starter.get())
    os::yield_thread();
  change();
  pool.starter.set(0);
}

/// A forked child has the pool but not its threads. A handler from `pthread_atfork` would outlive
/// the library that registered it, so the process id is compared instead.
void forget_threads_after_fork(Pool& pool, int process) {
  if (pool.process.get() == process) return;
  exclusively(pool, process, [&] {
    if (pool.process.get() == process) return;
    pool.cpus = os::usable_cpu_count();
    pool.started.set(0);
    pool.sleepers.set(0);
    pool.callers.set(0);
    pool.wanted.set(0);
    memset(pool.jobs, 0, sizeof pool.jobs);
    pool.process.set(process);
  });
}

void start_workers(Pool& pool, int count) {
  if (pool.started.get() >= count) return;
  exclusively(pool, pool.process.get(), [&] {
    for (int next = pool.started.get(); next < count; pool.started.set(++next)) {
      Worker& worker = pool.workers[next];
      worker.pool = &pool;
      if (!os::start_thread(worker.thread, work, &worker)) return;
    }
  });
}

/// Returns null if all are in use.
Job* claim_job(Pool& pool) {
  for (int i = 0; i < kMostJobs; ++i) {
    if (!pool.jobs[i].has_caller.replace(0, 1)) continue;
    for (int used = pool.jobs_used.get(); used <= i; used = pool.jobs_used.get())
      pool.jobs_used.replace(used, i + 1);
    return &pool.jobs[i];
  }
  return nullptr;
}

int least(int a, int b) { return a < b ? a : b; }

void share_out(Pool& pool, Job& job, int64_t count) {
  const int threads = job.threads;
  job.seats =
      static_cast<Seat*>(__builtin_alloca_with_align(threads * sizeof(Seat), 8 * kCacheLine));
  job.chunk = (count / (threads * kChunksInAShare)) + 1;
  for (int seat = 0; seat < threads; ++seat)
    job.seats[seat] = {{count * seat / threads}, count * (seat + 1) / threads, {0}};
  job.gate.set(kGateOpen);
  announce(pool);
  take_items(job, 0);
  job.gate.add(-kGateOpen);
  for (int spin = 0; spin < kSpinsBeforeSleep && job.gate.get() != 0; ++spin) relax();
  while (job.gate.get() != 0) os::yield_thread();
}

void run(TenonPool* handle, int threads, TenonTask task, void* closure, int64_t count) {
  Pool& pool = *static_cast<Pool*>(handle);
  if (threads <= 1) return task(closure, 0, count, 0);
  threads = least(threads, kMostThreads);
  forget_threads_after_fork(pool, os::process_id());
  const int callers = pool.callers.add(1) + 1;
  const int wanted = pool.wanted.add(threads) + threads;
  const int room = least(threads > pool.cpus ? threads : pool.cpus, kMostThreads);
  const int workers = least(wanted, room) - callers;
  pool.active.set(workers);
  if (Job* job = workers > 0 ? claim_job(pool) : nullptr) {
    start_workers(pool, workers);
    job->threads = threads;
    job->task = task;
    job->closure = closure;
    share_out(pool, *job, count);
    job->has_caller.set(0);
  } else {
    task(closure, 0, count, 0);
  }
  pool.wanted.add(-threads);
  pool.callers.add(-1);
}

}  // namespace

TenonPool* create_thread_pool() {
  auto* pool = allocate_zeroed<Pool>();
  if (pool == nullptr) return nullptr;
  pool->run = run;
  return pool;
}

void destroy_thread_pool(TenonPool* handle) {
  Pool& pool = *static_cast<Pool*>(handle);
  const int started = pool.process.get() == os::process_id() ? pool.started.get() : 0;
  pool.stopping.set(1);
  announce(pool);
  for (int worker = 0; worker < started; ++worker) os::join_thread(pool.workers[worker].thread);
  free(&pool);
}

}  // namespace tenon::runtime
