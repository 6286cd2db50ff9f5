// `weft config --for` against the jobs themselves, and the kinds of key.
#include "support/text_run.h"
#include "weft/config/key_table.h"

namespace weft::testing {
namespace {

std::string refusal_by(const std::string& command, const std::string& arguments) {
  const Outcome outcome = run_weft(fmt::format("config {} --for {}", arguments, command));
  return outcome.status == 0 ? "no error" : outcome.err;
}

class ConfigFor : public TextRun {
 protected:
  // `named` is in both refusals. Empty: both accept.
  static void expect_agreement(const std::string& job, const std::string& keys,
                               const std::string& named) {
    SCOPED_TRACE(job + ' ' + keys);
    const std::string foreseen = refusal_by(job, keys);
    const Outcome real = run_weft(job + ' ' + keys);
    EXPECT_EQ(real.status == 0, named.empty()) << real.err;
    EXPECT_THAT(real.err, HasSubstr(named));
    EXPECT_THAT(foreseen, HasSubstr(named.empty() ? "no error" : named));
  }
};

TEST_F(ConfigFor, AgreesWithTraining) {
  const std::string base =
      tiny("backend=cpu steps=1 enable_checkpointing=false base_output_directory=" + dir_.path());
  expect_agreement("train", base, "dataset_type=synthetic");
  for (const auto& [keys, named] : std::vector<std::pair<std::string, std::string>>{
           {"multi_sampling=true", ""},
           {"enable_diloco=true", "dcn_data_parallelism"},
           {"parameter_memory_host_offload=true", ""},
           {"kv_lora_rank=7", "makes no use"},
           {"head_dim=7", "head_dim"},
           {"hardware=gpu", "backend=xla"},
           {"dump_hlo=true", "backend=xla"},
           {"trainable_position_size=8", "max_target_length"},
           {"trainable_parameters_mask=[nothing]", "matches no parameter"},
           {"lora.enable_lora=true quantization=int4", "lora_weight_qtype"},
           {"profiler=xplane profiler_steps=0", "profiler_steps"},
           {"cpu_device_count=2 logical_axis_rules=[[a,data]]", "sharding_tolerance"},
           {"cpu_device_count=2 ici_pipeline_parallelism=2 quantization=fp8", ""}})
    expect_agreement("train", fmt::format("{} dataset_type=synthetic {}", base, keys), named);
}

TEST_F(ConfigFor, AgreesWithDecodingOfACheckpointsModel) {
  train("r", "steps=1 decoder_block=mistral attention_type=local_sliding sliding_window_size=4");
  expect_agreement("decode", "", "load_parameters_path");
  for (const auto& [keys, named] : std::vector<std::pair<std::string, std::string>>{
           {"sliding_window_size=4 enable_wandb=true", ""},
           {"multi_sampling=true", "multi_sampling"},
           {"quantization=fp8", "for training"},
           {"save_quantized_params_path=" + dir_.path("q"), "int8 or int4"},
           {"cpu_device_count=2 ici_pipeline_parallelism=2", "no pipeline"},
           {"decode_sampling_strategy=topk", "decode_sampling_top_k"},
           {"max_target_length=16 max_prefill_predict_length=16", "raise max_target_length"},
           {"image_path=a.png use_multimodal=false", "use_multimodal=true"}})
    expect_agreement(
        "decode",
        fmt::format("prompt=a backend=cpu load_parameters_path={} {}", checkpoints("r"), keys),
        named);
  expect_agreement("serve", "per_device_batch_size=5000 load_parameters_path=" + checkpoints("r"),
                   "at most 4096");
}

TEST(Refusals, AreAllGivenAndNeedNoDataOrDevice) {
  EXPECT_THAT(refusal_by("train", "backend=cpu enable_diloco=true dump_hlo=true kv_lora_rank=7"),
              mentions("enable_diloco", "dump_hlo", "kv_lora_rank", "dataset_type=synthetic"));
  EXPECT_THAT(refusal_by("train", "enable_diloco=true ici_tensor_parallelism=3"),
              mentions("enable_diloco", "tensor 3"));
  EXPECT_THAT(refusal_by("compile", "backend=cpu"), HasSubstr("remove that key"));
  EXPECT_EQ(refusal_by("train",
                       "model_name=llama2-7b compile_topology=v5e-256 weight_dtype=bfloat16 "
                       "grain_train_files=/no/such.jsonl"),
            "no error");
  EXPECT_EQ(refusal_by("serve", "load_parameters_path=/no/such sliding_window_size=8"), "no error");
}

TEST(Refusals, AreWarningsUnlessAJobIsNamed) {
  const std::string keys = "config enable_diloco=true model_name=gemma4-26b";
  const Outcome warned = run_weft(keys);
  EXPECT_EQ(warned.status, 0);
  EXPECT_THAT(warned.err, mentions("would refuse", "enable_diloco=true", "model_name=gemma4-26b",
                                   "docs/models.md"));
  const Outcome refused = run_weft(keys + " --for compile");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, mentions("enable_diloco=true", "model_name=gemma4-26b"));
  EXPECT_EQ(run_weft("config model_name=llama2-7b").err, "");
}

TEST(KindsOfKey, EachRefusalHasAdviceAndEachDifferenceIsStated) {
  const std::string page = contents_of(source_path("docs/from-maxtext.md"));
  for (const Key& key : all_keys()) {
    if (key.kind == KeyKind::kUnsupported) EXPECT_NE(key.help, "") << key.name;
    if (key.kind == KeyKind::kHint && !key.help.empty())
      EXPECT_TRUE(page.find('`' + key.name + '`') != std::string::npos) << key.name;
  }
}

TEST_F(ConfigFor, AJobLogsItsDifferencesAndItsSharding) {
  const Outcome outcome =
      train("r",
            "steps=1 use_tunix_gradient_accumulation=true enable_checkpoint_cloud_logger=true "
            "debug_sharding=true cpu_device_count=4 ici_tensor_parallelism=2");
  EXPECT_THAT(
      outcome.err,
      mentions("use_tunix_gradient_accumulation: no effect", "Every scored token",
               "saved the checkpoint",
               "mlp.wi_0.kernel [layers 2, embed 32 over fsdp, mlp 48 over tensor], 768 values"));
}

TEST_F(ConfigFor, PaddingBatchesFollowTheData) {
  const std::string keys =
      "steps=6 warmup_steps_fraction=0 grain_train_files=" + dir_.write("few.txt", sentences(3));
  train("padded", keys + " generate_padding_batch_train=true generate_padding_batch_eval=true");
  train("plain", keys);
  std::vector<double> scored = series("plain", "learning/total_weights");
  ASSERT_LT(scored.size(), 6);
  scored.resize(6);
  EXPECT_EQ(series("padded", "learning/total_weights"), scored);
}

}  // namespace
}  // namespace weft::testing
