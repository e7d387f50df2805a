// Makes a plan's primitives. Each chooses its layouts, and a reorder goes in wherever a tensor is
// held in another, so blocked layouts pass from step to step.

#include "runtime/dnnl/program.h"
#include "runtime/libc.h"

namespace tenon::runtime::dnnl {
namespace {

struct Numbers {
  int64_t values[kSizesLength] = {};
};

/// Where a step has left a tensor: as `memory`, or else row-major in its argument or in `slot`.
struct Held {
  Handle memory;
  int64_t slot;
};

class Preparer {
 public:
  Preparer(Program& program, Shared& shared, const Plan& plan, const TenonCall& call, Held* held)
      : program_(program),
        shared_(shared),
        api_(shared.api),
        plan_(plan),
        call_(call),
        held_(held) {}

  int run() {
    for (; now_ < plan_.step_count && status_ == 0; ++now_) {
      add(plan_.steps()[now_]);
      while (owned_count_ > 0) {
        const Owned& last = owned_[--owned_count_];
        last.destroy(last.handle);
      }
    }
    for (int64_t i = 0; i < program_.slot_count; ++i) {
      program_.slots[i].offset = program_.workspace_bytes;
      program_.workspace_bytes += (program_.slots[i].bytes / kCacheLine + 1) * kCacheLine;
    }
    return status_;
  }

 private:
  void add(const Step& step) {
    if (is_empty(step.result)) return;
    // oneDNN would write nothing for a sum of no terms, so that becomes one of a single zero.
    const bool has_no_terms = is_empty(step.source) || is_empty(step.weights);
    if (has_no_terms && step.weights.tensor == kNone) status_ = kEmptyInput;
    Handle description = describe(step);
    if (status_ != 0) return;

    Execution execution{};
    const auto pass = [&](int role, const Operand& operand) {
      if (operand.tensor != kNone)
        execution.arguments[execution.count++] = {role,
                                                  fetch(operand, layout_of(description, role))};
    };
    pass(kSource, step.source);
    pass(kWeights, step.weights);
    pass(kBias, step.bias);
    for (int i = 0; i < step.post_op_count; ++i) pass(post_op_role(i), step.post_ops[i].operand);

    const Tensor& tensor = plan_.tensors()[step.result.tensor];
    Handle layout = layout_of(description, kResult);
    Handle row_major = plain(step.result);
    if (status_ != 0) return;
    const bool needs_row_major = tensor.argument != kNone || tensor.is_reshaped != 0;
    const bool is_direct = needs_row_major && api_.memory_desc_equal(layout, row_major) != 0;
    Held& held = held_[step.result.tensor];
    const auto home = [&] {
      if (tensor.argument != kNone) return bind(row_major, tensor.argument);
      held.slot = reserve(row_major, tensor.last_use);
      return bind(row_major, kNone, held.slot);
    };
    Handle result = is_direct ? home() : temporary(layout, tensor.last_use);
    if (tensor.is_reshaped == 0) held.memory = result;
    execution.arguments[execution.count++] = {kResult, result};
    append(execution, description);
    if (needs_row_major && !is_direct) reorder(result, home());
  }

  Handle describe(const Step& step) {
    Handle post_ops = own(api_.post_ops_destroy, api_.post_ops_create);
    for (int i = 0; i < step.post_op_count; ++i) {
      const auto& [algorithm, operand, alpha, beta] = step.post_ops[i];
      if (operand.tensor == kNone) {
        attempt(api_.post_ops_append_eltwise, post_ops, static_cast<int>(algorithm), alpha, beta);
      } else {
        // An operand as large as the result is read fastest in the result's layout.
        attempt(api_.post_ops_append_binary, post_ops, static_cast<int>(algorithm),
                count(operand) == count(step.result) ? any(operand) : plain(operand));
      }
    }
    Handle settings = new_settings();
    attempt(api_.primitive_attr_set_post_ops, settings, post_ops);

    const int algorithm = static_cast<int>(step.algorithm);
    const Numbers strides = known(step.strides, kMostWindowRank);
    const Numbers gaps = known(step.gaps, kMostWindowRank);
    Numbers before = known(step.before, kMostWindowRank);
    Numbers after = known(step.after, kMostWindowRank);
    // The zero that stands for an empty axis takes the place of some padding.
    const Numbers source_shape = known(step.source.shape, step.source.rank);
    for (int64_t i = 0; i < kMostWindowRank && i + 2 < step.source.rank; ++i) {
      if (source_shape.values[i + 2] == 0) --(after.values[i] > 0 ? after : before).values[i];
    }
    if (step.algorithm == Algorithm::MatMul) {
      const bool packs = plan_.tensors()[step.weights.tensor].is_constant != 0;
      return own(api_.primitive_desc_destroy, api_.matmul_primitive_desc_create, shared_.engine,
                 plain(step.source), packs ? any(step.weights) : plain(step.weights),
                 plain(step.bias), plain(step.result), settings);
    }
    if (step.algorithm == Algorithm::Direct) {
      return own(api_.primitive_desc_destroy, api_.convolution_forward_primitive_desc_create,
                 shared_.engine, kInference, algorithm, any(step.source), any(step.weights),
                 plain(step.bias), any(step.result), strides.values, gaps.values, before.values,
                 after.values, settings);
    }
    Handle source = held_[step.source.tensor].memory;
    return own(api_.primitive_desc_destroy, api_.pooling_forward_primitive_desc_create,
               shared_.engine, kInference, algorithm,
               source != nullptr ? layout_of(source) : plain(step.source), any(step.result),
               strides.values, known(step.window, kMostWindowRank).values, gaps.values,
               before.values, after.values, settings);
  }

