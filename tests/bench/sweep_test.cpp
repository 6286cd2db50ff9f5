#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "support/bench_run.h"
#include "support/errors.h"
#include "support/tags.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

class Sweeps : public BenchRun {
 protected:
  // A run that opens it waits for ever, and takes no notice of SIGTERM's first request.
  std::string pipe() const {
    mkfifo(dir_.path("pipe").c_str(), 0600);
    return dir_.path("pipe");
  }

  Strings names(const std::string& filters = "") const {
    Strings found;
    for (const Json& row : rows(filters)) found.push_back(row["case"]);
    return found;
  }

  bool becomes(bool has_reader) const {
    for (int i = 0; i < 6000; ++i) {
      const bool is_running =
          std::ranges::any_of(list_directory("/proc"), [&](const std::string& process) {
            try {
              return parse_integer(process) &&
                     contents_of("/proc/" + process + "/cmdline").find(dir_.path("pipe")) !=
                         std::string::npos;
            } catch (const Error&) {
              return false;
            }
          });
      if (is_running == has_reader) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return false;
  }

  // Puts a script first on the PATH.
  std::string program(const std::string& name, const std::string& script) const {
    chmod(dir_.write("bin/" + name, "#!/bin/bash\n" + script).c_str(), 0700);
    return "PATH=" + dir_.path("bin") + ':' + std::getenv("PATH");
  }
};

SUITE_THREADED(Sweeps);

TEST_F(Sweeps, TheNightlyRecipeGivesAnEstimateAndARowForEachOf24) {
  const Outcome outcome = bench(source_path("configs/recipes/nightly.yml") + " stages=simulate");
  ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  const Json all = rows();
  ASSERT_EQ(all.size(), 24);
  for (const Json& row : all) {
    const std::vector<Json> costs = json_lines(
        join_path(row["logs_artifact_directory"].get<std::string>(), "estimated_cost_ns.jsonl"));
    EXPECT_DOUBLE_EQ(costs.at(0)["metrics"]["estimated_cost_ns"],
                     1e9 * row["metrics_step_time"].get<double>());
  }
  const Json row = rows("--filter 52b-8xv4-384").at(0);
  EXPECT_EQ(row["hardware_num_chips"], 8 * 192);
  EXPECT_EQ(row["hardware_num_nodes"], 8 * 48);
  EXPECT_EQ(row["benchmark_type"], "simulate");
  EXPECT_EQ(rows("--hardware v5e --model 1*").size(), 8);
}

TEST_F(Sweeps, AResultCountsOnlyForTheStagesThatGaveIt) {
  const std::string one = source_path("configs/recipes/nightly.yml") + " --filter 52b-8xv4-384 ";
  ASSERT_EQ(bench(one + "stages=simulate").status, 0);
  bench(one + "stages=[compile,simulate] timeout_seconds=1 --resume");
  EXPECT_EQ(rows().size(), 2);
}

TEST_F(Sweeps, FailuresGetRowsAndStopNothing) {
  const std::string file = recipe(fmt::format(R"(timeout_seconds: 8
concurrency: 2
overrides:
  a-hung: {{metrics_file: {}}}
  b-bad: {{head_dim: "<&>"}}
  c-good: {{}}
quarantined: "*hung")",
                                              pipe()));
  const Outcome outcome = bench(file + " --junit " + dir_.path("junit.xml"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("1 passed, 1 failed, 1 failed in quarantine"));
  EXPECT_THAT(names(), ElementsAre("default-b-bad", "default-c-good", "default-a-hung"));
  EXPECT_EQ(rows("--failed").at(1)["result_error"], "train timed out after 8s");
  EXPECT_THAT(rows("--failed").at(0)["result_error"].get<std::string>(), HasSubstr("head_dim"));
  EXPECT_THAT(contents_of(dir_.path("junit.xml")),
              mentions(R"(tests="3" failures="1" errors="0" skipped="1")",
                       "<skipped message=\"quarantined: train timed", "&#60;&#38;&#62;"));
  EXPECT_TRUE(becomes(false));
  EXPECT_EQ(bench(file + " quarantined=*bad --exclude *hung").status, 0);
}

TEST_F(Sweeps, AKilledRunnerTakesItsCaseAlongAndIsResumed) {
  const std::string file =
      recipe(fmt::format("overrides: {{a: , b: {{metrics_file: {}}}, c: }}", pipe()));
  for (const int signal : {SIGKILL, SIGINT}) {
    Weft runner(command(file));
    ASSERT_TRUE(becomes(true));
    EXPECT_THAT(bench(file).err, HasSubstr("another `weft bench` is running sweep"));
    runner.signal(signal);
    EXPECT_EQ(runner.finish().status, signal == SIGKILL ? -SIGKILL : 130);
    ASSERT_TRUE(becomes(false));
    EXPECT_THAT(names(), ElementsAre("default-a"));
  }
  remove_file(dir_.path("pipe"));
  EXPECT_THAT(bench(file).out, HasSubstr("3 passed"));
  EXPECT_THAT(names(), ElementsAre("default-a", "default-b", "default-c"));
  EXPECT_EQ(rows()[0]["experiment_id"], rows()[2]["experiment_id"]);
  EXPECT_EQ(bench(file + " --resume").status, 0);
  EXPECT_EQ(names().size(), 3);
  EXPECT_EQ(bench(file + " --filter *-a").status, 0);
  EXPECT_NE(rows()[0]["experiment_id"], rows().at(3)["experiment_id"]);
}

TEST_F(Sweeps, ARunOnOtherDevicesIsNotRecordedAsTheTopologys) {
  EXPECT_THAT(bench(recipe("topologies: v5e-1") + " hardware=cpu").out,
              HasSubstr("which is not 1 of v5e-1"));
}

TEST_F(Sweeps, MpirunStartsAProcessForEachDevice) {
  const Strings all = words(mpirun(2));
  Json options = Strings(all.begin() + 3, all.end() - 1);
  options.erase(options.begin() + 2, options.begin() + 4);  // --bind-to none
  const Outcome outcome =
      bench(recipe("launcher: mpirun\ntopologies: cpu-2\nlauncher_args: " + dump_json(options)));
  ASSERT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_EQ(rows()[0]["hardware_num_nodes"], 2);
  EXPECT_EQ(rows()[0]["workload_gbs"], 4);
}

TEST_F(Sweeps, AProxysPasswordReachesTheCaseAndNoRecord) {
  const std::string file = recipe(R"(launcher: mpirun
topologies: cpu-1
env: {HTTPS_PROXY: "http://me:hunter2@127.0.0.1:1", all_proxy: 'me:hunter2/"@127.0.0.1:1'})");
  const std::string launcher = program(
      "mpirun", fmt::format(R"(echo "$HTTPS_PROXY" >{}; echo "$@" >{}; echo "$all_proxy"; exit 1)",
                            dir_.path("variable"), dir_.path("arguments")));
  const Outcome outcome = bench(file + " --junit " + dir_.path("junit.xml"), {launcher});
  EXPECT_EQ(contents_of(dir_.path("variable")), "http://me:hunter2@127.0.0.1:1\n");
  EXPECT_THAT(rows().at(0)["configs_env"].get<std::string>(), HasSubstr("http://<hidden>@127"));
  EXPECT_THAT(outcome.out, HasSubstr("status 1: <hidden>@127"));
  for (const std::string& record :
       {outcome.out + outcome.err, bench(file + " --dry-run").out,
        contents_of(dir_.path("arguments")), contents_of(dir_.path("junit.xml")),
        contents_of(dir_.path("out/results.db"))})
    EXPECT_EQ(record.find("hunter2"), std::string::npos);
}

TEST_F(Sweeps, ACaseThatNamesNoDataAsksForRandomTokens) {
  const std::string file = dir_.write("bare.yml", "keys: {steps: 2, enable_checkpointing: false}");
  const Outcome outcome = bench(file + ' ' + tiny());
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_THAT(bench(file + " --dry-run").out, HasSubstr(" dataset_type=synthetic"));
  dir_.write("data.yml", "hf_train_files: a.txt");
  for (const char* data : {"grain_train_files=a.txt", "config=data.yml", "env={M_HF_PATH: a}"})
    EXPECT_THAT(run_weft(command(file + " --dry-run"), {data}).out,
                ::testing::AllOf(HasSubstr(" train "), Not(HasSubstr("synthetic"))));
}

TEST_F(Sweeps, AJobSetIsAwaitedAndAlwaysDeleted) {
  const std::string file = recipe(
      "launcher: jobset\ntopologies: v5e-4\njobset: {image: weft}\nlauncher_args: [-n, team]\n"
      "timeout_seconds: 2\nbase_output_directory: " +
      dir_.path("shared"));
  const auto ending_as = [&](const std::string& state) {
    dir_.write("calls", "");
    return bench(file, {program("kubectl", fmt::format(R"(echo "$2 $3" >> {}
if [[ $3 == get ]]; then printf '{}'; elif [[ $3 == logs ]]; then echo "error: no chip"; fi)",
                                                       dir_.path("calls"), state))})
        .out;
  };
  EXPECT_THAT(ending_as("Failed"), HasSubstr("train failed with status 1: no chip"));
  EXPECT_EQ(contents_of(dir_.path("calls")),
            "team delete\nteam apply\nteam get\nteam logs\nteam delete\n");
  EXPECT_THAT(ending_as(""), HasSubstr("timed out"));
  EXPECT_TRUE(contents_of(dir_.path("calls")).ends_with("team delete\n"));
  EXPECT_THAT(ending_as("Completed"),
              HasSubstr("shared/sweep-"));  // Where it looks for the events.
}

