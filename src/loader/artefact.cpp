#include "loader/artefact.h"

#include <dlfcn.h>

#include "loader/session_table.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "support/fork.h"

namespace tenon {
namespace {

TenonPool* shared_pool() {
  static TenonPool* const pool = runtime::create_thread_pool();
  return pool;
}

}  // namespace

Artefact::Artefact(const ArtefactFile& file, const std::string& name,
                   const std::vector<std::string>& entries, int threads,
                   int (*should_stop)(TenonContext*))
    : library_(file.load()),
      name_(name),
      options_{sizeof(TenonOptions), threads, shared_pool(), should_stop, &run_count_} {
  for (const std::string& entry : entries) {
    const auto optional = [&](runtime::Variant variant) {
      const std::string symbol = text("{}_run_{}", name, variant_name(entries_.size(), variant));
      return reinterpret_cast<Run*>(dlsym(library_.get(), symbol.c_str()));
    };
    entries_.push_back({find<Run>(entry.empty() ? "run" : "run_" + entry),
                        optional(runtime::Variant::InPlace), optional(runtime::Variant::Spans)});
  }
  keep_context(take_context());
}

Artefact::~Artefact() {
  for (const IdleContext& idle : idle_) destroy_(idle.context);
}

runtime::Status Artefact::run(size_t entry, const DLTensor* inputs, DLTensor* outputs,
                              runtime::Variant variant) {
  Run* const function = entries_.at(entry)[static_cast<size_t>(variant)];
  if (function == nullptr) general_error("the artefact's description is damaged");
  const auto with_context = [&](TenonContext* context) {
    return function(context, inputs, outputs);
  };
  return call(std::ref(with_context),
              variant == runtime::Variant::Plain ? runtime::Success : runtime::BadInput);
}

runtime::Status Artefact::call(const std::function<int(TenonContext*)>& function,
                               runtime::Status tolerated) {
  TenonContext* context = take_context();
  const auto status = static_cast<runtime::Status>(function(context));
  const std::string message = error_(context);
  keep_context(context);
  if (status == runtime::Success || status == tolerated) return status;
  throw Error(status == runtime::BadInput ? ErrorKind::Input : ErrorKind::General, "{}", message);
}

void* Artefact::find_symbol(std::string_view name) const {
  const std::string symbol = text("{}_{}", name_, name);
  void* address = dlsym(library_.get(), symbol.c_str());
  if (address == nullptr) general_error("the artefact lacks the function {}", quote(symbol));
  return address;
}

std::string Artefact::events() {
  auto* const read = find<decltype(tenon_events)>("events");
  TenonContext* context = take_context();
  int64_t count = 0;
  const runtime::Event* first = read(context, &count);
  std::string result(reinterpret_cast<const char*>(first),
                     reinterpret_cast<const char*>(first + count));
  keep_context(context);
  return result;
}

TenonContext* Artefact::take_context() {
  if (const std::scoped_lock lock(fork_safe_mutex<Artefact>()); !idle_.empty()) {
    TenonContext* last = idle_.back().context;
    idle_.pop_back();
    return last;
  }
  TenonContext* context = nullptr;
  if (create_(&options_, &context) != runtime::Success) general_error("{}", error_(nullptr));
  return context;
}

void Artefact::keep_context(TenonContext* context) {
  constexpr int64_t kLongestIdle = 256;
  std::unique_lock lock(fork_safe_mutex<Artefact>());
  idle_.push_back({context, ++returns_});
  const IdleContext oldest = idle_.front();
  if (returns_ - oldest.since <= kLongestIdle) return;
  idle_.pop_front();
  lock.unlock();
  destroy_(oldest.context);
}

}  // namespace tenon
