#include "runtime/dnnl/library.h"

#include "runtime/libc.h"

namespace tenon::runtime::dnnl {
namespace {

thread_local char failure[400];

template <typename Function>
bool find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace

const char* Library::open() {
  void* library = dlopen("libdnnl.so.3", kBindNow);
#define TENON_FIND(Result, name, ...) &&find(library, "dnnl_" #name, name)
  if (library != nullptr TENON_DNNL_FUNCTIONS(TENON_FIND)) {
    find(library, "omp_get_max_threads", omp_get_max_threads);
    find(library, "omp_set_num_threads", omp_set_num_threads);
    return nullptr;
  }
  snprintf(failure, sizeof failure,
           "the model needs oneDNN 3, which pip install 'tenon-compiler[dnnl]' brings: %s",
           dlerror());
  return failure;
}

}  // namespace tenon::runtime::dnnl

extern "C" const char* tenon_dnnl_check() { return tenon::runtime::dnnl::Library().open(); }
