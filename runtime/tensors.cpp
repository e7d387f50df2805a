// The tensors that cross the C API.

#include "runtime/context.h"
#include "runtime/libc.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

/// The compiler's bound on any one dimension.
constexpr int64_t kLargestSize = int64_t{1} << 48;

// An output that the runtime allocates is one block: shape, this mark, strides, and then the data,
// or the device that has lent it. Its mark is flipped when the run succeeds, so that a failed run
// frees only what it made itself.
constexpr uint64_t kPending = 0x54656e6f6e4f7574;
constexpr uint64_t kDelivered = ~kPending;

size_t header_bytes(int64_t rank) {
  return ((2 * rank * sizeof(int64_t)) + sizeof kPending + kCacheLine - 1) / kCacheLine *
         kCacheLine;
}

void* after_header(int64_t* shape, int64_t rank) {
  return reinterpret_cast<char*>(shape) + header_bytes(rank);
}

bool is_on_cuda(const DLTensor& tensor) { return tensor.device.device_type == kDLCUDA; }

const Cuda* cuda_of(const TenonContext* context) {
  return context->heap.device != nullptr ? context->heap.device->cuda() : nullptr;
}

/// Null unless the tensor has the layout of one that the runtime allocated.
uint64_t* mark_of(const DLTensor& tensor) {
  if (tensor.data == nullptr || tensor.shape == nullptr ||
      tensor.strides != tensor.shape + tensor.ndim + 1)
    return nullptr;
  if (!is_on_cuda(tensor) && tensor.data != after_header(tensor.shape, tensor.ndim)) return nullptr;
  return reinterpret_cast<uint64_t*>(tensor.shape + tensor.ndim);
}

/// Negative if a size is, or if the product is too large.
int64_t byte_count(const int64_t* shape, int64_t rank, int64_t bits) {
  int64_t bytes = bits / 8;
  bool is_empty = false;
  bool overflows = false;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0 || shape[axis] > kLargestSize) return -1;
    is_empty |= shape[axis] == 0;
    overflows |= __builtin_mul_overflow(bytes, shape[axis], &bytes) || bytes > kLargestSize;
  }
  if (is_empty) return 0;
  return overflows ? -1 : bytes;
}

bool is_row_major(const DLTensor& tensor) {
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

char* copy_strided(char* target, const char* source, const DLTensor& tensor, int axis) {
  const int64_t size = tensor.dtype.bits / 8;
  const bool is_row = axis + 1 == tensor.ndim && tensor.strides[axis] == 1;
  if (axis == tensor.ndim || is_row) {
    const int64_t bytes = is_row ? size * tensor.shape[axis] : size;
    return static_cast<char*>(memcpy(target, source, bytes)) + bytes;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    target = copy_strided(target, source + (i * tensor.strides[axis] * size), tensor, axis + 1);
  }
  return target;
}

/// Where the host can read the elements of a tensor that is not empty, with its own strides.
const char* readable(TenonContext* context, const DLTensor& tensor) {
  const char* first = static_cast<const char*>(tensor.data) + tensor.byte_offset;
  if (!is_on_cuda(tensor)) return first;
  const int64_t size = tensor.dtype.bits / 8;
  int64_t before = 0;
  int64_t after = size;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * size;
    reach < 0 ? before -= reach : after += reach;
  }
  const void* copy = context->heap.device->fetch(context, first - before, before + after);
  return copy != nullptr ? static_cast<const char*>(copy) + before : nullptr;
}

decltype(nullptr) refuse(TenonContext* context, const char* label, const char* fault) {
  tenon_say(context, label);
  return context->fail(BadInput, fault);
}

void say_type(TenonContext* context, int64_t code, int64_t bits) {
  // By `DLDataTypeCode`. From bool on, the name says the width.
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
    refuse(context, label, " has type ");
    say_type(context, tensor.dtype.code, int64_t{tensor.dtype.bits} * tensor.dtype.lanes);
    tenon_say(context, ", but must be ");
    say_type(context, code, bits);
  } else if (tensor.ndim != rank) {
    refuse(context, label, " has ");
    tenon_say_number(context, tensor.ndim);
    tenon_say(context, " dimensions, but must have ");
    tenon_say_number(context, rank);
  } else if (cuda != nullptr && tensor.device.device_id != cuda->ordinal()) {
    refuse(context, label, " is on CUDA device ");
    tenon_say_number(context, tensor.device.device_id);
    tenon_say(context, ", but the model runs on device ");
    tenon_say_number(context, cuda->ordinal());
  } else if (cuda == nullptr && tensor.device.device_type != kDLCPU &&
             tensor.device.device_type != kDLCUDAHost) {
    refuse(context, label, " is not in the CPU's memory");
  } else if ((rank > 0 && tensor.shape == nullptr) || byte_count(tensor.shape, rank, bits) < 0) {
    refuse(context, label, " has an impossible shape");
  } else if ((reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset) % (bits / 8) != 0) {
    refuse(context, label, " is not aligned for its type");
  } else if (cuda != nullptr) {
    cuda->await_caller();
  }
  return context->status == Success;
}

