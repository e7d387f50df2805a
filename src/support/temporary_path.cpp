#include "support/temporary_path.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <random>

#include "support/error.h"

namespace tenon {
namespace {

/// Starts a shell that removes `path` once `input` ends.
pid_t start_remover(const std::filesystem::path& path, int input) {
  constexpr const char* kScript = R"(trap '' HUP INT TERM; read line; command -p rm -rf -- "$1")";
  const std::array<const char*, 6> arguments{"sh", "-c", kScript, "sh", path.c_str(), nullptr};
  std::array<char*, 1> no_environment{};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t shell = 0;
  const int failure = posix_spawn(&shell, "/bin/sh", &actions, &attributes,
                                  const_cast<char**>(arguments.data()), no_environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0)
    general_error("cannot start /bin/sh: {}", std::generic_category().message(failure));
  return shell;
}

}  // namespace

TemporaryPath::TemporaryPath(const std::filesystem::path& folder)
    : path_(absolute(folder) / fresh_name()), owner_(getpid()) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    general_error("{}", last_failure());
  socket_ = Descriptor(ends[0]);
  shell_ = start_remover(path_, Descriptor(ends[1]).get());
}

void TemporaryPath::remove() {
  if (std::exchange(owner_, 0) != getpid()) return;
  std::error_code ignored;
  remove_all(path_, ignored);
  // Unlike closing it, this ends the shell's input even if a forked child has the socket too.
  shutdown(socket_.get(), SHUT_WR);
  while (waitpid(shell_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::string fresh_name() {
  std::random_device random;
  return text(".tenon-{:08x}{:08x}", random(), random());
}

}  // namespace tenon
