#include "weft/plan/search.h"
#include "support/tags.h"

#include <set>

#include "support/text_run.h"
#include "weft/plan/fit.h"

namespace weft::testing {
namespace {

const std::string kLlama = " model_name=llama3.1-8b max_target_length=4096 ";

Json plan_of(const std::string& keys) {
  const Outcome outcome = run_weft("plan --json " + keys);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return parse_json(outcome.out);
}

Config config_from(const Json& layout) { return load_config({layout["args"].get<Strings>()}); }

TEST(Plan, ListsLayoutsThatSimulateAsTheySay) {
  const TempDir dir;
  const Json layouts = plan_of(kLlama +
                               "compile_topology=tpu7x-16 --global-batch-tokens 1048576 --tokens "
                               "1e12 --chip-hour-price 2 hf_access_token=hf_secret");
  ASSERT_EQ(layouts.size(), 5);
  EXPECT_THAT(dump_json(layouts), Not(HasSubstr("hf_secret")));
  const double first = layouts[0]["step_time_seconds"];
  std::set<std::string> meshes;
  for (const Json& layout : layouts) {
    const Json alone = parse_json(run_weft("simulate --json base_output_directory=" + dir.path(),
                                           layout["args"].get<Strings>())
                                      .out);
    EXPECT_EQ(alone["step_time_seconds"], layout["step_time_seconds"]);
    EXPECT_EQ(alone["peak_memory_bytes"], layout["peak_memory_bytes"]);
    EXPECT_LE(alone["peak_memory_bytes"].get<double>(),
              0.9 * alone["capacity_bytes"].get<double>());
    EXPECT_EQ(config_from(layout).integer("global_batch_size_to_train_on"), 256);
    EXPECT_EQ(layout.contains("why"), !meshes.empty());
    meshes.insert(layout["mesh"].get<std::string>());
    const double seconds = layout["step_time_seconds"];
    if (layout["extra_uncertainty"] == 0 && layouts[0]["extra_uncertainty"] == 0) {
      const double apart = 1 + layout["resolution"].get<double>();
      EXPECT_GE(seconds * apart, first);
      EXPECT_EQ(layout["rank"] == 1, seconds <= first * apart);
    }
    // Sixteen devices are eight chips.
    const double hours = 1e12 / 1048576 * seconds / 3600;
    EXPECT_NEAR(layout["days"].get<double>(), hours / 24, 1e-6);
    EXPECT_NEAR(layout["cost"].get<double>(), hours * 8 * 2, 1e-6);
    for (const std::string end : {"low", "high"}) {
      const double end_hours =
          1e12 / 1048576 * alone.at("step_time_" + end + "_seconds").get<double>() / 3600;
      EXPECT_NEAR(layout["days_" + end].get<double>(), end_hours / 24, 1e-6);
      EXPECT_NEAR(layout["cost_" + end].get<double>(), end_hours * 8 * 2, 1e-6);
    }
  }
  EXPECT_GT(meshes.size(), 1);
}

// The search keeps the layers in a loop, and a run on GPUs may unroll them.
TEST(Plan, OnGpusEveryLayoutShownIsTheRunThatItsArgumentsGive) {
  const TempDir dir;
  for (const Json& layout :
       plan_of(tiny() + " compile_topology=h100-2 remat_policy=auto --count 14")) {
    const Json alone = parse_json(run_weft("simulate --json base_output_directory=" + dir.path(),
                                           layout["args"].get<Strings>())
                                      .out);
    for (const char* field : {"step_time_seconds", "peak_memory_bytes", "remat_policy"})
      EXPECT_EQ(alone[field], layout[field]) << layout["args"];
  }
}

TEST(Plan, MarksALayoutInsideTheMarginIfNoOtherFits) {
  const std::string keys = kLlama +
                           "compile_topology=v5p-32 ici_fsdp_parallelism=-1 ici_data_parallelism=1 "
                           "ici_tensor_parallelism=1 ici_context_parallelism=1 "
                           "ici_pipeline_parallelism=1 per_device_batch_size=1 remat_policy=full "
                           "optimizer_memory_host_offload=false ";
  const Json roomy = plan_of(keys).at(0);
  EXPECT_EQ(roomy["inside_memory_margin"], false);
  const std::string tight =
      keys +
      fmt::format("memory_limit_bytes={} ", roomy["peak_memory_bytes"].get<int64_t>() * 100 / 95);
  const Outcome outcome = run_weft("plan " + tight);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("INSIDE THE MARGIN"));
  EXPECT_THAT(outcome.err, mentions("may not fit", "10% to spare is compile_topology=v5p-64"));
  EXPECT_EQ(plan_of(tight).at(0)["inside_memory_margin"], true);
  EXPECT_EQ(plan_of(tight + "--memory-margin 4%").at(0)["inside_memory_margin"], false);
}

TEST(Plan, KeepsWhatTheUserSet) {
  for (const Json& layout :
       plan_of(kLlama + "compile_topology=v5p-64 compile_topology_num_slices=2 "
                        "ici_fsdp_parallelism=4 dcn_pipeline_parallelism=2 "
                        "remat_policy=save_qkv_proj per_device_batch_size=2")) {
    const Config config = config_from(layout);
    EXPECT_EQ(config.value("ici_mesh")["fsdp"], 4);
    EXPECT_EQ(config.value("dcn_mesh")["stage"], 2);
    EXPECT_EQ(config.text("remat_policy"), "save_qkv_proj");
    EXPECT_EQ(config.integer("global_batch_size_to_train_on"), 128);
  }
}

SWEEP();
TEST(Plan, TakesABatchThatTheDevicesDoNotDivide) {
  for (const int64_t rows : {1, 7, 64}) {
    if (rows != 7 && !is_full_sweep()) continue;
    const auto best = plan::search_layouts({{words(kLlama + "compile_topology=v4-384")}, ""},
                                           static_cast<double>(rows * 4096))
                          .at(0);
    EXPECT_EQ(best.run.tokens, rows * 4096);
  }
}

TEST(Plan, NamesTheSmallestSliceWhenNothingFits) {
  const std::string keys =
      "plan model_name=llama3.1-70b optimizer_memory_host_offload=false compile_topology=";
  const Outcome outcome = run_weft(keys + "v6e-4 --json");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "[]\n");
  // Weights, gradients and moments take 1,051 GiB, and 32 chips have 1,000.
  EXPECT_THAT(outcome.err, mentions("no layout fits", "compile_topology=v6e-64"));
}