// Each scheduler holds the case for longer than its timeout, and then it fails at once.
TEST_F(Sweeps, TimeInAQueueIsNotTheRuns) {
  const std::string path = program("srun", R"(echo "srun: job 7 queued and waiting for resources"
sleep 1.6; echo "srun: job 7 has been allocated resources"; echo "error: it ran"; exit 1)");
  program("kubectl", fmt::format(R"(case $1 in
apply) echo $(($(date +%s%3N) + 1600)) > {0} ;;
get) (($(date +%s%3N) < $(< {0}))) && printf 'true ' || printf 'false Failed' ;;
logs) echo "error: it ran" ;;
esac)",
                                 dir_.path("admission")));
  const std::string file = recipe(
      "timeout_seconds: 1\ntopologies: v5e-4\njobset: {image: weft}\n"
      "base_output_directory: " +
      dir_.path("shared"));
  const auto start = [&](const std::string& launcher) {
    return Weft(
        fmt::format("bench {} launcher={} --output {}", file, launcher, dir_.path(launcher)), {},
        "", {path});
  };
  Weft on_slurm = start("slurm");
  EXPECT_THAT(start("jobset").finish().out, HasSubstr("status 1: it ran"));
  EXPECT_THAT(on_slurm.finish().out, HasSubstr("status 1: it ran"));
}

}  // namespace
}  // namespace weft::testing
