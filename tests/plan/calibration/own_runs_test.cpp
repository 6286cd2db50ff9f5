// `weft calibrate --runs`, on tables and on runs' folders.
#include <filesystem>

#include "support/services.h"
#include "support/text_run.h"
#include "weft/config/key_table.h"
#include "weft/metrics/event_writer.h"
#include "weft/plan/calibration/fitted_chips.h"
#include "weft/plan/calibration/run_folders.h"
#include "weft/plan/calibration/steady_steps.h"
#include "weft/plan/calibration/step_keys.h"

namespace weft::testing {
namespace {

using ::testing::Not;

TEST(RunTables, ReadHoweverASpreadsheetSavedThem) {
  const TempDir dir;
  for (const char* text :
       {"name\tstep_seconds\targs\tnote\na\t1.5\tx=[1,2] y=3\t\"so\" they say\n",
        "\xEF\xBB\xBFOur runs,,\r\n\r\nArgs,Name,Step Seconds\r\n\"x=[1,2] y=3\",a,1.5\r\n,,\r\n",
        "name;step_seconds;args;note\n a ; 1,5 ;x=[1,2]  y=3;\"two\nlines\"\n"}) {
    const std::vector<plan::Measurement> rows = plan::read_run_table(dir.write("runs", text));
    ASSERT_EQ(rows.size(), 1) << text;
    EXPECT_EQ(rows[0].name, "a");
    EXPECT_EQ(rows[0].seconds, 1.5);
    EXPECT_EQ(rows[0].arguments, (Strings{"x=[1,2]", "y=3"}));
  }
  const auto refusal = [&](const std::string& row) {
    return error_of(
        [&] { plan::read_run_table(dir.write("t", "name,step_seconds,args\n" + row)); });
  };
  EXPECT_THAT(refusal("a,1,x=[1,2]\n"), mentions("t:2", "more cells"));
  EXPECT_THAT(refusal("a,1,\"x=1\nb,2,x=2\n"), mentions("t:2", "never closed"));
  EXPECT_THAT(refusal("a,0,x=1\n"), mentions("t:2", "positive"));
}

History reported(const std::vector<float>& seconds, int64_t first_step = 0) {
  History start;
  for (int64_t step = first_step; const float one : seconds)
    start.scalars["perf/step_time_seconds"].add(step++, one);
  return start;
}

plan::SteadySteps steady_in(const std::vector<History>& starts) {
  plan::SteadySteps steps;
  for (const History& start : starts) steps.add(start);
  return steps;
}

TEST(SteadyTimes, LeaveOutWhatIsNotTheProgramsOwn) {
  // Each 9 has a cause: two of warm-up, two profiled, and one after an evaluation and after a save.
  History first = reported({9, 9, 1, 9, 9, 1, 9, 1, 9, 1});
  first.texts = {
      {"profiler", "xplane"}, {"skip_first_n_steps_for_profiler", "3"}, {"profiler_steps", "2"}};
  first.scalars["eval/avg_loss"] = {{5}, {2}};
  first.scalars["goodput/checkpoint_seconds"] = {{0, 2, 8, 10}, {0, 0, 3, 3}};
  const plan::SteadySteps steps = steady_in({first, reported({9, 1, 1}, 10)});
  EXPECT_EQ(steps.count(), 6);
  EXPECT_EQ(steps.median(), 1);

  History ramped = reported({1, 1, 1, 1, 9, 2, 2, 2});
  ramped.texts["rampup_end_step"] = "4";
  EXPECT_EQ(steady_in({ramped}).median(), 2);
}

TEST(SteadyTimes, AreRefusedWithTheReason) {
  const auto refusal = [](const History& start) {
    return error_of([&] { steady_in({start}).median(); });
  };
  EXPECT_THAT(refusal(reported({9, 1, 1})), mentions("2 of its 3 step(s)"));
  EXPECT_THAT(refusal(reported({9, 1, 2, 1, 2})), mentions("unsteady"));
  History fed = reported({60, 1, 1, 1, 1});
  fed.scalars["goodput/data_wait_seconds"] = {{0, 1, 5}, {0, 50, 50}};
  EXPECT_EQ(steady_in({fed}).median(), 1) << "only the first step waited";
  fed.scalars["goodput/data_wait_seconds"].values[2] = 52;
  EXPECT_THAT(refusal(fed), mentions("50% of its steps waiting for data"));
}

TEST(StoredKeys, BuildTheSameStepWithoutPathsOrSecrets) {
  for (const std::string& keys :
       {// 16 layers and heads of 128 are the defaults, and not the preset's.
        std::string("model_name=gemma2-2b override_model_config=true base_num_decoder_layers=16 "
                    "head_dim=128 scan_layers=true max_target_length=256"),
        tiny("ici_pipeline_parallelism=2 num_pipeline_microbatches=4 remat_policy=custom "
             "mlpwo=offload"),
        tiny("use_sft=true lora.enable_lora=true max_target_length=2048 hf_path=private-data "
             "hf_access_token=private-token base_output_directory=private-folder")}) {
    const plan::Setup setup({words(keys + " compile_topology=h100-4")}, "");
    const Config config = setup.config();
    Strings stored = plan::step_arguments(config);
    EXPECT_THAT(join(stored, " "), Not(HasSubstr("private")));
    stored.emplace_back("compile_topology=h100-4");
    const plan::Estimate original(trace_run(config, setup.hardware), setup.hardware);
    const plan::Estimate again(plan::trace_stored_run({.arguments = stored}, setup.hardware).run,
                               setup.hardware);
    EXPECT_EQ(again.seconds, original.seconds) << join(stored, " ");
    EXPECT_EQ(again.memory.on_device(), original.memory.on_device());
  }
}

class OwnRuns : public ::testing::Test {
 protected:
  using Texts = std::map<std::string, std::string>;

