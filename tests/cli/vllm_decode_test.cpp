// MaxText's vllm_decode commands, as `weft decode`.
#include "support/configs.h"
#include "support/errors.h"
#include "support/process.h"
#include "weft/config/support.h"
#include "weft/io/json.h"
#include "weft/job/options/decoding.h"

namespace weft::testing {
namespace {

constexpr const char* kVllmOverrides =
    R"(vllm_hf_overrides={architectures: ["MaxTextForCausalLM"]})";

Config vllm_config(const std::string& keys) {
  Strings arguments = words(keys);
  arguments.emplace_back(kVllmOverrides);
  return load_config({arguments});
}

// The expected values are the SamplingParams that vllm_decode.py makes of these keys.
TEST(VllmDecode, SamplesByItsKeysAlone) {
  const auto sampling_of = [](const std::string& keys) {
    const Sampling found = sampling_options(vllm_config(keys));
    return std::tuple(found.temperature, found.top_k, found.top_p, found.tempers_first);
  };
  EXPECT_EQ(sampling_of(""), std::tuple(1.0, 0, 1.0, true));
  EXPECT_EQ(sampling_of("decode_sampling_temperature=0.5 decode_sampling_nucleus_p=0.95 "
                        "decode_sampling_top_k=64"),
            std::tuple(0.5, 64, 0.95, true));
  EXPECT_EQ(sampling_of("decode_sampling_nucleus_p=0 decode_sampling_top_k=-1"),
            std::tuple(1.0, 0, 1.0, true));
  EXPECT_EQ(sampling_options(vllm_config("decode_sampling_strategy=greedy")).temperature, 0);
  EXPECT_THAT(error_of([&] { sampling_of("decode_sampling_nucleus_p=2"); }),
              HasSubstr("at most 1"));
  EXPECT_FALSE(vllm_config("").flag("use_generation_config"));
}

TEST(VllmDecode, LimitsStepsAndRefusesOtherOverrides) {
  EXPECT_EQ(runner_options(vllm_config("max_num_batched_tokens=16")).prefill_chunk, 16);
  EXPECT_EQ(served_batch_slots(vllm_config("max_num_seqs=5")), 5);
  for (const char* other : {R"({"architectures":["LlamaForCausalLM"]})", R"({"rope_theta":1})"}) {
    EXPECT_THAT(decoding_obstacles(config_of("vllm_hf_overrides=" + std::string(other))),
                ::testing::ElementsAre(HasSubstr("only {architectures")));
  }
  EXPECT_THAT(unsupported_keys(config_of("enable_single_controller=true"), Job::kTrain),
              ::testing::SizeIs(1));
}

TEST(VllmDecode, ACommandSamplesUnlessItsTemperatureIsZero) {
  const auto output_of = [](const std::string& keys, const Strings& more) {
    const Outcome outcome =
        run_weft(fmt::format("decode maxtext/configs/base.yml load_parameters_path={} prompt=Hello "
                             "use_chat_template=True max_target_length=40 {}",
                             fixture("tuning/base"), keys),
                 more);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  };
  const Strings vllm = {"--use_tunix=True",         kVllmOverrides,
                        "hbm_utilization_vllm=0.5", "max_num_batched_tokens=4",
                        "prefuse_moe_weights=True", "enable_single_controller=True"};
  const std::string greedy = output_of("", {});
  const std::string sampled = output_of("", vllm);
  EXPECT_NE(sampled, greedy);
  EXPECT_EQ(sampled, output_of("decode_sampling_strategy=weighted", {}));
  EXPECT_EQ(output_of("decode_sampling_temperature=0.0", vllm), greedy);
}

TEST(VllmDecode, OfMaxTextsCommandsOnlyGemma4IsRefused) {
  SKIP_WITHOUT_REFERENCE("maxtext-commands.jsonl");
  int commands = 0;
  for (const std::string& line :
       split(trim(contents_of(reference_path("maxtext-commands.jsonl"))), '\n')) {
    const Json command = parse_json(line);
    if (command["job"] != "vllm_decode") continue;
    ++commands;
    const Config config = load_config({command["args"].get<Strings>()});
    Strings reasons = unsupported_keys(config, Job::kDecode);
    std::ranges::copy(decoding_obstacles(config), std::back_inserter(reasons));
    if (config.text("model_name").starts_with("gemma4")) {
      EXPECT_THAT(reasons, ::testing::ElementsAre(HasSubstr("model_name=gemma4"))) << line;
    } else {
      EXPECT_THAT(reasons, ::testing::IsEmpty()) << line;
    }
  }
  EXPECT_GT(commands, 0);
}

}  // namespace
}  // namespace weft::testing
