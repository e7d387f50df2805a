// The class `SessionState`: `runtime/session/session.h`, for any of Python's executors.

#include "sessions.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "arrays.h"
#include "loader/artefact.h"
#include "loader/session_table.h"
#include "runtime/tensor.h"
#include "support/error.h"
#include "support/ranges.h"
#include "unlocked.h"

namespace tenon::python {
namespace {

using Arrays = std::vector<InputArray>;
using Objects = std::vector<nb::object>;

[[noreturn]] void lack_memory(int64_t bytes) {
  general_error("out of memory while copying a session's state: cannot allocate {} bytes",
                bytes >= 0 ? std::to_string(bytes) : "so many");
}

DLTensor copy_of(const DLTensor& tensor) {
  DLTensor copy{};
  if (!runtime::copy_tensor(copy, tensor)) lack_memory(runtime::byte_count(tensor));
  return copy;
}

class State {
 public:
  State(std::string_view description, size_t entry, const Arrays& initial)
      : table_(std::make_shared<const SessionTable>(description, entry)) {
    const std::vector<DLTensor> tensors = tensors_of(initial, table_->state_inputs);
    int64_t lacking = 0;
    const Unlocked unlocked;
    state_.reset(runtime::start_session(table_->plan(), tensors.data(), lacking));
    if (state_ == nullptr) lack_memory(lacking);
  }

  /// Runs an artefact in this process, with no copy and without the GIL.
  std::pair<Objects, State> step(Artefact& artefact, const Arrays& inputs) const {
    auto run = [&](bool appends, const DLTensor* all_inputs, DLTensor* outputs) {
      if (appends && !artefact.append(table_->entry, all_inputs, outputs)) return runtime::BadInput;
      if (!appends) artefact.run(table_->entry, all_inputs, outputs);
      return runtime::Success;
    };
    return step_with({run, true}, inputs);
  }

  /// Runs any other executor, as a function from arrays to arrays. The function may keep its
  /// arguments, as a traceback does, so it gets copies.
  std::pair<Objects, State> step_calling(const nb::callable& function, const Arrays& inputs) const {
    auto run = [&](bool /*appends*/, const DLTensor* all_inputs, DLTensor* outputs) {
      const nb::gil_scoped_acquire locked;
      Objects arguments;
      for (int64_t i = 0; i < table_->plan().input_count; ++i)
        arguments.push_back(to_numpy(copy_of(all_inputs[i])));
      const auto results = nb::cast<Arrays>(function(arguments));
      for (int64_t i = 0; i < table_->plan().output_count; ++i)
        outputs[i] = copy_of(to_tensor(results.at(i), std::nullopt));
      return runtime::Success;
    };
    return step_with({run, false}, inputs);
  }

  Objects read() const {
    std::vector<DLTensor> copies(table_->state_inputs.size());
    {
      int64_t lacking = 0;
      const Unlocked unlocked;
      if (!runtime::read_session(*state_, copies.data(), lacking)) lack_memory(lacking);
    }
    return map(copies, to_numpy);
  }

  bool has_appended() const { return runtime::has_appended(*state_); }

 private:
  explicit State(std::shared_ptr<const SessionTable> table) : table_(std::move(table)) {}

  /// The arrays have their ports' types, or those types' bits.
  std::vector<DLTensor> tensors_of(const Arrays& arrays, const std::vector<size_t>& ports) const {
    std::vector<DLTensor> tensors;
    tensors.reserve(ports.size());
    for (const size_t port : ports)
      tensors.push_back(to_tensor(arrays.at(tensors.size()), table_->plan().inputs[port].code));
    return tensors;
  }

  std::pair<Objects, State> step_with(const runtime::SessionRunner& runner,
                                      const Arrays& arrays) const {
    const std::vector<DLTensor> inputs = tensors_of(arrays, table_->given_inputs);
    std::vector<DLTensor> outputs(table_->shown_outputs.size());
    State next(table_);
    {
      int64_t lacking = 0;
      const Unlocked unlocked;
      next.state_.reset(
          runtime::step_session(*state_, runner, inputs.data(), outputs.data(), lacking));
      // The runners throw when they fail.
      if (next.state_ == nullptr) lack_memory(lacking);
    }
    return {map(outputs, to_numpy), std::move(next)};
  }

  std::shared_ptr<const SessionTable> table_;
  std::unique_ptr<runtime::SessionState, void (*)(runtime::SessionState*)> state_{
      nullptr, runtime::free_session};
};

}  // namespace

void bind_sessions(nb::module_& module) {
  nb::class_<State>(module, "SessionState")
      .def(nb::init<std::string_view, size_t, const Arrays&>())
      .def("step", &State::step)
      .def("step_calling", &State::step_calling)
      .def("read", &State::read)
      .def_prop_ro("has_appended", &State::has_appended);
}

}  // namespace tenon::python
