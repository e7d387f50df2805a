#pragma once

// The part of oneDNN 3's C API that is used, and that of the OpenMP runtime behind it.

#include <stddef.h>
#include <stdint.h>

namespace tenon::runtime::dnnl {

/// Any of oneDNN's objects.
using Handle = void*;
using Sizes = const int64_t*;

struct Argument {
  int role;
  Handle memory;
};

constexpr int kFloat32 = 3;
constexpr int kAnyLayout = 1;
constexpr int kCpu = 1;
constexpr int kInOrder = 1;
constexpr int kInference = 96;
constexpr int kOwnScratch = 1;
constexpr int kLayoutOfArgument = 255;
/// The length of every array of sizes.
constexpr int kSizesLength = 12;

// The roles of arguments.
constexpr int kSource = 1;
constexpr int kResult = 17;
constexpr int kWeights = 33;
constexpr int kBias = 41;
constexpr int kScratch = 80;
constexpr int post_op_role(int position) { return (32768 * (position + 1)) | 2; }

// Each has the prefix `dnnl_` in the library. One that returns an `int` returns 0 on success.
#define TENON_DNNL_FUNCTIONS(F)                                                                   \
  F(int, engine_create, Handle*, int, size_t)                                                     \
  F(int, engine_destroy, Handle)                                                                  \
  F(int, stream_create, Handle*, Handle, unsigned)                                                \
  F(int, stream_wait, Handle)                                                                     \
  F(int, stream_destroy, Handle)                                                                  \
  F(int, memory_desc_create_with_strides, Handle*, int, Sizes, int, Sizes)                        \
  F(int, memory_desc_create_with_tag, Handle*, int, Sizes, int, int)                              \
  F(int, memory_desc_equal, Handle, Handle)                                                       \
  F(size_t, memory_desc_get_size, Handle)                                                         \
  F(int, memory_desc_destroy, Handle)                                                             \
  F(int, memory_create, Handle*, Handle, Handle, void*)                                           \
  F(int, memory_get_memory_desc, Handle, Handle*)                                                 \
  F(int, memory_get_data_handle, Handle, void**)                                                  \
  F(int, memory_set_data_handle, Handle, void*)                                                   \
  F(int, memory_destroy, Handle)                                                                  \
  F(int, post_ops_create, Handle*)                                                                \
  F(int, post_ops_append_eltwise, Handle, int, float, float)                                      \
  F(int, post_ops_append_binary, Handle, int, Handle)                                             \
  F(int, post_ops_destroy, Handle)                                                                \
  F(int, primitive_attr_create, Handle*)                                                          \
  F(int, primitive_attr_set_post_ops, Handle, Handle)                                             \
  F(int, primitive_attr_set_scratchpad_mode, Handle, int)                                         \
  F(int, primitive_attr_destroy, Handle)                                                          \
  F(int, reorder_primitive_desc_create, Handle*, Handle, Handle, Handle, Handle, Handle)          \
  F(int, convolution_forward_primitive_desc_create, Handle*, Handle, int, int, Handle, Handle,    \
    Handle, Handle, Sizes, Sizes, Sizes, Sizes, Handle)                                           \
  F(int, pooling_forward_primitive_desc_create, Handle*, Handle, int, int, Handle, Handle, Sizes, \
    Sizes, Sizes, Sizes, Sizes, Handle)                                                           \
  F(int, matmul_primitive_desc_create, Handle*, Handle, Handle, Handle, Handle, Handle, Handle)   \
  F(Handle, primitive_desc_query_md, Handle, int, int)                                            \
  F(int, primitive_desc_destroy, Handle)                                                          \
  F(int, primitive_create, Handle*, Handle)                                                       \
  F(int, primitive_execute, Handle, Handle, int, const Argument*)                                 \
  F(int, primitive_destroy, Handle)                                                               \
  F(const char*, status2str, int)

struct Library {
  /// Returns why oneDNN cannot be opened, or null. It is never closed, since its threads outlive
  /// calls.
  const char* open();

#define TENON_DECLARE(Result, name, ...) Result (*name)(__VA_ARGS__);
  TENON_DNNL_FUNCTIONS(TENON_DECLARE)
#undef TENON_DECLARE

  // These are null if oneDNN was built without OpenMP.
  int (*omp_get_max_threads)();
  void (*omp_set_num_threads)(int);
};

/// Ends the calling thread's OpenMP workers, which start again when they are next needed. GNU
/// OpenMP waits for ever for workers that a fork has left behind, so each fork calls this first.
void end_openmp_threads();

}  // namespace tenon::runtime::dnnl
