/* The types that every Tenon artefact shares. A model's own header includes their text. */
#ifndef TENON_RUNTIME_H_
#define TENON_RUNTIME_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this header is C. */

/* A model's working memory and threads. It serves one thread at a time. */
typedef struct TenonContext TenonContext;

/* Does the items from begin up to end. No two calls that overlap in time have the same worker. */
typedef void (*TenonTask)(void* closure, int64_t begin, int64_t end, int worker);

/* Threads to run on. Take another context's, or supply your own. */
typedef struct TenonPool {
  /* Covers the items below count with calls of task, whose workers are below threads, and returns
     when all are done. */
  void (*run)(struct TenonPool* pool, int threads, TenonTask task, void* closure, int64_t count);
} TenonPool;

/* Zero it, then set size to sizeof(TenonOptions). A zero field has its default. */
typedef struct TenonOptions {
  size_t size;
  /* At most, and by default, as many as the CPUs that the process may use. */
  int threads;
  /* It must outlive the context. By default the context has a pool of its own. */
  TenonPool* pool;
  /* A long run asks this now and then, on its own thread, and fails if it returns other than 0. */
  int (*should_stop)(TenonContext* context);
  /* A count of runs that starts at 0, and outlives the context. Contexts that share one draw from
     one sequence of seeded random numbers. By default the context counts its own runs. */
  int64_t* run_count;
} TenonOptions;

/* NOLINTEND(modernize-use-using) */

#ifdef __cplusplus
}
#endif

#endif /* TENON_RUNTIME_H_ */
