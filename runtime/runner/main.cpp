// A program that serves artefacts over its standard streams. `python/tenon/_runtime/remote.py` is
// the other side. They come from one build, so the protocol is no format that must last.
//
// A number is a little-endian int64, and a text or a blob is its length and then its bytes. After a
// greeting and its count of CPUs, the runner answers each request but `Unload` with a status. If
// that is not 0, a message follows.

#include "runtime/abi.h"
#include "runtime/linux/libc.h"
#include "runtime/linux/unique_path.h"

namespace tenon::runtime {
namespace {

enum Request : uint8_t {
  /// Takes the threads, the prefix of the symbols, and the file. Gives a handle.
  Load,
  /// Takes a handle, the end of a function's name, the number of outputs, and the inputs. Gives the
  /// nanoseconds, the events, and the outputs.
  Run,
  /// Takes a handle.
  Unload,
};

constexpr int kErrors = 2;
int answers = -1;

[[noreturn]] void give_up(const char* cause) {
  write(kErrors, cause, strlen(cause));
  _exit(1);
}

template <typename T>
T* required(T* memory) {
  if (memory == nullptr) give_up("out of memory while receiving a request\n");
  return memory;
}

void receive(void* data, int64_t bytes) {
  for (int64_t done = 0, step = 0; done < bytes; done += step) {
    step = read(0, static_cast<char*>(data) + done, bytes - done);
    if (step <= 0) _exit(0);
  }
}

int64_t receive_number() {
  int64_t number = 0;
  receive(&number, sizeof number);
  return number;
}

/// Returns a blob with a zero after it, for the caller to free.
char* receive_blob() {
  const int64_t bytes = receive_number();
  auto* blob = static_cast<char*>(allocate(bytes + 1));
  if (blob == nullptr) {
    char cause[100];
    snprintf(cause, sizeof cause, "out of memory while receiving %lld bytes\n",
             static_cast<long long>(bytes));
    give_up(cause);
  }
  receive(blob, bytes);
  blob[bytes] = '\0';
  return blob;
}

void write_all(int descriptor, const void* data, int64_t bytes) {
  for (int64_t done = 0, step = 0; done < bytes; done += step) {
    step = write(descriptor, static_cast<const char*>(data) + done, bytes - done);
    if (step <= 0) give_up(descriptor == answers ? "" : "there is no room for the artefact\n");
  }
}

void send(int64_t number) { write_all(answers, &number, sizeof number); }

void send(const void* blob, int64_t bytes) {
  send(bytes);
  write_all(answers, blob, bytes);
}

void refuse(int status, const char* message) {
  send(status);
  send(message, static_cast<int64_t>(strlen(message)));
}

/// Receives a file into memory, so that nothing can be left behind on a disk.
int receive_file() {
  static char chunk[1 << 16];
  const auto file = static_cast<int>(syscall(CreateMemoryFile, "tenon", 0));
  for (int64_t left = receive_number(); left > 0; left -= sizeof chunk) {
    const int64_t bytes = left < int64_t{sizeof chunk} ? left : sizeof chunk;
    receive(chunk, bytes);
    write_all(file, chunk, bytes);
  }
  return file;
}

struct Model {
  /// Returns the model's function whose name has this ending, or null.
  template <typename Function>
  Function* find(const char* ending) const {
    const size_t size = strlen(name) + strlen(ending) + 2;
    auto* symbol = static_cast<char*>(required(allocate(size)));
    snprintf(symbol, size, "%s_%s", name, ending);
    void* found = os::find_symbol(library, symbol);
    free(symbol);
    return reinterpret_cast<Function*>(found);
  }

  void forget_inputs() {
    for (int64_t i = 0; i < input_count; ++i) {
      free(inputs[i].shape);
      free(inputs[i].data);
    }
    free(inputs);
  }

