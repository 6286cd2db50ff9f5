#include "weft/bench/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/base/shell.h"
#include "weft/base/stop_signal.h"
#include "weft/base/stopwatch.h"
#include "weft/config/load.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft::bench {
namespace {

constexpr double kGraceSeconds = 5;
constexpr int kCommandNotFound = 127;

std::vector<char*> null_ended(Strings& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

pid_t start(const Command& command, const std::string& log) {
  Strings words = command.words;
  Strings variables = process_environment();
  std::erase_if(variables, [&](const std::string& variable) {
    return command.environment.contains(variable.substr(0, variable.find('=')));
  });
  for (const auto& [name, value] : command.environment) variables.push_back(name + '=' + value);
  const std::vector<char*> arguments = null_ended(words);
  const std::vector<char*> environment = null_ended(variables);
  const std::string complaint = "error: cannot run " + words[0] + "; is it on the PATH?\n";
  File::append_to(log);  // For its message, if that fails.

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  setpgid(child, child);
  if (child > 0) return child;
  // Other threads may have held locks, so nothing here allocates.
  prctl(PR_SET_PDEATHSIG, command.is_launcher ? SIGTERM : SIGKILL);
  const int output = open(log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (getppid() == parent && dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
      dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0)
    execvpe(arguments[0], arguments.data(), environment.data());
  [[maybe_unused]] const ssize_t written = write(output, complaint.data(), complaint.size());
  _exit(kCommandNotFound);
}

// Leaves it unreaped, so that its number cannot pass to another process.
bool ends_within(pid_t child, double seconds, bool heeds_stop) {
  for (const Stopwatch clock;
       clock.seconds() < seconds && !(heeds_stop && StopSignal::received() != 0);) {
    siginfo_t facts = {};
    if (waitid(P_PID, child, &facts, WEXITED | WNOHANG | WNOWAIT) == 0 && facts.si_pid == child)
      return true;
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::min(0.2, 0.002 + clock.seconds() / 20)));
  }
  return false;
}

// By what srun says while it asks for nodes.
bool is_in_slurms_queue(const std::string& log) {
  const std::string text = end_of_log(log);
  return text.find("queued and waiting for resources") != std::string::npos &&
         text.find("has been allocated resources") == std::string::npos;
}

// The same as ends_within(), but the seconds start anew for as long as srun is queued.
bool srun_ends_within(pid_t child, const std::string& log, double seconds, bool heeds_stop) {
  constexpr double kLookSeconds = 0.5;
  const Stopwatch since_start;
  for (Stopwatch clock;
       clock.seconds() < seconds && !(heeds_stop && StopSignal::received() != 0);) {
    if (ends_within(child, kLookSeconds, heeds_stop)) return true;
    if (since_start.seconds() < kMaxQueuedSeconds && is_in_slurms_queue(log)) clock = Stopwatch();
  }
  return false;
}

}  // namespace

std::string Command::to_string() const {
  Strings parts;
  for (const auto& [name, value] : environment)
    parts.push_back(name + '=' + shell_quoted(without_secrets(value)));
  for (const std::string& word : words) parts.push_back(shell_quoted(word));
  return join(parts, " ");
}

Exit run_child(const Command& command, const std::string& log, double timeout_seconds,
               bool heeds_stop) {
  const pid_t child = start(command, log);
  const bool has_ended = command.words[0] == "srun"
                             ? srun_ends_within(child, log, timeout_seconds, heeds_stop)
                             : ends_within(child, timeout_seconds, heeds_stop);
  if (!has_ended) {
    kill(-child, SIGTERM);
    ends_within(child, kGraceSeconds, false);
  }
  kill(-child, SIGKILL);
  // One that is stuck in a driver cannot be killed, and is left behind.
  int status = 0;
  if (ends_within(child, kGraceSeconds, false)) waitpid(child, &status, 0);
  if (heeds_stop && StopSignal::received() != 0 && (!has_ended || status != 0))
    return {Exit::Kind::kInterrupted};
  if (!has_ended) return {Exit::Kind::kTimedOut};
  return WIFEXITED(status) ? Exit{Exit::Kind::kExited, WEXITSTATUS(status)}
                           : Exit{Exit::Kind::kKilled, WTERMSIG(status)};
}

std::string end_of_log(const std::string& log) {
  if (!is_file(log)) return "";
  const File file = File::open(log);
  const int64_t size = file.size();
  const int64_t length = std::min<int64_t>(size, 64 << 10);
  return file.read_at(size - length, length);
}

}  // namespace weft::bench
