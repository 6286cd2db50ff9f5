// Estimates of real programs, against compilers and published runs.
#include <cmath>

#include "support/backends.h"
#include "support/families.h"
#include "support/learning.h"
#include "support/text_run.h"
#include "weft/config/builtin.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/model.h"
#include "weft/models/accounting.h"
#include "weft/plan/run_file.h"
#include "weft/plan/simulation.h"
#include "weft/train/training_plan.h"

namespace weft::testing {
namespace {

using plan::Estimate;

const std::string kChip =
    "name: mine\nplatform: tpu\nmemory_gib: 16\nmemory_gb_per_second: 800\nmatrix_teraflops: 200\n"
    "vector_teraops: 6\nlink_gb_per_second: 50\nnetwork_gb_per_second: 3\ntorus_axes: 2\n";

plan::Run run_of(const std::string& keys) {
  const plan::Setup setup({words(keys)}, "");
  return trace_run(setup.config(), setup.hardware);
}

Estimate estimate_of(const std::string& keys) {
  const plan::Run run = run_of(keys);
  return {run, plan::find_hardware(run.topology)};
}

double matmul_flops(const plan::Workload& workload, int body = 0) {
  double flops = 0;
  for (const plan::Task& task : workload[body].tasks) {
    if (task.activity == plan::Activity::kLoop)
      flops += static_cast<double>(task.steps) * matmul_flops(workload, task.body);
    for (const plan::Matmul& product : task.products) {
      if (task.activity == plan::Activity::kMatrix)
        flops +=
            2 * product.count * static_cast<double>(product.rows * product.columns * product.depth);
    }
  }
  return flops;
}

TEST(Simulation, FindsSixFlopsForEachActiveWeightAndToken) {
  const std::string keys =
      " compile_topology=v5p-64 per_device_batch_size=4 max_target_length=8192 remat_policy=none ";
  // MaxText's count for this batch is 1,299.00 TFLOPs.
  for (const char* mesh : {"", "ici_tensor_parallelism=4", "ici_context_parallelism=8"})
    EXPECT_NEAR(matmul_flops(run_of("model_name=llama2-7b" + keys + mesh).workload), 1299e12,
                0.01e12)
        << mesh;
  // Mixtral has 12.75 billion active weights besides its embedding, however much room tokens get.
  for (const char* mesh :
       {"", "ici_expert_parallelism=8", "ici_expert_parallelism=4 use_ring_of_experts=true"})
    EXPECT_NEAR(
        matmul_flops(run_of("model_name=mixtral-8x7b" + keys + mesh).workload) / (6 * 4 * 8192),
        12.75e9, 0.01e9)
        << mesh;
}

TEST(Simulation, KnowsThatExpertsWithACapacityLeaveContextUnbalanced) {
  const auto attention_matmuls = [](const std::string& more) {
    double count = 0;
    for (const auto& body : run_of("model_name=mixtral-8x7b compile_topology=v5p-64 "
                                   "ici_context_parallelism=4 sparse_matmul=false " +
                                   more)
                                .workload) {
      for (const plan::Task& task : body.tasks) {
        for (const plan::Matmul& product : task.products)
          count += task.activity == plan::Activity::kAttention ? product.count : 0;
      }
    }
    return count;
  };
  // The last quarter of a row has 7 of the 16 parts of its attention.
  EXPECT_NEAR(attention_matmuls("capacity_factor=1") / attention_matmuls(""), 7.0 / 4, 1e-9);
}

TEST(Simulation, CountsTheUsefulWorkOfFineTuningAsARunDoes) {
  const std::string keys = tiny(
      "compile_topology=v5e-8 sharding_tolerance=1 lora.enable_lora=true lora.lora_rank=2 "
      "lora.lora_alpha=4");
  Config config = config_of(keys);
  derive_accounting(config);
  EXPECT_NEAR(run_of(keys).flops / 1e12 / config.real("per_device_tflops"), 1, 1e-9);
}

TEST(Simulation, ThePartsAddUpForEveryFamilyAndChip) {
  const Strings topologies = {"v4-16",  "v5e-8", "v5p-16", "v6e-8", "tpu7x-8",
                              "a100-8", "a3",    "h200-8", "b200-8"};
  for (size_t index = 0; const FamilyCase& family : family_cases()) {
    const Estimate estimate = estimate_of(
        tiny(family.keys + " ici_tensor_parallelism=2 sharding_tolerance=1 compile_topology=" +
             topologies[index++ % topologies.size()]));
    double total = 0;
    for (const auto& [heading, seconds] : estimate.parts) total += seconds;
    EXPECT_NEAR(total / estimate.seconds, 1, 1e-9) << family.name;
    EXPECT_TRUE(estimate.fits()) << family.name;
  }
}

TEST(Simulation, BubblesAreTheIdleTicksShare) {
  const Estimate estimate = estimate_of(
      "model_name=llama2-70b compile_topology=v5p-8 ici_pipeline_parallelism=4 "
      "num_layers_per_pipeline_stage=20 num_pipeline_microbatches=8 "
      "per_device_batch_size=8 remat_policy=full");
  EXPECT_NEAR(estimate.parts.at(plan::kBubbles) / estimate.seconds, 3.0 / 11, 0.015);
}

TEST(Simulation, AutoTakesTheFirstPolicyThatFits) {
  const std::string keys =
      "model_name=llama3.1-8b compile_topology=v5p-32 max_target_length=8192 "
      "per_device_batch_size=";
  EXPECT_EQ(run_of(keys + "1").remat_policy, "none");
  EXPECT_EQ(run_of(keys + "16").remat_policy, "full");
}

TEST(Simulation, MemoryIsNearTheCpuBackEndsOwnPlan) {
  for (const char* more : {"remat_policy=none", "remat_policy=full gradient_accumulation_steps=2",
                           "decoder_block=mixtral num_experts=8 num_experts_per_tok=2"}) {
    const Config config =
        config_of(std::string("base_emb_dim=512 base_num_decoder_layers=6 base_num_query_heads=8 "
                              "base_num_kv_heads=4 head_dim=64 "
                              "base_mlp_dim=1536 max_target_length=1024 per_device_batch_size=2 "
                              "memory_limit_bytes=9000000000 dtype=float32 ") +
                  more);
    plan::Hardware cpu = plan::parse_hardware(kChip, "");
    cpu.platform = "cpu";
    const auto backend = make_backend({}, backend_options(config, {}), Processes::alone());
    const TrainingPlan real(programs_of(config), *backend, backend->available_bytes());
    EXPECT_NEAR(static_cast<double>(Estimate(trace_run(config, cpu), cpu).memory.on_device()) /
                    static_cast<double>(real.need.total_bytes()),
                1, 0.1)
        << more;
  }
}

TEST(Simulation, EightBitsShortenAStepOnlyOnAChipThatMultipliesThem) {
  const auto ratio = [](const std::string& topology, const std::string& quantization) {
    const std::string keys =
        "model_name=llama3.1-70b max_target_length=4096 per_device_batch_size=4 remat_policy=full "
        "compile_topology=" +
        topology;
    return estimate_of(keys + " quantization=" + quantization).seconds / estimate_of(keys).seconds;
  };
  // The makers' 8-bit peaks are twice the others, and scaling is not free.
  const auto is_a_gain = ::testing::AllOf(::testing::Gt(0.5), ::testing::Lt(0.8));
  EXPECT_THAT(ratio("h100-64", "fp8"), is_a_gain);
  EXPECT_THAT(ratio("tpu7x-128", "fp8_full"), is_a_gain);
  EXPECT_THAT(ratio("v5p-128", "int8"), is_a_gain);
  EXPECT_GT(ratio("v5p-128", "fp8_full"), 1);
}

TEST(Hardware, AFileReadsHoweverItWasSavedAndFaultsAreNamed) {
  const std::string clean = to_yaml(plan::parse_hardware(kChip, ""));
  EXPECT_EQ(to_yaml(plan::parse_hardware(clean, "")), clean);
  EXPECT_EQ(to_yaml(plan::parse_hardware(
                "\xEF\xBB\xBF\r\n" + join(split(to_upper(kChip), '\n'), " \r\n"), "")),
            clean);
  EXPECT_THAT(
      error_of([] {
        plan::parse_hardware(
            "name: a/b\nplatform: fpga\nmatrix_teraflop: 1\nmemory_gib: -1\ntorus_axes: "
            "1.5\nlink_efficiency: fast\nNAME: c",
            "my.yml");
      }),
      mentions("my.yml:1: name", "my.yml:2: platform", "my.yml:3", "did you mean matrix_teraflops",
               "my.yml:4: memory_gib", "whole number", "my.yml:6", "my.yml:7: name is already set",
               "add a line for vector_teraops"));
}

class Simulate : public ::testing::Test {
 protected:
  Outcome run(const std::string& command) const {
    return run_weft(command, {}, "", {"WEFT_CACHE_DIR=" + dir_.path("cache")});
  }
  Outcome simulate(const std::string& keys) const {
    return run("simulate " + keys + " run_name=run base_output_directory=" + dir_.path());
  }