  char* name;
  void* library;
  TenonContext* context;
  /// The inputs of the last run, which the next may repeat.
  DLTensor* inputs;
  int64_t input_count;
};

Model* receive_model() {
  return reinterpret_cast<Model*>(receive_number());  // NOLINT(performance-no-int-to-ptr)
}

void unload(Model* model) {
  if (model->context != nullptr) model->find<decltype(tenon_destroy)>("destroy")(model->context);
  if (model->library != nullptr) dlclose(model->library);
  model->forget_inputs();
  free(model->name);
  free(model);
}

void load() {
  const TenonOptions options{sizeof options, static_cast<int>(receive_number()), nullptr, nullptr};
  Model* model = required(allocate_zeroed<Model>());
  model->name = receive_blob();
  const int file = receive_file();
  model->library = os::open_library(UniquePath(file).text);
  close(file);
  using Create = int(const TenonOptions*, TenonContext**);
  Create* create = model->library != nullptr ? model->find<Create>("create") : nullptr;
  if (create == nullptr) {
    refuse(BadSetup, os::library_error());
  } else if (const int status = create(&options, &model->context)) {
    refuse(status, model->find<decltype(tenon_error)>("error")(nullptr));
  } else {
    send(Success);
    send(reinterpret_cast<int64_t>(model));
    return;
  }
  unload(model);
}

/// Receives a count, and then each input's DLPack code, bits, rank, shape and data. A count of -1
/// keeps the last run's inputs.
void receive_inputs(Model& model) {
  const int64_t count = receive_number();
  if (count < 0) return;
  model.forget_inputs();
  model.inputs = required(allocate_zeroed<DLTensor>(model.input_count = count));
  for (int64_t i = 0; i < count; ++i) {
    DLTensor& input = model.inputs[i];
    input.device = {kDLCPU, 0};
    input.dtype = {static_cast<uint8_t>(receive_number()), static_cast<uint8_t>(receive_number()),
                   1};
    input.ndim = static_cast<int32_t>(receive_number());
    input.shape = reinterpret_cast<int64_t*>(receive_blob());
    input.data = receive_blob();
  }
}

/// Sends an output's element size, shape and data.
void send_output(const DLTensor& output) {
  int64_t bytes = output.dtype.bits / 8;
  send(bytes);
  for (int axis = 0; axis < output.ndim; ++axis) bytes *= output.shape[axis];
  send(output.shape, output.ndim * int64_t{sizeof(int64_t)});
  send(output.data, bytes);
}

void run() {
  Model& model = *receive_model();
  char* ending = receive_blob();
  auto* function = model.find<int(TenonContext*, const DLTensor*, DLTensor*)>(ending);
  free(ending);
  if (function == nullptr) give_up("the artefact lacks an entry's function\n");
  const int64_t output_count = receive_number();
  receive_inputs(model);
  auto* outputs = required(allocate_zeroed<DLTensor>(output_count));

  const int64_t start = os::now();
  const int status = function(model.context, model.inputs, outputs);
  const int64_t end = os::now();
  if (status != Success) {
    refuse(status, model.find<decltype(tenon_error)>("error")(model.context));
  } else {
    send(Success);
    send(end - start);
    int64_t count = 0;
    auto* read_events = model.find<decltype(tenon_events)>("events");
    const Event* events = read_events != nullptr ? read_events(model.context, &count) : nullptr;
    send(events, count * int64_t{sizeof(Event)});
    for (int64_t i = 0; i < output_count; ++i) {
      send_output(outputs[i]);
      model.find<decltype(tenon_release)>("release")(&outputs[i]);
    }
  }
  free(outputs);
}

/// Ends the program when its input is closed, even in the middle of a run.
void* watch_input(void* /*unused*/) {
  constexpr short kPeerClosed = 0x2000;
  struct {
    int descriptor = 0;
    short wanted = kPeerClosed;
    short found = 0;
  } request;
  while (poll(&request, 1, -1) <= 0) {
  }
  _exit(0);
}

[[noreturn]] void serve() {
  // What a back end prints must not get among the answers.
  answers = dup(1);
  dup2(kErrors, 1);
  os::Thread watcher = 0;
  if (!os::start_thread(watcher, watch_input, nullptr)) give_up("cannot start a thread\n");
  constexpr char kGreeting[] = "\ntenon-runner\n";
  write_all(answers, kGreeting, sizeof kGreeting - 1);
  send(os::usable_cpu_count());
  while (true) {
    switch (receive_number()) {
      case Load: load(); break;
      case Run: run(); break;
      case Unload: unload(receive_model()); break;
      default: give_up("the request makes no sense\n");
    }
  }
}

}  // namespace
}  // namespace tenon::runtime

/// There is no sysroot to take start-up code from, and the dynamic loader has prepared libc.
extern "C" [[noreturn]] void _start() { tenon::runtime::serve(); }  // NOLINT(*-identifier*)
