// Calls of the code that back ends have made.

#include "runtime/context.h"

void* tenon_call_region(TenonContext* context, TenonRegion function, const char* name,
                        int64_t number, const int64_t* arguments, int64_t tensors) {
  TenonCall& call = context->calls[number];
  call.tensors = reinterpret_cast<void* const*>(arguments);
  call.sizes = arguments + tensors;
  call.threads = context->threads;
  const char* failure = function(&call);
  if (failure == nullptr) return context;
  context->fail(tenon::runtime::RegionFailed, name);
  context->fail(tenon::runtime::RegionFailed, " failed: ");
  return context->fail(tenon::runtime::RegionFailed, failure);
}