  /// Returns the operand's memory in the wanted layout.
  Handle fetch(const Operand& operand, Handle wanted) {
    if (status_ != 0) return nullptr;
    if (is_empty(operand)) return zeros(wanted);
    const Tensor& tensor = plan_.tensors()[operand.tensor];
    auto [memory, slot] = held_[operand.tensor];
    if (memory == nullptr) memory = bind(plain(operand), tensor.argument, slot);
    if (status_ != 0 || api_.memory_desc_equal(layout_of(memory), wanted) != 0) return memory;
    if (tensor.is_constant != 0) return packed(operand.tensor, memory, wanted);
    Handle copy = temporary(wanted, now_);
    reorder(memory, copy);
    return copy;
  }

  /// Reorders a constant now, unless an earlier program has.
  Handle packed(int64_t tensor, Handle source, Handle wanted) {
    if (Handle memory = find_packed(tensor, wanted)) return memory;
    Handle memory = allocated(wanted);
    attempt(api_.memory_set_data_handle, source, call_.tensors[plan_.tensors()[tensor].argument]);
    Handle primitive = own(api_.primitive_destroy, api_.primitive_create,
                           describe_reorder(source, memory, nullptr));
    const Argument arguments[] = {{kSource, source}, {kResult, memory}};
    attempt(api_.primitive_execute, primitive, shared_.stream, 2, arguments);
    attempt(api_.stream_wait, shared_.stream);
    return keep(tensor, memory);
  }

  Handle zeros(Handle layout) {
    if (Handle memory = find_packed(kNone, layout)) return memory;
    Handle memory = allocated(layout);
    void* data = nullptr;
    attempt(api_.memory_get_data_handle, memory, &data);
    if (status_ == 0) memset(data, 0, api_.memory_desc_get_size(layout));
    return keep(kNone, memory);
  }

  Handle find_packed(int64_t tensor, Handle layout) {
    for (const Packed* one = shared_.packed; one != nullptr; one = one->next) {
      if (one->tensor == tensor && api_.memory_desc_equal(layout_of(one->memory), layout) != 0)
        return one->memory;
    }
    return nullptr;
  }

  Handle allocated(Handle layout) {
    void* const by_the_library = reinterpret_cast<void*>(-1);  // NOLINT(performance-no-int-to-ptr)
    Handle memory = nullptr;
    attempt(api_.memory_create, &memory, layout, shared_.engine, by_the_library);
    return memory;
  }

  Handle keep(int64_t tensor, Handle memory) {
    Packed* entry = status_ == 0 ? allocate_zeroed<Packed>() : nullptr;
    if (entry == nullptr) {
      api_.memory_destroy(memory);
      if (status_ == 0) status_ = kNoMemory;
      return nullptr;
    }
    *entry = {shared_.packed, tensor, memory};
    shared_.packed = entry;
    return memory;
  }

  Handle describe_reorder(Handle from, Handle to, Handle settings) {
    return own(api_.primitive_desc_destroy, api_.reorder_primitive_desc_create, layout_of(from),
               shared_.engine, layout_of(to), shared_.engine, settings);
  }

  void reorder(Handle from, Handle to) {
    append({nullptr, 2, {{kSource, from}, {kResult, to}}},
           describe_reorder(from, to, new_settings()));
  }

  void append(Execution execution, Handle description) {
    if (status_ != 0) return;
    Handle scratch = layout_of(description, kScratch);
    if (scratch != nullptr && api_.memory_desc_get_size(scratch) > 0)
      execution.arguments[execution.count++] = {kScratch, temporary(scratch, now_)};
    attempt(api_.primitive_create, &execution.primitive, description);
    if (status_ == 0) program_.executions[program_.execution_count++] = execution;
  }

  Handle bind(Handle layout, int64_t argument, int64_t slot = kNone) {
    Handle memory = nullptr;
    attempt(api_.memory_create, &memory, layout, shared_.engine, nullptr);
    if (status_ == 0) program_.bindings[program_.binding_count++] = {memory, argument, slot};
    return memory;
  }

