// A library for LD_PRELOAD that gives Intel's AMX to an x86-64-v3 CPU. Each tile instruction raises
// SIGILL, and the handler performs it. The library also replaces `syscall`, to answer Linux's two
// calls about tile data, and `sigaction`, to keep its handler in place.
//
//   TILE_EMULATOR_COUNTS   names a file that the counts are added to.
//   TILE_EMULATOR_REFUSE   makes every request for the permission fail, if it is set.
//
// On a CPU that has AMX nothing traps, and the library only counts and refuses those requests.
#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>

#include "counts.h"
#include "instruction.h"
#include "unit.h"

namespace tile_emulator {
namespace {

/// `ARCH_GET_XCOMP_SUPP` and `ARCH_REQ_XCOMP_PERM`, the codes of `arch_prctl`.
constexpr int kGetSupported = 0x1021;
constexpr int kRequestPermission = 0x1023;

/// The numbers of AMX's two components in XCR0, and in Linux's masks.
constexpr int kTileConfiguration = 17;
constexpr int kTileData = 18;
constexpr uint64_t kTileComponents = (1U << kTileConfiguration) | (1U << kTileData);

/// What the program has asked to happen on SIGILL.
struct sigaction programs_action;

uint64_t enabled_components() { return __builtin_ia32_xgetbv(0); }

bool has_hardware() { return (enabled_components() & kTileComponents) == kTileComponents; }

/// Looks a replaced function up on its first use, which may come before `start` has run.
template <auto& replacement>
auto original(const char* name) {
  static void* found = nullptr;
  void* function = __atomic_load_n(&found, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = dlsym(RTLD_NEXT, name);
    __atomic_store_n(&found, function, __ATOMIC_RELAXED);
  }
  return reinterpret_cast<decltype(&replacement)>(function);
}

auto libc_syscall() { return original<syscall>("syscall"); }
auto libc_sigaction() { return original<sigaction>("sigaction"); }

/// Gives the program a signal that is not the emulator's. An instruction raises it again by itself.
void pass_on(bool is_from_instruction) {
  libc_sigaction()(SIGILL, &programs_action, nullptr);
  if (!is_from_instruction) raise(SIGILL);
}

/// A signal costs more than a product, so one signal serves a whole run of tile instructions.
void on_illegal_instruction(int /*number*/, siginfo_t* cause, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  const bool is_from_instruction = cause->si_code > 0;
  Instruction next = is_from_instruction ? decode(registers) : Instruction{};
  if (next.operation == Operation::Other) return pass_on(is_from_instruction);
  for (; next.operation != Operation::Other; next = decode(registers)) {
    perform(next);
    registers.gregs[REG_RIP] += next.length;
  }
}

[[gnu::constructor]] void start() {
  if (const char* path = getenv("TILE_EMULATOR_COUNTS")) count_in_file(path);
  if (has_hardware()) return;
  struct sigaction action = {};
  action.sa_sigaction = on_illegal_instruction;
  action.sa_flags = SA_SIGINFO;
  libc_sigaction()(SIGILL, &action, &programs_action);
}

long get_supported(uint64_t* mask) {
  if (has_hardware()) return libc_syscall()(SYS_arch_prctl, kGetSupported, mask);
  *mask = enabled_components() | kTileComponents;
  return 0;
}

long request_permission() {
  count(Counter::PermissionRequests);
  if (getenv("TILE_EMULATOR_REFUSE") != nullptr) {
    // This is Linux's answer when a thread's alternate signal stack is too small for the tiles.
    errno = ENOSPC;
    return -1;
  }
  if (has_hardware()) return libc_syscall()(SYS_arch_prctl, kRequestPermission, long{kTileData});
  permit_tile_data();
  return 0;
}

}  // namespace

/// As libc's own does, this takes six arguments however many the caller gave.
extern "C" [[gnu::visibility("default")]] long syscall(long number, ...) noexcept {
  long arguments[6];
  va_list list;
  va_start(list, number);
  for (long& argument : arguments) argument = va_arg(list, long);
  va_end(list);
  const auto [first, second, third, fourth, fifth, sixth] = arguments;
  if (number == SYS_arch_prctl) {
    const int code = static_cast<int>(first);
    if (code == kGetSupported) return get_supported(__builtin_bit_cast(uint64_t*, second));
    if (code == kRequestPermission && second == kTileData) return request_permission();
  }
  return libc_syscall()(number, first, second, third, fourth, fifth, sixth);
}

/// Python's `faulthandler` would displace the emulator, so an action for SIGILL is only recorded.
extern "C" [[gnu::visibility("default")]] int sigaction(int number, const struct sigaction* action,
                                                        struct sigaction* previous) noexcept {
  if (number != SIGILL || has_hardware()) return libc_sigaction()(number, action, previous);
  const struct sigaction before = programs_action;
  if (action != nullptr) programs_action = *action;
  if (previous != nullptr) *previous = before;
  return 0;
}

}  // namespace tile_emulator
