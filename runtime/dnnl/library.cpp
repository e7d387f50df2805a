#include "runtime/dnnl/library.h"

#include "runtime/libc.h"

namespace tenon::runtime::dnnl {
namespace {

thread_local char failure[400];

template <typename Function>
bool find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(os::find_symbol(library, name));
  return function != nullptr;
}

/// OpenMP's `omp_pause_resource_all`, or null until oneDNN is opened.
int (*pause_openmp)(int kind);

void prepare_for_forks(void* library) {
  decltype(pause_openmp) pause = nullptr;
  if (find(library, "omp_pause_resource_all", pause) &&
      __atomic_exchange_n(&pause_openmp, pause, __ATOMIC_ACQ_REL) == nullptr)
    os::call_before_forks(end_openmp_threads);
}

}  // namespace

void end_openmp_threads() {
  constexpr int kSoftPause = 1;
  if (auto* pause = __atomic_load_n(&pause_openmp, __ATOMIC_ACQUIRE)) pause(kSoftPause);
}

const char* Library::open() {
  void* library = os::open_library("libdnnl.so.3");
#define TENON_FIND(Result, name, ...) &&find(library, "dnnl_" #name, name)
  if (library != nullptr TENON_DNNL_FUNCTIONS(TENON_FIND)) {
    find(library, "omp_get_max_threads", omp_get_max_threads);
    find(library, "omp_set_num_threads", omp_set_num_threads);
    prepare_for_forks(library);
    return nullptr;
  }
  snprintf(failure, sizeof failure,
           "the model needs oneDNN 3, which pip install 'tenon-compiler[dnnl]' brings: %s",
           os::library_error());
  return failure;
}

}  // namespace tenon::runtime::dnnl

extern "C" const char* tenon_dnnl_check() { return tenon::runtime::dnnl::Library().open(); }