  Outcome run(const std::string& command) const {
    return run_weft(command, {}, "", {"WEFT_CACHE_DIR=" + dir_.path("cache"), "WEFT_CALIBRATION="});
  }

  Json estimate(const std::string& keys) const {
    const Outcome outcome = run("simulate --json base_output_directory=" + dir_.path("e") + keys);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out);
  }
  double seconds(const std::string& keys) const { return estimate(keys).at("step_time_seconds"); }

  static std::string on_cards(int embed) {
    return fmt::format(" compile_topology=h100-8 base_num_decoder_layers=2 base_emb_dim={} ",
                       embed);
  }

  static void write_events(const std::string& folder, const Texts& texts, double step_seconds) {
    EventWriter events(folder + "/tensorboard/run", 0);
    events.add_texts(0, texts);
    for (int step = 0; step < 8; ++step)
      events.add_scalars(step, {{"perf/step_time_seconds", step == 0 ? 99 : step_seconds}});
    events.flush();
  }

  // What a run on eight cards leaves, if it takes 1.3 times the built-in estimate. Gives that time.
  static double write_run(const std::string& folder, int embed,
                          const std::string& kind = "NVIDIA H100 80GB HBM3") {
    const plan::Setup setup({words(on_cards(embed) + "run_name=" + base_name(folder))}, "");
    const Config config = setup.config();
    const plan::Run traced = trace_run(config, setup.hardware);
    Texts texts;
    for (const Key& key : all_keys()) texts[key.name] = config.display(key.name);
    texts["compile_topology"] = "";
    texts.insert({{"devices", "8 x " + kind + " through XLA"},
                  {"device_kind", kind},
                  {"processes", "1"},
                  {"num_model_parameters", std::to_string(traced.parameters)}});
    const double real = 1.3 * plan::Estimate(traced, setup.hardware).seconds;
    write_events(folder, texts, real);
    return real;
  }

  size_t runs_held() const {
    size_t count = 0;
    for (const auto& chip : plan::read_calibration(dir_.path("cache/calibration.json")).chips)
      count += chip.runs.size();
    return count;
  }

