/* How an artefact calls the code that a back end has made for a region. */
#ifndef TENON_OFFLOAD_H_
#define TENON_OFFLOAD_H_

#include <stdint.h>

/* NOLINTBEGIN(modernize-use-using): this header is C. */

/* The arguments of a call. Each context has one TenonCall for each region. */
typedef struct TenonCall {
  /* The region's inputs and then its outputs. All are row-major, and no output overlaps another
     tensor. */
  void* const* tensors;
  /* The values of the region's symbolic sizes. */
  const int64_t* sizes;
  /* How many threads the context may use. */
  int threads;
  /* The back end's own state, NULL at first and kept between calls. If release is set, it is given
     the state when the context is destroyed. */
  void* state;
  void (*release)(void* state);
  /* Returns scratch memory on the tensors' device, aligned to 64 bytes, or NULL. All regions share
     it, so it lasts until the region's work is done, or until it is asked for again. */
  void* (*workspace)(struct TenonCall* call, int64_t bytes);
  /* For CUDA, the stream to put the work on. Its context is current. */
  void* stream;
  struct TenonContext* context;
} TenonCall;

/* A region's function. It returns NULL on success, and otherwise an error message. */
typedef const char* (*TenonRegion)(TenonCall* call);

/* NOLINTEND(modernize-use-using) */

#endif /* TENON_OFFLOAD_H_ */
