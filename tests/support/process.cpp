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
#include "weft/bench/child.h"

namespace weft::testing {
namespace {

std::vector<char*> pointers_to(Strings& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Notes each rank's process id, and puts its number into the arguments.
constexpr const char* kRankScript = R"(echo $$ > "$(dirname "$0")/pid$OMPI_COMM_WORLD_RANK"
exec "${@//%r/$OMPI_COMM_WORLD_RANK}")";

}  // namespace

std::string mpirun(int ranks) {
  return fmt::format(
      "mpirun -n {} --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo "
      "--mca btl self,vader --mca btl_vader_single_copy_mechanism none WEFT ",
      ranks);
}

Outcome run_program(const Strings& words) {
  constexpr double kPatienceSeconds = 300;
  const TempDir dir;
  const bench::Exit exit = bench::run_child({words}, dir.path("out"), kPatienceSeconds, false);
  return {exit.kind == bench::Exit::Kind::kExited ? exit.number : -1, contents_of(dir.path("out"))};
}

Weft::Weft(const std::string& command, const Strings& more, const std::string& input,
           const Strings& environment) {
  Strings arguments = words(command);
  if (const auto mark = std::find(arguments.begin(), arguments.end(), "WEFT");
      mark == arguments.end()) {
    arguments.insert(arguments.begin(), built_path("weft"));
  } else {
    arguments.insert(arguments.erase(mark),
                     {"bash", streams_.write("rank.sh", kRankScript), built_path("weft")});
  }
  arguments.insert(arguments.end(), more.begin(), more.end());
  Strings variables = environment;
  variables.emplace_back(
      "CUDA_VISIBLE_DEVICES=");  // So that hardware=auto means the same anywhere.
  for (const std::string& variable : process_environment()) {
    if (!variable.starts_with("M_")) variables.push_back(variable);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 0, streams_.write("in", input).c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, streams_.write("out", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 2, streams_.write("err", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addchdir_np(&actions, streams_.path().c_str());
  const int failure = posix_spawnp(&pid_, arguments[0].c_str(), &actions, nullptr,
                                   pointers_to(arguments).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) fail("cannot start {}", arguments[0]);
}

Weft::~Weft() {
  if (pid_ == 0) return;
  signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Weft::await(const std::string& text) const {
  constexpr double kPatienceSeconds = 120;
  const Stopwatch stopwatch;
  while (true) {
    siginfo_t ended = {};
    waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT);
    std::string seen = contents_of(streams_.path("out")) + contents_of(streams_.path("err"));
    if (seen.find(text) != std::string::npos) return seen;
    if (ended.si_pid != 0 || stopwatch.seconds() > kPatienceSeconds)
      fail("never saw '{}' in: {}", text, seen);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void Weft::signal(int number) const { kill(pid_, number); }

void Weft::signal_rank(int rank, int number) const {
  kill(std::stoi(contents_of(streams_.path("pid" + std::to_string(rank)))), number);
}

Outcome Weft::finish() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          contents_of(streams_.path("out")), contents_of(streams_.path("err"))};
}

}  // namespace weft::testing
