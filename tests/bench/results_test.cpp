#include <random>

#include "support/bench_run.h"
#include "support/errors.h"
#include "weft/base/threads.h"
#include "weft/bench/listing.h"
#include "weft/bench/summary.h"

namespace weft::testing {
namespace {

bench::Result result_of(const std::string& name, double seconds) {
  bench::Result result = {"recipe", name, "keys"};
  for (const bench::Column& column : bench::columns()) {
    if (column.is_required)
      result.row[column.name] = column.type == "STRING" ? Json("x") : Json(true);
  }
  result.row.update({{"run_id", bench::random_digits(32)}, {"metrics_step_time", seconds}});
  return result;
}

class Results : public BenchRun {
 protected:
  std::string path() const { return dir_.path("out/results.db"); }
};

TEST_F(Results, HaveMaxTextsColumns) {
  SKIP_WITHOUT_REFERENCE("run-summary-schema.tsv");
  const Strings lines = split(trim(contents_of(reference_path("run-summary-schema.tsv"))), '\n');
  ASSERT_EQ(bench::columns().size(), lines.size() - 1);
  for (size_t i = 1; const bench::Column& column : bench::columns()) {
    EXPECT_TRUE(lines[i++].starts_with(column.name + '\t' + column.type +
                                       (column.is_required ? "\trequired" : "\toptional")));
  }
}

TEST_F(Results, LeaveWarmUpAndProfiledStepsOutOfTheTimings) {
  const auto figures = [](int steps, const std::string& profiler) {
    History history = {.texts = {{"profiler", profiler},
                                 {"skip_first_n_steps_for_profiler", "14"},
                                 {"profiler_steps", "6"}}};
    for (int step = 0; step < steps; ++step) {
      history.scalars["perf/step_time_seconds"].add(step, static_cast<float>(step));
      history.scalars["perf/per_device_tokens_per_sec"].add(step, static_cast<float>(step * step));
    }
    return bench::training_figures(history);
  };
  EXPECT_EQ(figures(20, "")["metrics_step_time"], 14.5);
  EXPECT_EQ(figures(20, "xplane")["metrics_step_time"], 11.5);
  EXPECT_EQ(figures(20, "xplane")["metrics_tokens_per_second"], (100 + 121 + 144 + 169) / 4.0);
  EXPECT_EQ(figures(20, "xplane")["metrics_e2e_time"], 190);
  EXPECT_EQ(figures(4, "")["metrics_step_time"], 2);
}

TEST_F(Results, TakeConcurrentWritersFromTheFirstMoment) {
  for_each_on_threads(8, 8, [&](int64_t writer) {
    for (int i = 0; i < 10; ++i)
      bench::Store(path()).add(result_of(std::to_string(writer), 1), bench::Dataset{"p", "d"});
  });
  EXPECT_EQ(rows().size(), 80);
  EXPECT_EQ(bench::Store(path()).queued_uploads().size(), 80);
}

TEST_F(Results, FlagOnlyWhatLiesBeyondACasesOwnNoise) {
  const bench::Store store(path());
  for (const double seconds : {1.0, 1.001, 0.999, 1.0, 1.05})
    store.add(result_of("steady", seconds), std::nullopt);
  for (const double seconds : {1.0, 1.1, 0.9, 1.05, 1.15})
    store.add(result_of("noisy", seconds), std::nullopt);
  for (const double seconds : {1.0, 1.0, 1.0, 2.0, 0.5})
    store.add(result_of("mended", seconds), std::nullopt);
  const Outcome outcome = bench("results --regressions --report " + dir_.path("history.html"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(split(outcome.out, '\n'),
              ElementsAre(HasSubstr("case"), mentions("steady", "REGRESSION, 5.0%"), ""));
  EXPECT_EQ(bench("results --regressions --filter noisy").status, 0);
  EXPECT_EQ(rows("--filter mended")[3]["regression"], 1);
  EXPECT_THAT(contents_of(dir_.path("history.html")),
              mentions("recipe, steady: seconds a step", "regression: 1.05 at run 5"));
}

TEST_F(Results, RarelyFlagPureNoise) {
  std::mt19937 random(1);
  std::normal_distribution<double> seconds(1, 0.05);
  std::vector<bench::Result> results(2000, result_of("case", 1));
  for (bench::Result& result : results) result.row["metrics_step_time"] = seconds(random);
  EXPECT_GT(std::ranges::count(bench::regressions(results), 0.0), 1980);
}

TEST_F(Results, KeepTextAsText) {
  bench::Result result = result_of("'); DROP TABLE cases; --", 1);
  result.row.update({{"result_success", false}, {"result_error", "=1+1,\"<i>\"\n\x1B[2J"}});
  bench::Store(path()).add(result, std::nullopt);
  EXPECT_EQ(rows().at(0)["result_error"], result.row["result_error"]);
  EXPECT_THAT(bench("results --csv").out, HasSubstr(",\"'=1+1,\"\"<i>\"\"\n"));
  EXPECT_THAT(bench("results --report " + dir_.path("page")).out, Not(HasSubstr("\x1B")));
  EXPECT_THAT(contents_of(dir_.path("page")), mentions("&#60;i&#62;", "DROP TABLE"));
}

TEST_F(Results, OpenVersionOneAndRefuseOtherFiles) {
  EXPECT_THAT(bench("results").err, HasSubstr("there are no results"));
  dir_.write("out/results.db", contents_of(source_path("tests/fixtures/results-v1.db")));
  EXPECT_EQ(rows().size(), 2);
  EXPECT_EQ(rows("--failed").size(), 1);
  EXPECT_EQ(rows().at(0)["metrics_num_steps"], 20);
  EXPECT_EQ(bench::Store(path()).queued_uploads().size(), 2);
  bench::Sqlite(path()).run("PRAGMA user_version = 2");
  EXPECT_THAT(bench("results").err, HasSubstr("use a later release"));
  bench::Sqlite(path()).run("PRAGMA application_id = 1");
  EXPECT_THAT(bench("results").err, HasSubstr("another program's database"));
  dir_.write("out/results.db", std::string(200, 'x'));
  EXPECT_THAT(bench(recipe("")).err, HasSubstr("not a database"));
  EXPECT_EQ(contents_of(path()), std::string(200, 'x'));
}

}  // namespace
}  // namespace weft::testing
