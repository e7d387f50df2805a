#include "loader/artefact.h"

#include <dlfcn.h>

#include "loader/session_table.h"
#include "runtime/thread_pool.h"
#include "support/error.h"

namespace tenon {
namespace {

template <typename Function>
void find_symbol(void* library, const std::string& symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol.c_str()));
  if (function == nullptr) general_error("the artefact lacks the function {}", quote(symbol));
}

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
  find_symbol(library_.get(), name + "_create", create_);
  for (const std::string& entry : entries) {
    const std::string variant = text("{}_run_{}", name, appending_entry_name(entries_.size()));
    appending_.push_back(reinterpret_cast<Run>(dlsym(library_.get(), variant.c_str())));
    find_symbol(library_.get(), text("{}_run{}{}", name, entry.empty() ? "" : "_", entry),
                entries_.emplace_back());
  }
  find_symbol(library_.get(), name + "_release", release_);
  find_symbol(library_.get(), name + "_error", error_);
  find_symbol(library_.get(), name + "_destroy", destroy_);
  keep_context(take_context());
}

Artefact::~Artefact() {
  while (TenonContext* context = idle_.take()) destroy_(context);
}

void Artefact::run(size_t entry, const DLTensor* inputs, DLTensor* outputs) {
  const auto [status, message] = call(entries_.at(entry), inputs, outputs);
  if (status != runtime::Success) {
    throw Error(status == runtime::BadInput ? ErrorKind::Input : ErrorKind::General, "{}", message);
  }
}

bool Artefact::append(size_t entry, const DLTensor* inputs, DLTensor* outputs) {
  if (appending_.at(entry) == nullptr) general_error("the artefact's description is damaged");
  const auto [status, message] = call(appending_[entry], inputs, outputs);
  if (status != runtime::Success && status != runtime::BadInput) general_error("{}", message);
  return status == runtime::Success;
}

std::pair<int, std::string> Artefact::call(Run function, const DLTensor* inputs,
                                           DLTensor* outputs) {
  TenonContext* context = take_context();
  const int status = function(context, inputs, outputs);
  std::string message = error_(context);
  keep_context(context);
  return {status, std::move(message)};
}

std::vector<runtime::Event> Artefact::events() {
  decltype(&tenon_events) read = nullptr;
  find_symbol(library_.get(), name_ + "_events", read);
  TenonContext* context = take_context();
  int64_t count = 0;
  const runtime::Event* first = read(context, &count);
  std::vector<runtime::Event> result(first, first + count);
  keep_context(context);
  return result;
}

TenonContext* Artefact::take_context() {
  TenonContext* context = idle_.take();
  if (context != nullptr) return context;
  if (create_(&options_, &context) != runtime::Success) general_error("{}", error_(nullptr));
  return context;
}

void Artefact::keep_context(TenonContext* context) {
  if (TenonContext* stale = idle_.keep(context)) destroy_(stale);
}

}  // namespace tenon
