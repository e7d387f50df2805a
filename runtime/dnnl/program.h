#pragma once

#include "runtime/dnnl/library.h"
#include "runtime/dnnl/plan.h"
#include "tenon/offload.h"

namespace tenon::runtime::dnnl {

/// A constant in a layout that some primitive has asked for. Programs share it.
struct Packed {
  Packed* next;
  int64_t tensor;
  Handle memory;
};

/// What the programs of one region in one context share.
struct Shared {
  Library api;
  Handle engine;
  Handle stream;
  Packed* packed;
};

/// oneDNN's memory object, and where its data lies in a call.
struct Binding {
  Handle memory;
  /// One of the call's tensors, or else a slot of the workspace.
  int64_t argument;
  int64_t slot;
};

struct Slot {
  size_t bytes;
  size_t offset;
  /// The last step that reads the slot's present contents.
  int64_t busy_until;
};

constexpr int kMostArguments = 5 + kMostPostOps;

struct Execution {
  Handle primitive;
  int count;
  Argument arguments[kMostArguments];
};

/// A plan's primitives for one set of sizes. The functions that return an `int` give a status of
/// oneDNN's.
struct Program {
  /// Fills in a zeroed program, which must later be cleared even if this fails.
  int prepare(Shared& shared, const Plan& plan, const TenonCall& call);
  int run(Shared& shared, TenonCall& call) const;
  void clear(const Library& api);

  int64_t* sizes;
  Execution* executions;
  int64_t execution_count;
  Binding* bindings;
  int64_t binding_count;
  Slot* slots;
  int64_t slot_count;
  size_t workspace_bytes;
};

constexpr int kNoMemory = 1;
/// This status is Tenon's own.
constexpr int kEmptyInput = -1;

}  // namespace tenon::runtime::dnnl
