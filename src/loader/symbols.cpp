#include "loader/symbols.h"

#include <array>
#include <utility>

#include "support/text.h"

namespace tenon {
namespace {

// These prefixes come from the symbols of glibc 2.36, libgomp and libstdc++ that end as a function
// of the C API does, such as in `_create` or `_error`.
constexpr auto kReserved = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"acc", ""},
    {"acc_present_or", ""},
    {"aio", "aio.h"},
    {"argp", "argp.h"},
    {"argz", "argz.h"},
    {"authdes", ""},
    {"authdes_pk", ""},
    {"authnone", ""},
    {"authunix", ""},
    {"clnt", ""},
    {"clntraw", ""},
    {"clnttcp", ""},
    {"clntudp", ""},
    {"clntunix", ""},
    {"cnd", "threads.h"},
    {"epoll", "sys/epoll.h"},
    {"gai", "netdb.h"},
    {"gnu_get_libc", "gnu/libc-version.h"},
    {"memfd", "sys/mman.h"},
    {"mtx", "threads.h"},
    {"posix_spawn_file_actions", "spawn.h"},
    {"posix_spawnattr", "spawn.h"},
    {"sem", "semaphore.h"},
    {"svc", ""},
    {"svcfd", ""},
    {"svcraw", ""},
    {"svctcp", ""},
    {"svcudp", ""},
    {"svcunix", ""},
    {"svcunixfd", ""},
    {"thrd", "threads.h"},
    {"timer", "time.h"},
    {"timerfd", "sys/timerfd.h"},
    {"tss", "threads.h"},
    {"xdrmem", ""},
    {"xdrrec", ""},
    {"xdrstdio", ""},
});

}  // namespace

std::string unique_prefix(std::string_view name, uint64_t fingerprint) {
  return text("{}_{:016x}", name, fingerprint);
}

std::optional<std::string_view> system_header_for(std::string_view name) {
  if (name == "pthread" || name.starts_with("pthread_")) return "pthread.h";
  if (name.starts_with('_') || name.starts_with("GOMP")) return "";
  for (const auto& [reserved, header] : kReserved) {
    if (name == reserved) return header;
  }
  return std::nullopt;
}

}  // namespace tenon