TEST(Plan, RefusesWhatCannotBeKept) {
  const auto refusal = [](const std::string& more) {
    return run_weft("plan compile_topology=v5e-16" + kLlama + more).err;
  };
  EXPECT_THAT(refusal("ici_tensor_parallelism=3"),
              mentions("ici_tensor_parallelism=3", "16 devices"));
  EXPECT_THAT(refusal("--global-batch-tokens 1000000"), HasSubstr("999424"));
  EXPECT_THAT(refusal("--global-batch-tokens 4096 per_device_batch_size=1"),
              HasSubstr("per_device_batch_size=1"));
  EXPECT_THAT(refusal("--tokens nan"), HasSubstr("positive"));
  EXPECT_THAT(refusal("--memory-margin 0.1"), HasSubstr("percentage"));
  EXPECT_THAT(refusal("--memory-margin ten"), HasSubstr("--memory-margin"));
  EXPECT_THAT(refusal("--chip-hour-price 2"), HasSubstr("--tokens"));
}

SWEEP();
TEST(Plan, FindsALayoutNoSlowerThanAPublishedOne) {
  SKIP_WITHOUT_REFERENCE("published-runs.tsv");
  int runs = 0;
  for (const std::string& line : split(contents_of(reference_path("published-runs.tsv")), '\n')) {
    if (line.find("-1x") == std::string::npos) continue;
    if (runs++ % 4 != 0 && !is_full_sweep()) continue;
    Strings keys = words(split(line, '\t')[2]);
    const plan::Setup setup({keys}, "");
    const plan::Run published = trace_run(setup.config(), setup.hardware);
    std::erase_if(keys, [](const std::string& key) {
      return key.starts_with("ici_") || key.starts_with("per_device") || key.starts_with("remat") ||
             key.ends_with("=offload");
    });
    // Those runs kept no margin, and the winner may be a simpler layout than the fastest.
    const double seconds = plan::Estimate(published, setup.hardware).seconds;
    EXPECT_TRUE(std::ranges::any_of(plan::search_layouts({{keys}, ""}, published.tokens, 0),
                                    [&](const plan::Candidate& one) {
                                      return one.estimate.fits() && one.estimate.seconds <= seconds;
                                    }))
        << line;
  }
  EXPECT_GE(runs, 8);
}

}  // namespace
}  // namespace weft::testing
