#pragma once

// The functions that generated code may call, as a table. Each signature is derived from the
// function's declaration in `abi.h`, so generated calls cannot disagree with it.

#include "runtime/abi.h"

namespace tenon::runtime {

enum class ValueType : uint8_t { Void, Int32, Int64, Pointer };

struct Signature {
  ValueType result;
  int parameter_count;
  ValueType parameters[kMostCallArguments];
};

/// Any other type is an error at compile time.
template <typename T>
extern const ValueType kValueType;
template <typename T>
inline constexpr ValueType kValueType<T*> = ValueType::Pointer;
template <>
inline constexpr ValueType kValueType<void> = ValueType::Void;
template <>
inline constexpr ValueType kValueType<int32_t> = ValueType::Int32;
template <>
inline constexpr ValueType kValueType<int64_t> = ValueType::Int64;
template <>
inline constexpr ValueType kValueType<uint64_t> = ValueType::Int64;

/// The signature of a type of function pointer.
template <typename Pointer>
extern const Signature kSignature;
template <typename Result, typename... Parameters>
inline constexpr Signature kSignature<Result (*)(Parameters...)>{
    kValueType<Result>, sizeof...(Parameters), {kValueType<Parameters>...}};

#define TENON_RUNTIME_FUNCTIONS(F)              \
  F(Create, tenon_create)                       \
  F(Run, tenon_run)                             \
  F(Release, tenon_release)                     \
  F(Error, tenon_error)                         \
  F(Pool, tenon_pool)                           \
  F(Destroy, tenon_destroy)                     \
  F(Events, tenon_events)                       \
  F(CreateSession, tenon_create_session)        \
  F(RunSession, tenon_run_session)              \
  F(ReadSession, tenon_read_session)            \
  F(DestroySession, tenon_destroy_session)      \
  F(CreateSequence, tenon_create_sequence)      \
  F(SequenceLength, tenon_sequence_length)      \
  F(RewindSequence, tenon_rewind_sequence)      \
  F(Feed, tenon_feed)                           \
  F(DestroySequence, tenon_destroy_sequence)    \
  F(CheckSeal, tenon_check_seal)                \
  F(Interpret, tenon_interpret)                 \
  F(Input, tenon_input)                         \
  F(InputSize, tenon_input_size)                \
  F(Output, tenon_output)                       \
  F(Step, tenon_step)                           \
  F(Reserve, tenon_reserve)                     \
  F(Swap, tenon_swap)                           \
  F(Share, tenon_share)                         \
  F(Construct, tenon_construct)                 \
  F(Pass, tenon_pass)                           \
  F(Take, tenon_take)                           \
  F(Field, tenon_field)                         \
  F(ReserveScratch, tenon_reserve_scratch)      \
  F(Launch, tenon_launch)                       \
  F(LaunchGuarded, tenon_launch_guarded)        \
  F(CallRegion, tenon_call_region)              \
  F(BeginEvent, tenon_begin_event)              \
  F(EndEvent, tenon_end_event)                  \
  F(Poll, tenon_poll)                           \
  F(RunNumber, tenon_run_number)                \
  F(Entropy, tenon_entropy)                     \
  F(Threads, tenon_threads)                     \
  F(RequestedThreads, tenon_requested_threads)  \
  F(Copy, tenon_copy)                           \
  F(DeviceOpen, tenon_device_open)              \
  F(DeviceWeight, tenon_device_weight)          \
  F(DeviceInput, tenon_device_input)            \
  F(DeviceDeliver, tenon_device_deliver)        \
  F(DeviceFetchFlags, tenon_device_fetch_flags) \
  F(DeviceCopy, tenon_device_copy)              \
  F(DeviceOutput, tenon_device_output)          \
  F(DeviceWait, tenon_device_wait)              \
  F(DeviceFetch, tenon_device_fetch)            \
  F(DeviceLaunch, tenon_device_launch)          \
  F(Devices, tenon_devices)                     \
  F(Say, tenon_say)                             \
  F(SayNumber, tenon_say_number)                \
  F(Status, tenon_status)

#define TENON_ENUMERATOR(name, function) name,
enum class Function : uint8_t { TENON_RUNTIME_FUNCTIONS(TENON_ENUMERATOR) };
#undef TENON_ENUMERATOR

struct FunctionInfo {
  const char* symbol;
  Signature signature;
};

#define TENON_ROW(name, function) {#function, kSignature<decltype(&function)>},
inline constexpr FunctionInfo kFunctions[] = {TENON_RUNTIME_FUNCTIONS(TENON_ROW)};
#undef TENON_ROW

constexpr const FunctionInfo& info(Function function) {
  return kFunctions[static_cast<int>(function)];
}

}  // namespace tenon::runtime
