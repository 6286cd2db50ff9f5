// With a stand-in for W&B's client. tests/peers/test_wandb.py has the real one.
#include "weft/metrics/wandb.h"

#include <csignal>

#include "support/text_run.h"
#include "support/variables.h"
#include "weft/io/paths.h"

namespace weft::testing {
namespace {

// It writes each call to a file. FAULT says what it does at step 2 instead.
constexpr const char* kStandInClient = R"(
import json, os, time
from types import SimpleNamespace

def note(**call):
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps(call), file=calls)

def log(values, step):
    if step == 2:
        exec(os.environ.get("FAULT", ""))
    note(step=step, **values)

def init(**given):
    note(**given)
    return SimpleNamespace(id=given["id"] or os.urandom(4).hex(), url="http://127.0.0.1:1/run",
                           dir="kept/files", log=log, finish=note)

def setup():
    return SimpleNamespace(settings=SimpleNamespace(mode="online"))

def login(verify):
    return "NO_KEY" not in os.environ
)";

class Wandb : public TextRun {
 protected:
  void SetUp() override {
    TextRun::SetUp();
    dir_.write("wandb.py", kStandInClient);
  }

  Strings variables(const std::string& more = "NOTHING=") const {
    return {"PYTHONPATH=" + dir_.path(), "CALLS=" + dir_.path("calls"), more};
  }
  Outcome logged(const std::string& keys, const std::string& variable = "NOTHING=") const {
    return run_weft(command("run", "enable_wandb=true " + keys), {}, "", variables(variable));
  }
  std::vector<Json> calls() const { return json_lines(dir_.path("calls")); }
};

TEST_F(Wandb, GetsEveryRecordOnceFromTwoRanks) {
  const Outcome outcome =
      run_weft(mpirun(2) + command("run",
                                   "enable_wandb=true wandb_run_name=first steps=3 eval_interval=2 "
                                   "grain_eval_files=" +
                                       dir_.path("train.txt")),
               {}, "", variables("M_HF_ACCESS_TOKEN=not-a-real-token"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  std::vector<Json> expected = json_lines(dir_.path("run.jsonl"));
  ASSERT_EQ(expected.size(), 5);
  for (Json& record : expected) record.erase("run_name");
  expected.push_back({{"exit_code", 0}});
  const std::vector<Json> made = calls();
  EXPECT_EQ(std::vector(made.begin() + 1, made.end()), expected);
  EXPECT_EQ(made[0]["project"], "maxtext");
  EXPECT_EQ(made[0]["name"], "first");
  EXPECT_EQ(made[0]["config"]["base_emb_dim"], 32);
  EXPECT_THAT(contents_of(dir_.path("calls")), Not(HasSubstr("not-a-real-token")));
}

TEST_F(Wandb, AStoppedRunFinishesAndIsContinued) {
  Weft first(command("run", "enable_wandb=true steps=100000 num_epoch=100000"), {}, "",
             variables());
  first.await("completed step: 1,");
  first.signal(SIGTERM);
  EXPECT_EQ(first.finish().status, 128 + SIGTERM);
  EXPECT_EQ(calls().back()["exit_code"], 255);
  const size_t earlier = calls().size();
  const size_t steps = series("run", "learning/loss").size();

  EXPECT_EQ(logged(fmt::format("steps={} num_epoch=100000", steps + 1)).status, 0);
  const std::vector<Json> made = calls();
  EXPECT_EQ(made[0]["id"], nullptr);
  EXPECT_EQ(made.at(earlier)["id"], trim(contents_of(dir_.path("run/wandb_run_id"))));
  EXPECT_EQ(made.at(earlier + 1)["step"], steps);
}

TEST_F(Wandb, AClientThatCannotStartIsAnErrorBeforeAnyStep) {
  const auto expect_error = [&](const std::string& variable, const std::string& remedy) {
    const Outcome outcome = logged("", variable);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(remedy));
    EXPECT_FALSE(path_exists(dir_.path("run.jsonl")));
  };
  expect_error("WEFT_PYTHON=" + dir_.path("none"), "Set WEFT_PYTHON");
  expect_error("NO_KEY=1", "wandb login");
  dir_.write("wandb.py", "raise ModuleNotFoundError(name='wandb')");
  expect_error("NOTHING=", "-m pip install wandb");
}

TEST_F(Wandb, AClientThatDiesCostsOnlyAWarning) {
  const Outcome outcome = logged("steps=5", "FAULT=os._exit(1)");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, mentions("warning: W&B's client has failed", "wandb sync kept"));
  EXPECT_EQ(series("run", "learning/loss").size(), 5);
}

// The client sleeps until the test lets it go on, so a send that waited for it would never return.
TEST_F(Wandb, AClientThatStallsHoldsUpNothingAndLosesNothing) {
  const ScopedVariables set(
      variables("FAULT=while not os.path.exists(os.environ['CALLS'] + '.go'): time.sleep(0.01)"));
  constexpr int64_t kSteps = 300;
  const std::string name(4000, 'x');  // Together, more than a socket holds.
  WandbRun run({.project = "looms"});
  run.start(0);
  for (int64_t step = 0; step < kSteps; ++step)
    MetricsObserver::notify(step, dump_json({{"step", step}, {"run_name", name}}));
  dir_.write("calls.go", "");
  run.finish(0);
  EXPECT_EQ(calls().size(), kSteps + 2);
}

TEST(MetricsObservers, OneThatThrowsBecomesAnErrorAndIsNotCalledAgain) {
  Strings lines;
  MetricsObserver outer([&](int64_t, std::string_view line) { lines.emplace_back(line); });
  {
    MetricsObserver inner([](int64_t, std::string_view) { throw std::range_error("full"); });
    EXPECT_THAT(error_of([] { MetricsObserver::notify(3, "a"); }), mentions("step 3", "full"));
    EXPECT_THROW(std::rethrow_exception(inner.failure()), std::range_error);
    MetricsObserver::notify(4, "b");
  }
  MetricsObserver::notify(5, "c");
  EXPECT_THAT(lines, ElementsAre("a", "b", "c"));
  EXPECT_EQ(outer.failure(), nullptr);
}

}  // namespace
}  // namespace weft::testing