/// False for an impossible tensor, which is refused in its turn, and for one that is not row-major,
/// since such an input has been copied.
bool overlaps(const DLTensor& tensor, const DLTensor& output) {
  if (&tensor == &output || tensor.data == nullptr || tensor.ndim < 0 ||
      (tensor.ndim > 0 && tensor.shape == nullptr))
    return false;
  const int64_t bytes = byte_count(tensor.shape, tensor.ndim, tensor.dtype.bits);
  const int64_t output_bytes = byte_count(output.shape, output.ndim, output.dtype.bits);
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
    refuse(context, label, " has the wrong shape: axis ");
    tenon_say_number(context, axis);
    tenon_say(context, " must have size ");
    tenon_say_number(context, shape[axis]);
    return nullptr;
  }
  if (!is_row_major(output)) return refuse(context, label, " is not contiguous");
  char* data = static_cast<char*>(output.data) + output.byte_offset;
  if (is_on_cuda(output) && reinterpret_cast<uintptr_t>(data) % 16 != 0)
    return refuse(context, label, " is not aligned to 16 bytes");
  return data;
}

/// Gives its data, and the block that starts with room for its shape.
void* allocate_output(const Device* lender, int64_t rank, int64_t bytes, int64_t*& block) {
  const size_t own = lender != nullptr ? sizeof(void*) : bytes;
  block = static_cast<int64_t*>(bytes < 0 ? nullptr : allocate(header_bytes(rank) + own));
  if (block == nullptr) return nullptr;
  if (lender == nullptr) return after_header(block, rank);
  *static_cast<const Device**>(after_header(block, rank)) = lender;
  void* data = lender->lend(bytes);
  if (data == nullptr) free(block);
  return data;
}

}  // namespace

const void* tenon_input(TenonContext* context, const DLTensor* inputs, int64_t position,
                        const char* label, int64_t code, int64_t bits, int64_t rank) {
  const DLTensor& input = inputs[position];
  if (!check_type(context, input, label, code, bits, rank)) return nullptr;
  const int64_t bytes = byte_count(input.shape, rank, bits);
  if (bytes > 0 && input.data == nullptr) return refuse(context, label, " has no data");
  if (bytes > 0 && is_row_major(input))
    return static_cast<const char*>(input.data) + input.byte_offset;
  auto* copy = static_cast<char*>(context->heap.reserve(context->copies[position], bytes));
  if (copy == nullptr) {
    context->fail_to_allocate(bytes, "a contiguous copy of ");
    return context->fail(OutOfMemory, label);
  }
  if (bytes == 0) return copy;
  const char* source = readable(context, input);
  if (source == nullptr) return nullptr;
  copy_strided(copy, source, input, 0);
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
      return refuse(context, label, " overlaps an input or another output");
    return use_callers_buffer(context, output, label, shape);
  }
  const int64_t bytes = byte_count(shape, rank, bits);
  const Cuda* cuda = is_on_cuda(output) ? cuda_of(context) : nullptr;
  int64_t* block = nullptr;
  void* data =
      allocate_output(cuda != nullptr ? context->heap.device : nullptr, rank, bytes, block);
  if (data == nullptr) return context->fail_to_allocate(bytes, label);
  output = {.data = data,
            .device = cuda != nullptr ? DLDevice{kDLCUDA, cuda->ordinal()} : DLDevice{kDLCPU, 0},
            .ndim = static_cast<int32_t>(rank),
            .dtype = {static_cast<uint8_t>(code), static_cast<uint8_t>(bits), 1},
            .shape = block,
            .strides = block + rank + 1,
            .byte_offset = 0};
  int64_t stride = 1;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    output.shape[axis] = shape[axis];
    output.strides[axis] = stride;
    if (bytes > 0) stride *= shape[axis];
  }
  *mark_of(output) = kPending;
  return output.data;
}

void tenon_release(DLTensor* output) {
  uint64_t* mark = output != nullptr ? mark_of(*output) : nullptr;
  if (mark == nullptr || *mark != kDelivered) return;
  if (is_on_cuda(*output)) {
    const Device* lender = *static_cast<const Device**>(after_header(output->shape, output->ndim));
    lender->take_back(output->data, byte_count(output->shape, output->ndim, output->dtype.bits));
  }
  free(output->shape);
  memset(output, 0, sizeof *output);
}

int tenon_run(TenonContext* context, const DLTensor* inputs, DLTensor* outputs, int64_t entry) {
  if (context == nullptr) return BadSetup;
  const Routine& routine = context->program->routines[entry];
  context->status = Success;
  context->message[0] = '\0';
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
