// The real TPU and GPU compilers, with no chip.
#include <re2/re2.h>
#include <sched.h>

#include <cstdlib>

#include "support/backends.h"
#include "support/learning.h"
#include "support/text_run.h"
#include "weft/backend/xla/attention_check.h"
#include "weft/job/options/backend.h"
#include "weft/nn/axes.h"
#include "weft/train/step_programs.h"

namespace weft::testing {
namespace {

bool has_cuda_toolkit() { return std::system("command -v ptxas >/dev/null") == 0; }

class Compile : public ::testing::Test {
 protected:
  // With no network where that is allowed, though Weft also tells libtpu to use none.
  Outcome compile(const std::string& keys) const {
    static const bool kCanIsolate = std::system("unshare -n true 2>/dev/null") == 0;
    return run_weft(
        fmt::format("{0} WEFT compile --json dump_hlo=true dump_hlo_gcs_dir={1}dump "
                    "dump_hlo_local_dir={1}local {2}",
                    kCanIsolate ? "unshare -n" : "env", dir_.path(), keys));
  }

  std::string optimized_hlo() const {
    return contents_of(glob_files(dir_.path("dump/*after_optimizations.txt")).at(0));
  }

  TempDir dir_;
  // No other size is 1536.
  const std::string model_ =
      " base_emb_dim=1024 base_num_decoder_layers=3 base_num_query_heads=4 base_num_kv_heads=2 "
      "base_mlp_dim=2048 "
      "vocab_size=512 max_target_length=1536 per_device_batch_size=1 sa_block_q=256 "
      "sa_block_kv=256 ";
};

TEST_F(Compile, ForTpusOverlapsGathersAndHoldsNoLengthByLength) {
  SKIP_WITHOUT_PLUGIN("tpu");
  const Outcome outcome = compile(model_ +
                                  "compile_topology=v5e-8 compile_topology_num_slices=2 "
                                  "remat_policy=custom decoder_layer_input=offload "
                                  "optimizer_memory_host_offload=true compiled_trainstep_file=" +
                                  dir_.path("step"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json result = parse_json(outcome.out);
  EXPECT_EQ(result["fits"], true);
  EXPECT_EQ(result["devices"], 16);
  EXPECT_NEAR(result["capacity_bytes"].get<double>(), 16.0 * (1 << 30), 1 << 29);
  // Only the weights are left on the chips.
  const int64_t weights = parse_json(run_weft("config --json" + model_).out)["num_parameters"];
  EXPECT_NEAR(result["state_bytes"].get<double>() / (4.0 * static_cast<double>(weights) / 8), 1,
              0.01);
  EXPECT_TRUE(is_file(dir_.path("step")));

  const std::string hlo = optimized_hlo();
  EXPECT_TRUE(RE2::PartialMatch(hlo, "async-collective-start|all-gather-start"));
  EXPECT_TRUE(RE2::PartialMatch(hlo, R"(bf16\[[^ ]* convolution\()"));
  EXPECT_TRUE(RE2::PartialMatch(hlo, "tpu_custom_call"));
  EXPECT_TRUE(RE2::PartialMatch(hlo, R"(bf16\[3,1,1536,1024\][^ ]*S\(5\))"))
      << "the layers' inputs are not on the host";
  EXPECT_FALSE(RE2::PartialMatch(hlo, R"(\w\[(\d+,)*1536,(\d+,)*1536[,\]])"));
}

// What else a job compiles, on a chip. It has a process of its own, since plugins never unload.
[[noreturn]] void compile_other_programs(const std::string& keys) {
  unshare(CLONE_NEWNET);
  const Config config = config_of(keys +
                                  " optimizer_memory_host_offload=true dataset_type=grain "
                                  "grain_train_files=unread max_segments_per_seq=8");
  const Devices devices = open_compiler(device_request(config), described_devices(config));
  const std::unique_ptr<Backend> backend =
      make_backend(devices, backend_options(config, devices), Processes::alone());
  const CompileOptions options = training_compile_options(config);
  const StepPrograms programs = programs_of(config, backend->target(options));
  const xla::AttentionTypes types = {
      {DType::kBFloat16, {kBatch(1), kLength(8192), kHeads(32), kHeadDim(128)}},
      {DType::kBFloat16, {kBatch(1), kKvLength(8192), kKvHeads(8), kHeadDim(128)}},
      128};
  backend->compile(
      xla::attention_trial(types, xla::choose_attention(options, devices.traits().value())),
      options);
  backend->compile(programs.weight_layout().initialization(0));
  std::_Exit(0);
}

TEST_F(Compile, TheKernelsCheckAndTheFirstWeightsForEachChip) {
  SKIP_WITHOUT_PLUGIN("tpu");
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_other_programs(model_ + "compile_topology=v6e-4"),
              ::testing::ExitedWithCode(0), "");
  if (xla::find_plugin("cuda") && has_cuda_toolkit()) {
    EXPECT_EXIT(compile_other_programs(model_ + "compile_topology=h100-2"),
                ::testing::ExitedWithCode(0), "");
  }
}

TEST_F(Compile, ExpertsGetTheRaggedKernelsOfTpus) {
  SKIP_WITHOUT_PLUGIN("tpu");
  const Outcome outcome = compile(
      model_ +
      "compile_topology=v5p-8 ici_expert_parallelism=4 "
      "decoder_block=mixtral "
      "base_num_decoder_layers=1 num_experts=8 "
      "num_experts_per_tok=2 "
      "attention_sink=true attention_type=local_sliding sliding_window_size=300 remat_policy=full");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::string program = optimized_hlo();
  for (const char* part :
       {"%ragged-dot", "ragged-all-to-all", R"(ragged_dot_tiling="512,1024,1024")"})
    EXPECT_NE(program.find(part), std::string::npos) << part;
}

TEST_F(Compile, WhatIsOffloadedTakesNoDeviceMemoryAndTheDumpSimulates) {
  SKIP_WITHOUT_PLUGIN("tpu");
  const std::string keys = model_ +
                           "compile_topology=v5e-1 base_num_decoder_layers=16 "
                           "per_device_batch_size=32 remat_policy=minimal_offloaded "
                           "memory_limit_bytes=6000000000 base_output_directory=" +
                           dir_.path();
  const Outcome outcome = compile(keys);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json estimate = parse_json(run_weft("simulate --json " + dir_.path("dump")).out);
  EXPECT_EQ(estimate, parse_json(run_weft("simulate --json" + keys).out));
  EXPECT_GT(estimate["host_memory_bytes"], 6e9);
}

TEST_F(Compile, ReportsARunThatCannotFit) {
  SKIP_WITHOUT_PLUGIN("tpu");
  const Outcome outcome = compile(
      "compile_topology=v5e-16 model_name=llama3.1-8b per_device_batch_size=8 "
      "max_target_length=8192 remat_policy=minimal "
      "compiled_trainstep_file=" +
      dir_.path("step"));
  EXPECT_EQ(outcome.status, 1);
  const Json result = parse_json(outcome.out);
  EXPECT_EQ(result["fits"], false);
  // The two kept halves of the MLP's hidden layer alone: 2 x 32 x 8 x 8192 x 14336 x 2 bytes.
  EXPECT_GT(result["peak_memory_bytes"], int64_t{112} << 30);
  EXPECT_THAT(outcome.err,
              mentions("does not fit", "mlp=14336", "remat_policy", "per_device_batch_size"));
  EXPECT_FALSE(path_exists(dir_.path("step")));
}

TEST_F(Compile, OffloadedWeightsAreUpdatedInPlaceOnTheHost) {
  SKIP_WITHOUT_PLUGIN("cuda");
  if (!has_cuda_toolkit()) GTEST_SKIP() << "needs the CUDA toolkit";
  const Outcome outcome = compile(
      "compile_topology=h100-1 decoder_block=simple base_num_decoder_layers=64 base_emb_dim=1024 "
      "vocab_size=128 max_target_length=16 per_device_batch_size=1 remat_policy=full opt_type=sgd "
      "parameter_memory_host_offload=true");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  // The gradients, in bfloat16, take half as much as the weights would.
  EXPECT_LT(parse_json(outcome.out)["peak_memory_bytes"], 0.7 * 64 * 1024 * 1024 * 4);
  const std::string hlo = optimized_hlo();
  EXPECT_TRUE(RE2::PartialMatch(hlo, R"(f32\[64,1024,1024\]\S*S\(5\)\S* dynamic-update-slice\()"));
  EXPECT_FALSE(RE2::PartialMatch(hlo, R"(f32\[64,1024,1024\]\S* copy|_xla_compute_type)"));
}

TEST_F(Compile, Llama8bForEightH100s) {
  SKIP_WITHOUT_PLUGIN("cuda");
  if (!has_cuda_toolkit()) GTEST_SKIP() << "needs the CUDA toolkit";
  const Outcome outcome = compile(
      "compile_topology=h100-8 model_name=llama3.1-8b per_device_batch_size=1 "
      "max_target_length=5120 remat_policy=full");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_NEAR(parse_json(outcome.out)["state_bytes"].get<double>() / (12 * 8.03e9 / 8), 1, 0.01);
  const std::string hlo = optimized_hlo();
  EXPECT_TRUE(RE2::PartialMatch(hlo, "all-gather-start"));
  EXPECT_THAT(contents_of(glob_files(dir_.path("dump/*train_step.config.pbtxt")).at(0)),
              HasSubstr("device_memory_size: " + parse_json(outcome.out)["capacity_bytes"].dump()));
  EXPECT_FALSE(RE2::PartialMatch(hlo, R"(\w\[(\d+,)*5120,(\d+,)*5120[,\]])"));
  EXPECT_NE(RE2::PartialMatch(hlo, "fmhaSoftmaxBackward"),
            RE2::PartialMatch(outcome.err, "takes its plain form"));
}

}  // namespace
}  // namespace weft::testing