  TempDir dir_;
};

TEST_F(Simulate, ReportsAppendsAndTraces) {
  const std::string keys = source_path("configs/tpu/v5e/16b.yml") +
                           " compile_topology=v5e-256 compile_topology_num_slices=2 ";
  EXPECT_THAT(simulate(keys).out,
              mentions("2 slices of 256 x v5e", "tokens/s; MFU", "waiting for all-reduce over data",
                       "likely from", "measured runs like it", "kept activations", "It fits.",
                       "is the limit"));
  const Json result = parse_json(simulate(keys + "--json --trace " + dir_.path("trace.json")).out);
  const double seconds = result["step_time_seconds"];
  EXPECT_LT(result["step_time_low_seconds"], seconds);
  EXPECT_GT(result["step_time_high_seconds"], seconds);
  EXPECT_EQ(result["unmeasured"], Json::array());
  EXPECT_NEAR(result["mfu"].get<double>() * seconds * 197,
              parse_json(run_weft("config --json " + keys).out)["per_device_tflops"].get<double>(),
              1e-6);

  const std::vector<Json> lines = json_lines(dir_.path("run/estimated_cost_ns.jsonl"));
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[1]["metrics"]["estimated_cost_ns"], seconds * 1e9);
  for (const Json& metric : lines[1].at("metrics")) EXPECT_TRUE(metric.is_number());
  for (const Json& dimension : lines[1].at("dimensions")) EXPECT_TRUE(dimension.is_string());

