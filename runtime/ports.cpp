// Checks and binds the inputs and outputs of a run.

#include "runtime/context.h"
#include "runtime/tensor.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

const Cuda* cuda_of(const TenonContext* context) {
  return context->heap.device != nullptr ? context->heap.device->cuda() : nullptr;
}

/// Returns null unless the output asks to stay on a device, and can.
const Lender* lender_for(const TenonContext* context, const DLTensor& output) {
  const Device* device = context->heap.device;
  if (is_on_cuda(output) && cuda_of(context) != nullptr) return device->to_caller;
  return is_resident(output) && device != nullptr ? device->to_runtime : nullptr;
}

void say_type(TenonContext* context, int64_t code, int64_t bits) {
  // The names are indexed by `DLDataTypeCode`. From bool on, a name implies the width.
  constexpr const char* kNames[] = {"int",
                                    "uint",
                                    "float",
                                    "handle",
                                    "bfloat",
                                    "complex",
                                    "bool",
                                    "float8_e3m4",
                                    "float8_e4m3",
                                    "float8_e4m3b11fnuz",
                                    "float8_e4m3fn",
                                    "float8_e4m3fnuz",
                                    "float8_e5m2",
                                    "float8_e5m2fnuz",
                                    "float8_e8m0fnu",
                                    "float6_e2m3fn",
                                    "float6_e3m2fn",
                                    "float4_e2m1fn"};
  tenon_say(context, code <= kDLFloat4_e2m1fn ? kNames[code] : "unknown");
  if (code >= kDLBool && bits == 8) return;
  if (code >= kDLBool) tenon_say(context, " of width ");
  tenon_say_number(context, bits);
}

bool check_type(TenonContext* context, const DLTensor& tensor, const char* label, int64_t code,
                int64_t bits, int64_t rank) {
  const Cuda* cuda = is_on_cuda(tensor) ? cuda_of(context) : nullptr;
  if (tensor.dtype.code != code || tensor.dtype.bits != bits || tensor.dtype.lanes != 1) {
    context->fail(BadInput, "%s has type ", label);
    say_type(context, tensor.dtype.code, int64_t{tensor.dtype.bits} * tensor.dtype.lanes);
    tenon_say(context, ", but must be ");
    say_type(context, code, bits);
  } else if (tensor.ndim != rank) {
    context->fail(BadInput, "%s has %d dimensions, but must have %d", label, tensor.ndim,
                  static_cast<int>(rank));
  } else if (cuda != nullptr && tensor.device.device_id != cuda->ordinal()) {
    context->fail(BadInput, "%s is on CUDA device %d, but the model runs on device %d", label,
                  tensor.device.device_id, cuda->ordinal());
  } else if (lender_for(context, tensor) == nullptr && tensor.device.device_type != kDLCPU &&
             tensor.device.device_type != kDLCUDAHost) {
    context->fail(BadInput, "%s is not in the CPU's memory", label);
  } else if ((rank > 0 && tensor.shape == nullptr) || byte_count(tensor.shape, rank, bits) < 0) {
    context->fail(BadInput, "%s has an impossible shape", label);
  } else if ((reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset) % (bits / 8) != 0) {
    context->fail(BadInput, "%s is not aligned for its type", label);
  } else if (cuda != nullptr && !context->follows_caller) {
    cuda->await_caller();
    context->follows_caller = true;
  }
  return context->status == Success;
}

/// Returns false for an invalid tensor, which its own check refuses, and for one that is not
/// row-major, since such an input has been copied. No caller's buffer can overlap a resident one.
bool overlaps(const DLTensor& tensor, const DLTensor& output) {
  if (&tensor == &output || tensor.data == nullptr || tensor.ndim < 0 ||
      (tensor.ndim > 0 && tensor.shape == nullptr) || is_resident(tensor))
    return false;
  const int64_t bytes = byte_count(tensor);
  const int64_t output_bytes = byte_count(output);
  const uintptr_t start = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  const uintptr_t output_start = reinterpret_cast<uintptr_t>(output.data) + output.byte_offset;
  return bytes > 0 && output_bytes > 0 && start < output_start + output_bytes &&
         output_start < start + bytes && is_row_major(tensor);
}

