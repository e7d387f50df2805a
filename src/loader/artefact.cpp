#include "loader/artefact.h"

#include <dlfcn.h>

#include <atomic>

#include "runtime/thread_pool.h"
#include "support/elf.h"
#include "support/error.h"
#include "support/file.h"

namespace tenon {
namespace {

/// A path to an open file that no earlier call gave. `dlopen` returns whatever it has loaded under
/// the same name before, even if that was another file, so the path spells a serial number in
/// steps that lead nowhere.
std::string unique_path(int descriptor) {
  static std::atomic<uint64_t> serial = 1;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = serial++; bits != 0; bits /= 2) path += bits % 2 == 0 ? "/" : "./";
  return path + std::to_string(descriptor);
}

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

std::string read_description(int descriptor) {
  return std::string(read_section(map_file(descriptor).view, kDescriptionSection));
}

Artefact::Artefact(int descriptor, const std::string& name, const std::vector<std::string>& entries,
                   int threads, int (*should_stop)(TenonContext*))
    : library_(dlopen(unique_path(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL), dlclose),
      name_(name),
      options_{sizeof(TenonOptions), threads, shared_pool(), should_stop} {
  if (!library_) general_error("cannot load the artefact: {}", dlerror());
  find_symbol(library_.get(), name + "_create", create_);
  for (const std::string& entry : entries)
    find_symbol(library_.get(), text("{}_run{}{}", name, entry.empty() ? "" : "_", entry),
                entries_.emplace_back());
  find_symbol(library_.get(), name + "_release", release_);
  find_symbol(library_.get(), name + "_error", error_);
  find_symbol(library_.get(), name + "_destroy", destroy_);
  keep_context(take_context());
}

Artefact::~Artefact() {
  for (TenonContext* context : idle_) destroy_(context);
}

void Artefact::run(size_t entry, std::span<const DLTensor> inputs, std::span<DLTensor> outputs) {
  const auto function = entries_.at(entry);
  TenonContext* context = take_context();
  const int status = function(context, inputs.data(), outputs.data());
  const std::string message = error_(context);
  keep_context(context);
  if (status != runtime::Success) {
    throw Error(status == runtime::BadInput ? ErrorKind::Input : ErrorKind::General, "{}", message);
  }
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
  const std::scoped_lock lock(mutex_);
  TenonContext* context = nullptr;
  if (idle_.empty()) {
    if (create_(&options_, &context) != runtime::Success) general_error("{}", error_(nullptr));
  } else {
    context = idle_.back();
    idle_.pop_back();
  }
  return context;
}

void Artefact::keep_context(TenonContext* context) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(context);
}

}  // namespace tenon