  TempDir dir_;
};

TEST_F(OwnRuns, ImproveEstimatesUntilTheyAreForgotten) {
  const double unseen = write_run(dir_.path("aside/c"), 3072);
  write_run(dir_.path("out/a"), 2048);
  write_run(dir_.path("out/sweep/b"), 4096);
  write_run(dir_.path("out/other"), 1024, "NVIDIA L4");
  dir_.write("out/silent/checkpoints/0/manifest.json", "");
  const Outcome fitted = run("calibrate --runs " + dir_.path("out"));
  ASSERT_EQ(fitted.status, 0) << fitted.err;
  EXPECT_THAT(fitted.err, mentions("skipped other", "NVIDIA L4", "silent: it has no TensorBoard",
                                   "2 run(s), of which 2 are new"));

  const Json closer = estimate(on_cards(3072));
  EXPECT_NEAR(closer.at("step_time_seconds").get<double>() / unseen, 1, 0.08);
  EXPECT_LT(closer.at("step_time_low_seconds"), unseen);
  EXPECT_GT(closer.at("step_time_high_seconds"), unseen);
  const std::string said =
      run("plan --count 1 ici_fsdp_parallelism=8 per_device_batch_size=12 remat_policy=full" +
          on_cards(3072))
          .err;
  EXPECT_THAT(said, mentions("h100 is calibrated to 2 of your runs", "--forget h100"));
  EXPECT_THAT(said, Not(HasSubstr("fitting"))) << "the fit was kept";

  // A copy is the same run, and a new run adds to the earlier ones.
  std::filesystem::copy(dir_.path("out/a"), dir_.path("aside/copy"),
                        std::filesystem::copy_options::recursive);
  EXPECT_THAT(run("calibrate --runs " + dir_.path("aside")).err, mentions("of which 1 are new"));
  EXPECT_EQ(runs_held(), 3);

  EXPECT_THAT(run("calibrate --forget a z").err, mentions("no run or chip 'z'"));
  EXPECT_EQ(run("calibrate --forget a").status, 0);
  EXPECT_EQ(runs_held(), 2);
  EXPECT_EQ(run("calibrate --forget").status, 0);
  EXPECT_NEAR(1.3 * seconds(on_cards(3072)) / unseen, 1, 1e-9);
}

TEST_F(OwnRuns, GoToAFileToShareAndATableIsKeptOnlyOnRequest) {
  const double real = write_run(dir_.path("a"), 2048);
  const std::string table = dir_.write(
      "runs.tsv", fmt::format("name\tstep_seconds\targs\nrow\t{}\t{}\nlater\t1\t{}\n", real,
                              on_cards(2048), "compile_topology=v4-8 decoder_block=gemma4"));
  const Outcome printed = run("calibrate --runs " + table);
  EXPECT_EQ(printed.status, 0);
  EXPECT_THAT(printed.err, mentions("skipped later", "runs.tsv:3", "gemma4"));
  EXPECT_THAT(run("calibrate -o " + table + " --runs " + dir_.path("a")).err,
              mentions("would replace"));
  const std::string shared = dir_.path("team.json");
  EXPECT_EQ(run("calibrate -o " + shared + " --runs " + dir_.path("a")).status, 0);
  EXPECT_EQ(runs_held(), 0);
  EXPECT_NEAR(seconds(on_cards(2048) + "--hardware " + shared) / real, 1, 0.1);
  EXPECT_THAT(run("simulate compile_topology=v4-8 --hardware " + shared).err,
              mentions("calibrates h100"));
  EXPECT_EQ(run("calibrate --save --runs " + table).status, 0);
  EXPECT_NEAR(seconds(on_cards(2048)) / real, 1, 0.1);
}

TEST_F(OwnRuns, OfOneModelLeaveOutAnOutlierAndNarrowTheInterval) {
  const auto at_batch = [](int batch) {
    return on_cards(4096) + fmt::format("per_device_batch_size={} ", batch);
  };
  const Json before = estimate(at_batch(2));
  std::string table = "name\tstep_seconds\targs\n";
  const std::array slowdowns = {1.3, 1.3, 1.3, 1.3, 4.0, 1300.0};
  for (int batch = 1; const double slowdown : slowdowns) {
    table +=
        fmt::format("b{}\t{}\t{}\n", batch, slowdown * seconds(at_batch(batch)), at_batch(batch));
    ++batch;
  }
  EXPECT_THAT(run("calibrate --save --runs " + dir_.write("runs.tsv", table)).err,
              mentions("skipped b5", "time it again", "skipped b6", "is it in seconds"));
  const Json after = estimate(at_batch(2));
  const auto ratio = [](const Json& a, const Json& b) { return a.get<double>() / b.get<double>(); };
  EXPECT_NEAR(ratio(after["step_time_seconds"], before["step_time_seconds"]), 1.3, 0.04);
  EXPECT_LT(ratio(after["step_time_high_seconds"], after["step_time_seconds"]), 1.12);
}

TEST(Calibrations, KeepTwoChipsOfOneNameApart) {
  constexpr auto kFile = plan::ChipOrigin::kFile;
  plan::Hardware chip = plan::find_hardware("h100-8");
  plan::Calibration calibration;
  calibration.entry_for(kFile, chip).add({"run", "folder", 1});
  EXPECT_EQ(calibration.entry_for(kFile, chip).runs.size(), 1);
  chip.matrix_teraflops /= 2;
  EXPECT_THAT(error_of([&] { calibration.entry_for(kFile, chip); }), HasSubstr("another `name`"));
}

// A real run gives the record. Its times are too short to be steady, so they are replaced.
TEST_F(OwnRuns, OfThisProcessorAreFittedAgainWhenItsDescriptionChanges) {
  const std::string keys = tiny("backend=cpu cpu_device_count=2 dataset_type=synthetic");
  ASSERT_EQ(run("train enable_checkpointing=false run_name=real base_output_directory=" +
                dir_.path() + keys)
                .status,
            0);
  Texts texts = read_history(dir_.path("real"), {}).texts;
  EXPECT_EQ(parse_json(texts.at("step_choices")).at("remat_policy"), "none");
  const auto describe = [&](double speed) {
    dir_.write("cache/hardware.yml",
               fmt::format("name: local\nplatform: cpu\nmemory_gib: 8\nmemory_gb_per_second: 99\n"
                           "matrix_teraflops: {}\nvector_teraops: 9\nlink_gb_per_second: 99\n"
                           "network_gb_per_second: 1\nmatrix_efficiency: 1\n",
                           speed));
  };
  describe(1e-4);
  const double real = 1.2 * seconds(keys);
  write_events(dir_.path("out/here"), texts, real);
  // The same folder, started again elsewhere.
  texts["devices"] = "cpu (999 threads, NEON)";
  write_events(dir_.path("out/here"), texts, 9 * real);
  EXPECT_THAT(run("calibrate --runs " + dir_.path("out")).err,
              mentions("skipped real#2", "999 threads", "holds 1 run(s)"));
  EXPECT_NEAR(seconds(keys) / real, 1, 0.07);
  describe(0.7e-4);
  EXPECT_NEAR(seconds(keys) / real, 1, 0.07);
}

TEST_F(OwnRuns, AreReadFromABucket) {
  Services* services = nullptr;
  SKIP_WITHOUT_SERVICES(services);
  const double real = write_run("gs://bucket/calibrated/a", 2048);
  const std::vector<plan::RecordedRun> runs = plan::read_run_folders("gs://bucket/calibrated");
  ASSERT_EQ(runs.size(), 1);
  EXPECT_FLOAT_EQ(runs[0].measured.seconds, real);
}

TEST_F(OwnRuns, AFileOfVersionOneStillCalibrates) {
  const std::string fixture = source_path("tests/fixtures/calibration-v1.json");
  const std::string text = contents_of(fixture);
  EXPECT_EQ(calibration_text(plan::parse_calibration(text, "")), text);
  EXPECT_NEAR(seconds(on_cards(2048) + "--hardware " + fixture), 0.066, 0.006);
  dir_.write("cache/calibration.json", replace_all(text, "\"version\": 1", "\"version\": 2"));
  EXPECT_THAT(run("simulate" + on_cards(2048)).err,
              mentions("newer Weft", "WEFT_CALIBRATION=none"));
}

}  // namespace
}  // namespace weft::testing