/// Kernels write an output while they still read the other tensors.
bool overlaps_another(const TenonContext* context, const DLTensor* outputs, int64_t position) {
  for (int64_t i = 0; i < context->entry->input_count; ++i) {
    if (overlaps(context->inputs[i], outputs[position])) return true;
  }
  for (int64_t i = 0; i < context->entry->output_count; ++i) {
    if (overlaps(outputs[i], outputs[position])) return true;
  }
  return false;
}

void* use_callers_buffer(TenonContext* context, const DLTensor& output, const char* label,
                         const int64_t* shape) {
  for (int axis = 0; axis < output.ndim; ++axis) {
    if (output.shape[axis] == shape[axis]) continue;
    return context->fail(BadInput, "%s has the wrong shape: axis %d must have size %lld", label,
                         axis, static_cast<long long>(shape[axis]));
  }
  if (!is_row_major(output)) return context->fail(BadInput, "%s is not contiguous", label);
  char* data = static_cast<char*>(output.data) + output.byte_offset;
  if (is_on_cuda(output) && reinterpret_cast<uintptr_t>(data) % 16 != 0)
    return context->fail(BadInput, "%s is not aligned to 16 bytes", label);
  return data;
}

}  // namespace

bool tenon::runtime::check_input(TenonContext* context, const DLTensor& input, const char* label,
                                 int64_t code, int64_t bits, int64_t rank) {
  if (!check_type(context, input, label, code, bits, rank)) return false;
  if (input.data == nullptr && byte_count(input) > 0)
    context->fail(BadInput, "%s has no data", label);
  return context->status == Success;
}

const void* tenon_input(TenonContext* context, const DLTensor* inputs, int64_t position,
                        const char* label, int64_t code, int64_t bits, int64_t rank) {
  const DLTensor& input = inputs[position];
  if (!check_input(context, input, label, code, bits, rank)) return nullptr;
  const int64_t bytes = byte_count(input);
  const auto first = [&] { return static_cast<const char*>(input.data) + input.byte_offset; };
  if (bytes > 0 && (is_row_major(input) || is_on_device(input))) return first();
  auto* copy = static_cast<char*>(context->heap.reserve(context->copies[position], bytes));
  if (copy == nullptr) {
    context->fail_to_allocate(bytes, "a contiguous copy of ");
    return context->fail(OutOfMemory, "%s", label);
  }
  if (bytes > 0) copy_elements(copy, first(), input);
  return copy;
}

int64_t tenon_input_size(const DLTensor* inputs, int64_t position, int64_t axis) {
  return inputs[position].shape[axis];
}

void* tenon_output(TenonContext* context, DLTensor* outputs, int64_t position, const char* label,
                   int64_t code, int64_t bits, int64_t rank, const int64_t* shape) {
  DLTensor& output = outputs[position];
  if (output.data != nullptr) {
    if (!check_type(context, output, label, code, bits, rank)) return nullptr;
    if (overlaps_another(context, outputs, position))
      return context->fail(BadInput, "%s overlaps an input or another output", label);
    return use_callers_buffer(context, output, label, shape);
  }
  const DLDataType type{static_cast<uint8_t>(code), static_cast<uint8_t>(bits), 1};
  if (!allocate_tensor(output, type, rank, shape, lender_for(context, output)))
    return context->fail_to_allocate(byte_count(shape, rank, bits), label);
  *mark_of(output) = kPending;
  return output.data;
}

int tenon_run(TenonContext* context, const DLTensor* inputs, DLTensor* outputs, int64_t entry) {
  if (context == nullptr) return BadSetup;
  const Routine& routine = context->program->routines[entry];
  context->clear_failure();
  context->event_count = 0;
  context->has_fresh_scratch = false;
  if (outputs == nullptr || (inputs == nullptr && routine.input_count > 0)) {
    context->fail(BadSetup, "the inputs or outputs are NULL");
    return BadSetup;
  }
  context->entry = &routine;
  context->inputs = inputs;
  const int status = run_entry(context, entry, inputs, outputs);
  for (int64_t position = 0; position < routine.output_count; ++position) {
    uint64_t* mark = mark_of(outputs[position]);
    if (mark == nullptr || *mark != kPending) continue;
    *mark = kDelivered;
    if (status != Success) tenon_release(&outputs[position]);
  }
  return status;
}
