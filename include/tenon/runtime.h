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

/* A task processes the items from begin up to end. Calls that overlap in time have different
   workers. */
typedef void (*TenonTask)(void* closure, int64_t begin, int64_t end, int worker);

/* Threads to run on. Take another context's, or supply your own. */
typedef struct TenonPool {
  /* Calls task on ranges that cover the items from 0 up to count, with workers from 0 up to
     threads, and returns when all are done. */
  void (*run)(struct TenonPool* pool, int threads, TenonTask task, void* closure, int64_t count);
} TenonPool;

/* Zero it, then set size to sizeof(TenonOptions). A zero field has its default. */
typedef struct TenonOptions {
  size_t size;
  /* The default, and the limit, is the number of CPUs that the process may use. */
  int threads;
  /* The pool must outlive the context. By default the context has a pool of its own. */
  TenonPool* pool;
  /* A long run calls this periodically on the caller's thread, and fails unless it returns 0. */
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

/* This has a guard of its own, since the header of an older model may have come first. */
#ifndef TENON_SESSION_DECLARED_
#define TENON_SESSION_DECLARED_
/* The state that a model keeps from one run to the next. It serves one thread at a time. */
typedef struct TenonSession TenonSession; /* NOLINT(modernize-use-using) */
#endif

#ifndef TENON_SEQUENCE_DECLARED_
#define TENON_SEQUENCE_DECLARED_
/* The tokens that a language model has read, as its key/value cache. It serves one thread at a
   time. */
typedef struct TenonSequence TenonSequence; /* NOLINT(modernize-use-using) */
#endif
