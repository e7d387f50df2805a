// Calls of the code that back ends have made.

#include "runtime/context.h"

namespace {

void* reserve_workspace(TenonCall* call, int64_t bytes) {
  return call->context->heap.reserve_tensor(call->context->workspace, bytes, 0);
}

}  // namespace

void* tenon_call_region(TenonContext* context, TenonRegion function, const char* name,
                        int64_t number, const int64_t* arguments, int64_t tensors) {
  // A region's work is unknown and cannot be cut short, so each call first asks whether to stop.
  if (!context->may_go_on()) return nullptr;
  TenonCall& call = context->calls[number];
  call.tensors = reinterpret_cast<void* const*>(arguments);
  call.sizes = arguments + tensors;
  call.threads = context->threads;
  call.workspace = reserve_workspace;
  call.context = context;
  const tenon::runtime::Device* device = context->heap.device;
  const char* failure = device != nullptr ? device->cuda()->call(function, &call) : function(&call);
  if (failure == nullptr) return context;
  context->fail(tenon::runtime::RegionFailed, name);
  context->fail(tenon::runtime::RegionFailed, " failed: ");
  return context->fail(tenon::runtime::RegionFailed, failure);
}
