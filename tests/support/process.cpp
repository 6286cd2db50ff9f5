#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>
#include <utility>

#include "support/configs.h"
#include "weft/base/error.h"
#include "weft/base/stopwatch.h"

namespace weft::testing {
namespace {

std::vector<char*> pointers_to(Strings& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Weft::Weft(const std::string& command, const Strings& more, const std::string& input,
           const Strings& environment) {
  Strings arguments = words(command);
  arguments.insert(arguments.begin(), WEFT_BINARY);
  arguments.insert(arguments.end(), more.begin(), more.end());
  Strings variables = environment;
  for (const std::string& variable : process_environment()) {
    if (!variable.starts_with("M_")) variables.push_back(variable);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 0, streams_.write("in", input).c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, streams_.write("out", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 2, streams_.write("err", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addchdir_np(&actions, streams_.path().c_str());
  const int failure = posix_spawn(&pid_, WEFT_BINARY, &actions, nullptr,
                                  pointers_to(arguments).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) fail("cannot start {}", WEFT_BINARY);
}

Weft::~Weft() {
  if (pid_ == 0) return;
  signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Weft::await(const std::string& text) const {
  constexpr double kPatienceSeconds = 120;
  const Stopwatch stopwatch;
  while (true) {
    const std::string seen = contents_of(streams_.path("out")) + contents_of(streams_.path("err"));
    if (seen.find(text) != std::string::npos) return;
    if (stopwatch.seconds() > kPatienceSeconds) fail("never saw '{}' in: {}", text, seen);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void Weft::signal(int number) const { kill(pid_, number); }

Outcome Weft::finish() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          contents_of(streams_.path("out")), contents_of(streams_.path("err"))};
}

}  // namespace weft::testing