  Handle temporary(Handle layout, int64_t last_use) {
    return bind(layout, kNone, reserve(layout, last_use));
  }

  /// Reserves a slot of the workspace until the step `last_use`, and returns its number.
  int64_t reserve(Handle layout, int64_t last_use) {
    if (status_ != 0) return kNone;
    int64_t number = 0;
    while (number < program_.slot_count && program_.slots[number].busy_until >= now_) ++number;
    if (number == program_.slot_count) ++program_.slot_count;
    Slot& slot = program_.slots[number];
    const size_t bytes = api_.memory_desc_get_size(layout);
    slot = {bytes > slot.bytes ? bytes : slot.bytes, 0, last_use};
    return number;
  }

  /// The library's own scratch memory belongs to one thread, and a context may move between them.
  Handle new_settings() {
    Handle settings = own(api_.primitive_attr_destroy, api_.primitive_attr_create);
    attempt(api_.primitive_attr_set_scratchpad_mode, settings, kOwnScratch);
    return settings;
  }

  Handle plain(const Operand& operand) {
    if (operand.tensor == kNone) return nullptr;
    return own(api_.memory_desc_destroy, api_.memory_desc_create_with_strides, operand.rank,
               shape_of(operand).values, kFloat32, nullptr);
  }

  Handle any(const Operand& operand) {
    return own(api_.memory_desc_destroy, api_.memory_desc_create_with_tag, operand.rank,
               shape_of(operand).values, kFloat32, kAnyLayout);
  }

  Handle layout_of(Handle memory) {
    Handle layout = nullptr;
    attempt(api_.memory_get_memory_desc, memory, &layout);
    return layout;
  }

  Handle layout_of(Handle description, int role) const {
    return api_.primitive_desc_query_md(description, kLayoutOfArgument, role);
  }

  Numbers known(const Size* sizes, int64_t count) const {
    Numbers numbers;
    for (int64_t i = 0; i < count; ++i)
      numbers.values[i] = sizes[i] >= 0 ? sizes[i] : call_.sizes[~sizes[i]];
    return numbers;
  }

  Numbers shape_of(const Operand& operand) const {
    Numbers shape = known(operand.shape, operand.rank);
    for (int64_t i = 0; i < operand.rank; ++i) shape.values[i] += shape.values[i] == 0 ? 1 : 0;
    return shape;
  }

  int64_t count(const Operand& operand) const {
    const Numbers shape = known(operand.shape, operand.rank);
    int64_t product = 1;
    for (int64_t i = 0; i < operand.rank; ++i) product *= shape.values[i];
    return product;
  }

  bool is_empty(const Operand& operand) const { return count(operand) == 0; }

  /// Calls a function of oneDNN, unless an earlier call has failed.
  template <typename Function, typename... Arguments>
  void attempt(Function function, Arguments... arguments) {
    if (status_ == 0) status_ = function(arguments...);
  }

  /// Creates an object that lasts to the end of the step.
  template <typename Create, typename... Arguments>
  Handle own(int (*destroy)(Handle), Create create, Arguments... arguments) {
    Handle handle = nullptr;
    attempt(create, &handle, arguments...);
    if (status_ == 0) owned_[owned_count_++] = {handle, destroy};
    return handle;
  }

  struct Owned {
    Handle handle;
    int (*destroy)(Handle);
  };

  Program& program_;
  Shared& shared_;
  const Library& api_;
  const Plan& plan_;
  const TenonCall& call_;
  /// Indexed by the tensor's number.
  Held* held_;
  int64_t now_ = 0;
  int status_ = 0;
  /// An argument takes two layouts, and a reorder's settings, description and primitive.
  Owned owned_[5 * kMostArguments];
  int owned_count_ = 0;
};

}  // namespace

int Program::prepare(Shared& shared, const Plan& plan, const TenonCall& call) {
  // Each argument of a step may need a reorder, with two bindings and one for scratch memory.
  const int64_t most = plan.step_count * kMostArguments;
  sizes = allocate_zeroed<int64_t>(plan.size_count);
  executions = allocate_zeroed<Execution>(most);
  bindings = allocate_zeroed<Binding>(3 * most);
  slots = allocate_zeroed<Slot>(3 * most);
  auto* held = allocate_zeroed<Held>(plan.tensor_count);
  int status = kNoMemory;
  if (sizes != nullptr && executions != nullptr && bindings != nullptr && slots != nullptr &&
      held != nullptr) {
    memcpy(sizes, call.sizes, plan.size_count * sizeof(int64_t));
    status = Preparer(*this, shared, plan, call, held).run();
  }
  free(held);
  return status;
}

}  // namespace tenon::runtime::dnnl