  double computed_until = 0;
  std::vector<std::pair<double, double>> slices;
  const Json trace = read_json(dir_.path("trace.json"));
  for (const Json& event : trace.at("traceEvents")) {
    if (event["ph"] == "X" && event["tid"] == 1) slices.emplace_back(event["ts"], event["dur"]);
  }
  std::ranges::sort(slices);
  for (const auto& [start, length] : slices) {
    ASSERT_GE(start, computed_until);
    computed_until = start + length;
  }
  EXPECT_NEAR(computed_until / 1e6, seconds, 1e-3);
}

TEST_F(Simulate, SaysThatNoMeasuredRunIsLikeAPipelineOnA100s) {
  EXPECT_THAT(
      simulate("model_name=llama2-7b compile_topology=a100-8 ici_pipeline_parallelism=2 "
               "num_layers_per_pipeline_stage=16")
          .out,
      mentions("No measured run is like this one", "the chip a100", "pipeline parallelism"));
}

TEST_F(Simulate, SaysThatARunDoesNotFit) {
  const Outcome outcome = simulate(
      "model_name=llama3.1-8b compile_topology=v5e-16 per_device_batch_size=8 "
      "max_target_length=8192 remat_policy=minimal");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out,
              mentions("It does not fit.", "the largest part is the kept activations"));
}

