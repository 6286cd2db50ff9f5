// Every way of stopping a run saves it, and it resumes to the bits of an unbroken one.
#include <poll.h>
#include <pty.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "support/text_run.h"
#include "weft/base/stopwatch.h"
#include "weft/checkpoint/reader.h"

namespace weft::testing {
namespace {

// A shell script on a pseudo-terminal of its own.
class Terminal {
 public:
  explicit Terminal(const std::string& script)
      : shell_(forkpty(&master_, nullptr, nullptr, nullptr)) {
    if (shell_ != 0) return;
    for (const int number : {SIGINT, SIGHUP, SIGPIPE}) std::signal(number, SIG_DFL);
    execlp("bash", "bash", "-c", script.c_str(), nullptr);
    _exit(127);
  }
  Terminal(const Terminal&) = delete;
  ~Terminal() {
    if (shell_ == 0) return;
    kill(-shell_, SIGKILL);
    hang_up();
    waitpid(shell_, nullptr, 0);
  }

  void await(const std::string& text) {
    while (seen_.find(text) == std::string::npos) {
      if (!read_more()) fail("never saw '{}' in: {}", text, seen_);
    }
  }
  void press_ctrl_c() const { ASSERT_EQ(write(master_, "\x03", 1), 1); }
  void hang_up() { close(std::exchange(master_, -1)); }
  // The exit status.
  int finish() {
    while (master_ >= 0 && read_more()) {
    }
    int status = 0;
    waitpid(std::exchange(shell_, 0), &status, 0);
    if (master_ >= 0) hang_up();
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  const std::string& seen() const { return seen_; }

 private:
  bool read_more() {
    constexpr int kPatienceMilliseconds = 120'000;
    pollfd waited = {master_, POLLIN, 0};
    if (poll(&waited, 1, kPatienceMilliseconds) != 1) fail("it hangs, after: {}", seen_);
    std::array<char, 4096> bytes = {};
    const ssize_t count = read(master_, bytes.data(), bytes.size());
    if (count > 0) seen_.append(bytes.data(), count);
    return count > 0;
  }

  int master_ = -1;
  pid_t shell_;
  std::string seen_;
};

class WaysOfStopping : public TextRun {
 protected:
  static constexpr const char* kLong =
      " learning_rate_schedule_steps=100000 num_epoch=100000 save_checkpoint_on_start=false "
      "steps=100000 ";

  std::string endless(const std::string& more = "") const {
    return built_path("weft") + ' ' + command("run", kLong + more);
  }

  void expect_exact_resume(const std::string& launcher = "") const {
    const std::vector<int64_t> saved = saved_steps(checkpoints("run"));
    ASSERT_THAT(saved, ::testing::SizeIs(1));
    const std::string keys = kLong + fmt::format("steps={}", saved[0] + 4);
    const Outcome resumed = run_weft(launcher + command("run", keys));
    EXPECT_THAT(resumed.err, HasSubstr(fmt::format("resuming at step {} ", saved[0] + 1)));
    EXPECT_EQ(run_weft(launcher + command("unbroken", keys)).status, 0);
    const std::string last = fmt::format("{}/", saved[0] + 3);
    int compared = 0;
    for (const std::string& name : list_directory(checkpoints("unbroken") + last)) {
      if (!name.ends_with(".safetensors")) continue;
      ++compared;
      EXPECT_TRUE(contents_of(checkpoints("run") + last + name) ==
                  contents_of(checkpoints("unbroken") + last + name))
          << name;
    }
    EXPECT_GE(compared, 2);
  }
};

TEST_F(WaysOfStopping, CtrlCThroughTee) {
  Terminal terminal(fmt::format("trap : INT; {} 2>&1 | tee {}; exit ${{PIPESTATUS[0]}}", endless(),
                                dir_.path("log")));
  terminal.await("completed step: 3,");
  terminal.press_ctrl_c();
  EXPECT_EQ(terminal.finish(), 130);
  expect_exact_resume();
}

TEST_F(WaysOfStopping, AClosedTerminal) {
  Terminal terminal("exec " + endless());
  terminal.await("completed step: 3,");
  terminal.hang_up();
  EXPECT_GT(terminal.finish(), 0);
  expect_exact_resume();
}

TEST_F(WaysOfStopping, NohupOutlivesItsTerminal) {
  const std::string log = dir_.path("log");
  Terminal terminal(fmt::format(
      "(until grep -qs 'step: 3,' {0}; do sleep 0.01; done; echo begun) & exec nohup {1} >{0} 2>&1",
      log, endless("steps=300")));
  terminal.await("begun");
  terminal.hang_up();
  EXPECT_EQ(terminal.finish(), 0);
  EXPECT_THAT(saved_steps(checkpoints("run")), ElementsAre(299));
}

TEST_F(WaysOfStopping, APipeThatCloses) {
  Terminal terminal(endless() + " | head -4; exit ${PIPESTATUS[0]}");
  EXPECT_EQ(terminal.finish(), 1);
  EXPECT_THAT(terminal.seen(), HasSubstr("standard output cannot be written"));
  expect_exact_resume();
}

TEST_F(WaysOfStopping, ASchedulersWarning) {
  Weft job(command("run", kLong));
  job.await("completed step: 3,");
  job.signal(SIGUSR1);
  EXPECT_EQ(job.finish().status, 128 + SIGUSR1);
  expect_exact_resume();
}

TEST_F(WaysOfStopping, AFullDiskForMetrics) {
  for (const std::string& launcher : {std::string(), mpirun(2)}) {
    remove_tree(dir_.path("run"));
    remove_tree(dir_.path("unbroken"));
    const Outcome outcome =
        run_weft(launcher + command("run", kLong + std::string("metrics_file=/dev/full")));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, mentions("/dev/full", "No space left"));
    expect_exact_resume(launcher);
  }
}

TEST_F(WaysOfStopping, CtrlCOnMpirunInALongStep) {
  const std::string launcher = mpirun(2).substr(0, mpirun(2).find("WEFT"));
  const std::string rank = dir_.write(
      "rank.sh",
      fmt::format("echo $$ >{}$OMPI_COMM_WORLD_RANK\nexec {}", dir_.path("pid"), endless()));
  Terminal terminal("exec " + launcher + "bash " + rank);
  terminal.await("completed step: 3,");
  terminal.press_ctrl_c();
  // This step then outlasts the two seconds after which mpirun kills its ranks.
  const pid_t slow = std::stoi(contents_of(dir_.path("pid1")));
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  kill(slow, SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(2300));
  kill(slow, SIGCONT);
  EXPECT_NE(terminal.finish(), 0);
  expect_exact_resume(mpirun(2));
}

// It then stops reading the ranks' output, which quick steps soon fill.
TEST_F(WaysOfStopping, CtrlCOnMpirunBetweenQuickSteps) {
  Terminal terminal("exec " + mpirun(2).substr(0, mpirun(2).find("WEFT")) + endless());
  terminal.await("completed step: 3,");
  terminal.press_ctrl_c();
  EXPECT_NE(terminal.finish(), 0);
  expect_exact_resume(mpirun(2));
}

TEST_F(WaysOfStopping, DivergenceIsAnErrorEvenIfTrainingGoesOn) {
  const Outcome outcome = run_weft(command(
      "run",
      "learning_rate=1e30 opt_type=sgd gradient_clipping_threshold=0 abort_on_nan_loss=false "
      "abort_on_inf_loss=false"));
  EXPECT_THAT(outcome.out, HasSubstr("completed step: 9,"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the weights are not finite since step"));
}

}  // namespace
}  // namespace weft::testing
