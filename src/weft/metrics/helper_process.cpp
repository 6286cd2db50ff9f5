#include "weft/metrics/helper_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <vector>

#include "weft/base/error.h"
#include "weft/base/stopwatch.h"

namespace weft {
namespace {

// Returns 0, or the number of the error.
int spawn_helper(Strings& command, int input, pid_t& pid) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  // Standard output is for results, and other descriptors may be locks or ranks' connections.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const int failure = posix_spawnp(&pid, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

}  // namespace

HelperProcess::HelperProcess(Strings command) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot make a socket for {}: {}", command[0], std::strerror(errno));
  const int failure = spawn_helper(command, ends[1], pid_);
  close(ends[1]);
  socket_ = ends[0];
  if (failure == 0) return;
  close(socket_);
  fail("cannot run {}: {}", command[0], std::strerror(failure));
}

HelperProcess::~HelperProcess() {
  constexpr double kGraceSeconds = 3;
  unsent_.clear();
  shutdown(socket_, SHUT_WR);
  const Stopwatch waiting;
  for (bool lives = true; lives && waiting.seconds() < kGraceSeconds;)
    lives = read_more(kGraceSeconds - waiting.seconds());
  close(socket_);
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool HelperProcess::send(std::string_view line) {
  unsent_.append(line) += '\n';
  return send_held();
}

bool HelperProcess::send_held() {
  if (unsent_.empty()) return true;
  const ssize_t sent = ::send(socket_, unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN || errno == EINTR;
  unsent_.erase(0, sent);
  return true;
}

bool HelperProcess::read_more(double seconds) {
  if (!send_held()) unsent_.clear();
  pollfd wanted = {socket_, static_cast<int16_t>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
  poll(&wanted, 1, static_cast<int>(std::max(0.0, seconds) * 1000));
  std::array<char, 4096> bytes = {};
  const ssize_t count = recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count < 0) return errno == EAGAIN || errno == EINTR;
  received_.append(bytes.data(), count);
  return count > 0;
}

std::optional<std::string> HelperProcess::receive(double seconds) {
  const Stopwatch waiting;
  while (received_.find('\n') == std::string::npos) {
    if (waiting.seconds() > seconds) return std::nullopt;
    if (!read_more(seconds - waiting.seconds())) fail("its process has ended");
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

}  // namespace weft