TEST_F(Simulate, TakesTheUsersOwnChip) {
  const std::string keys = "--hardware " + dir_.write("mine.yml", kChip) + tiny();
  EXPECT_EQ(
      parse_json(
          simulate(keys + "compile_topology=Mine-12 sharding_tolerance=1 --json").out)["devices"],
      12);
  EXPECT_THAT(simulate(keys + "compile_topology=yours").err, HasSubstr("mine-8"));
  EXPECT_THAT(simulate("compile_topology=v5e-255").err, HasSubstr("v5e-256"));
  EXPECT_THAT(simulate("compile_topology=v5e-8 --hardware absent.yml").err,
              HasSubstr("absent.yml"));
}

TEST_F(Simulate, UsesThisMachineOnceItIsCalibrated) {
  EXPECT_THAT(simulate(tiny()).err, HasSubstr("weft calibrate"));
  const Outcome calibrated = run("calibrate --seconds 0.1 cpu_device_count=2");
  ASSERT_EQ(calibrated.status, 0) << calibrated.err;
  const Json result = parse_json(simulate(tiny("--json cpu_device_count=2")).out);
  EXPECT_EQ(result["hardware"], "local");
  EXPECT_GT(result["seconds"]["all-gather over fsdp"], 0);
  EXPECT_GT(result["seconds"]["matrix products"], 0);
  const Outcome narrow = simulate(tiny("--json cpu_device_count=2 weight_dtype=bfloat16"));
  EXPECT_LT(parse_json(narrow.out)["peak_memory_bytes"], result["peak_memory_bytes"]);
}

TEST_F(Simulate, ReadsADumpOfVersionOneAndRefusesADamagedOne) {
  copy_tree(source_path("tests/fixtures/workload-v1"), dir_.path("dump"));
  const Json result = parse_json(simulate(dir_.path("dump") + " --json").out);
  EXPECT_EQ(result["mesh"], "tensor 2 x fsdp 2");
  EXPECT_EQ(result["global_batch_tokens"], 128);
  EXPECT_THAT(result["interval_basis"].get<std::string>(), HasSubstr("too old"));
  EXPECT_THAT(simulate(dir_.path("dump") + " steps=3").err, HasSubstr("cannot be changed"));
  flip_byte(dir_.path("dump/") + plan::kRunFile, 2000);
  EXPECT_THAT(simulate(dir_.path("dump")).err, HasSubstr(plan::kRunFile));
  EXPECT_THAT(simulate(dir_.path("run")).err, HasSubstr("dump_hlo=true"));
}

TEST_F(Simulate, ReadsAWorkloadOfVersionTwoWithAllThatItAdds) {
  const plan::Run run = plan::read_run(source_path("tests/fixtures/workload-v2"));
  EXPECT_THAT(run.traits, ::testing::ElementsAre(plan::kExperts));
  const std::vector<plan::Task>& tasks = run.workload.at(0).tasks;
  ASSERT_EQ(tasks.size(), 3);
  EXPECT_EQ(tasks[0].products.at(0).arithmetic, plan::Arithmetic::kFloat8);
  EXPECT_TRUE(tasks[0].products.at(0).is_grouped);
  EXPECT_EQ(tasks[1].indexed_rows, 512);
  EXPECT_TRUE(tasks[2].is_pipelined);
  write_run(run, dir_.path("again"));
  EXPECT_EQ(dump_json(read_json(dir_.path("again/") + plan::kRunFile)),
            dump_json(read_json(source_path("tests/fixtures/workload-v2/") + plan::kRunFile)));
}

TEST_F(Simulate, AMeasuredRunsFaultIsFoundByLine) {
  const auto refusal = [&](const std::string& text) {
    return run("calibrate --runs " + dir_.write("runs.tsv", text)).err;
  };
  EXPECT_THAT(refusal("name step_seconds args\n"), mentions("runs.tsv:1", "tabs"));
  EXPECT_THAT(refusal("Name\tStep_Seconds\tArgs\r\n\r\na\t1,5\tsteps=1\r\n"),
              mentions("runs.tsv:3", "'1,5'"));
  EXPECT_THAT(refusal("name\tstep_seconds\targs\na\t1\tcompile_topology=v4-8 stepz=1\n"),
              mentions("runs.tsv:2", "stepz"));
}

}  // namespace
}  // namespace weft::testing
