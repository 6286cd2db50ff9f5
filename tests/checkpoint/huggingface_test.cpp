#include "weft/models/hf/huggingface.h"
#include "support/families.h"
#include "support/learning.h"
#include "support/prefiller.h"
#include "support/reference_run.h"
#include "support/safetensors.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/checkpoint/formats/huggingface_weights.h"
#include "weft/job/convert.h"
#include "weft/job/decoding.h"
#include "weft/job/job_config.h"
#include "weft/job/options/model.h"

namespace weft::testing {
namespace {

Values logits_of(const std::string& checkpoint) {
  const Config config = load_job_config(
      {words("dtype=float32 per_device_batch_size=1 max_target_length=48 enable_dropout=false "
             "load_parameters_path=" +
             checkpoint)},
      Job::kTrain);
  Runtime runtime(make_cpu_backend({}));
  Runner runner = scoring_runner(config, Checkpoint(checkpoint), runtime);
  Prefiller generator(runner);
  Values all;
  for (int32_t i = 0; i < 48; ++i) {
    const Values next = generator.feed({i * 7 % 40});
    all.insert(all.end(), next.begin(), next.end());
  }
  return all;
}

std::map<std::string, Values> tensors_in(const std::string& folder) {
  std::map<std::string, Values> tensors;
  for (const std::string& path : glob_files(join_path(folder, "*.safetensors"))) {
    const SafetensorsReader file(path);
    for (const std::string& name : file.names()) {
      const std::vector<std::byte> bytes =
          widen_to_float32(file.find(name)->dtype, read_bytes(file, name));
      tensors[name].resize(bytes.size() / sizeof(float));
      std::memcpy(tensors[name].data(), bytes.data(), bytes.size());
    }
  }
  return tensors;
}

void convert(const std::string& source, const ConversionOptions& options) {
  convert_checkpoint(load_job_config({{"load_parameters_path=" + source}}, Job::kConvert), options);
}

class Transformers : public ::testing::TestWithParam<std::string> {
 protected:
  std::string model() const { return fixture("models/" + GetParam()); }
  Values expected() const {
    return read_values<float>(SafetensorsReader(model() + ".logits"), "logits");
  }

  TempDir dir_;
};

TEST_P(Transformers, AnImportGivesItsLogitsAtEveryPosition) {
  EXPECT_LT(relative_error(logits_of(model()), expected()), 1e-4);
  convert(model(), {.destination = dir_.path("weft"), .block_bytes = 200});
  EXPECT_EQ(logits_of(dir_.path("weft")), logits_of(model()));
}

// The import is checked by itself above, so here two faults cannot cancel.
TEST_P(Transformers, AnExportIsWhatTransformersWrote) {
  convert(model(), {dir_.path("weft")});
  convert(dir_.path("weft"),
          {dir_.path("hf"), ModelFormat::kHuggingFace, DType::kBFloat16, 200, 3000});
  EXPECT_TRUE(tensors_in(dir_.path("hf")) == tensors_in(model()));
  EXPECT_LT(relative_error(logits_of(dir_.path("hf")), expected()), 1e-4);
  const Json theirs = read_json(model() + "/config.json");
  const Json ours = read_json(dir_.path("hf/config.json"));
  for (const auto& item : ours.items()) {
    if (theirs.contains(item.key()) && !item.key().ends_with("token_id") &&
        item.key() != "transformers_version")
      EXPECT_EQ(item.value(), theirs[item.key()]) << item.key();
  }
  EXPECT_EQ(ours["rope_theta"], theirs["rope_parameters"]["rope_theta"]);
}

TEST_P(Transformers, AMeshLoadsTheSameWeights) {
  const auto losses = [&](const std::string& name, const std::string& launcher,
                          const std::string& mesh) {
    const Outcome outcome = run_weft(
        fmt::format("{}train load_parameters_path={} steps=2 max_target_length=16 dtype=float32 "
                    "dataset_type=synthetic enable_checkpointing=false sharding_tolerance=1 "
                    "metrics_file={} {}",
                    launcher, model(), dir_.path(name), mesh));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return json_lines(dir_.path(name)).at(1)["learning/loss"].get<double>();
  };
  EXPECT_NEAR(losses("mesh", mpirun(4), "per_device_batch_size=1 ici_tensor_parallelism=2") /
                  losses("one", "", "per_device_batch_size=4"),
              1, 1e-5);
}

INSTANTIATE_TEST_SUITE_P(With, Transformers, ::testing::Values("llama3", "tied", "mistral"));

class TransformersFamilies : public ::testing::TestWithParam<std::string> {
 protected:
  std::string model() const { return fixture("families/" + GetParam()); }

  // The fixture has every fourth position.
  double error_of_logits(const std::string& checkpoint) const {
    const Values all = logits_of(checkpoint);
    Values some;
    for (auto row = all.begin(); row != all.end(); row += ptrdiff_t{4} * 40)
      some.insert(some.end(), row, row + 40);
    return relative_error(some,
                          read_values<float>(SafetensorsReader(model() + ".logits"), "logits"));
  }

  TempDir dir_;
};

TEST_P(TransformersFamilies, AnImportGivesItsLogits) {
  EXPECT_LT(error_of_logits(model()), 1e-5);
  convert(model(), {.destination = dir_.path("weft"), .block_bytes = 100});
  EXPECT_EQ(logits_of(dir_.path("weft")), logits_of(model()));
}

TEST_P(TransformersFamilies, AnExportHasItsTensorsAndLogits) {
  convert(model(), {dir_.path("hf"), ModelFormat::kHuggingFace, DType::kFloat32, 100, 3000});
  EXPECT_LT(error_of_logits(dir_.path("hf")), 1e-5);
  std::map<std::string, Values> exported = tensors_in(dir_.path("hf"));
  for (const auto& [name, values] : tensors_in(model())) {
    // An export of Gemma 2 states the usual scale for the scores.
    if (GetParam() != "gemma2" || !name.ends_with("q_proj.weight"))
      EXPECT_LT(relative_error(exported[name], values), 1e-6) << name;
    exported.erase(name);
  }
  EXPECT_TRUE(exported.empty());
}

// As a device of a mesh does.
TEST_P(TransformersFamilies, AnyBoxOfATensorCanBeRead) {
  const Checkpoint checkpoint(model());
  Bench bench;
  for (const NamedShape& tensor : checkpoint.store().tensors) {
    Box box = tensor.whole();
    Values whole(box.elements());
    checkpoint.store().read(tensor.name, box, whole);
    for (size_t axis = 0; axis < box.shape.size(); ++axis) {
      box.origin[axis] = bench.between(0, tensor.shape[axis] - 1);
      box.shape[axis] = bench.between(1, tensor.shape[axis] - box.origin[axis]);
    }
    Values expected(box.elements());
    const auto read_at = [&](int64_t offset, std::span<std::byte> bytes) {
      std::memcpy(bytes.data(), &whole[offset / sizeof(float)], bytes.size());
    };
    copy_stored(read_at, DType::kFloat32, false, tensor.whole(), box, expected);
    Values part(box.elements());
    checkpoint.store().read(tensor.name, box, part);
    EXPECT_EQ(part, expected) << tensor.name;
  }
}

INSTANTIATE_TEST_SUITE_P(With, TransformersFamilies,
                         ::testing::Values("mistral", "mixtral", "gemma", "gemma2", "gemma3_text",
                                           "qwen2", "qwen3", "qwen3_moe", "qwen3_next",
                                           "qwen3_5_text", "qwen3_5_moe_text", "gpt2", "gpt_oss",
                                           "llama4_text", "deepseek_v2", "deepseek_v3", "olmo3"),
                         [](const auto& test) { return test.param; });

// The values are from the formats' definitions: OCP's E4M3, and its microscaled E2M1.
TEST(QuantizedWeights, AreMultipliedOut) {
  const TempDir dir;
  std::vector<std::vector<uint8_t>> bytes = {
      {0x38, 0x01, 0xFE, 0xC4, 0x40, 0x30}, {}, std::vector<uint8_t>(32), {128, 126}};
  const Values factors = {1, 10, 100, 1000};
  bytes[1].resize(sizeof(float) * factors.size());
  std::memcpy(bytes[1].data(), factors.data(), bytes[1].size());
  bytes[2][0] = 0xF1;
  bytes[2][31] = 0x5A;
  write_safetensors(dir.path("model.safetensors"),
                    {{"model.a", DType::kFloat8, {2, 3}},
                     {"model.a_scale_inv", DType::kFloat32, {2, 2}},
                     {"model.b_blocks", DType::kUint8, {1, 2, 1, 16}},
                     {"model.b_scales", DType::kUint8, {1, 2, 1}}},
                    [&](size_t i) { return std::as_bytes(std::span(bytes[i])); });
  HuggingFaceWeights weights(
      dir.path(),
      parse_json(
          R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 2]}})"),
      "model.embedding", false);
  Problems problems;
  weights.claim({"model.a", {2, 3}}, problems);
  weights.claim({"model.b", {1, 32, 2}}, problems);
  EXPECT_TRUE(problems.empty() && weights.unclaimed().empty());
  EXPECT_EQ(weights.read("model.a", {{0, 0}, {2, 3}}), (Values{1, 0x1p-9, -4480, -300, 200, 500}));
  EXPECT_EQ(weights.read("model.a", {{1, 1}, {1, 2}}), (Values{200, 500}));
  EXPECT_EQ(weights.read("model.b", {{0, 0, 0}, {1, 2, 2}}), (Values{1, 0, -12, 0}));
  EXPECT_EQ(weights.read("model.b", {{0, 30, 1}, {1, 2, 1}}), (Values{-0.5, 1.5}));
  Values room(6);
  EXPECT_THAT(
      error_of([&] {
        Checkpoint(dir.path("model.safetensors")).store().read("model.a", {{0, 0}, {2, 3}}, room);
      }),
      HasSubstr("not the floats"));
}

using Conversion = TextRun;

SUITE_THREADED(Conversion);

TEST_F(Conversion, WhatTransformersCannotExpressIsNotExported) {
  const auto refusal = [](const std::string& keys) {
    return error_of([&] { huggingface_config(config_of(tiny(keys))); });
  };
  EXPECT_THAT(refusal("moba=true"), mentions("moba=true", "Transformers' llama"));
  EXPECT_THAT(refusal("trainable_position_size=16"), HasSubstr("trainable_position_size"));
  EXPECT_THAT(refusal("decoder_block=qwen3"), HasSubstr("use_qk_norm"));
  EXPECT_THAT(refusal(family_keys("gemma3") + "attn_logits_soft_cap=5"),
              HasSubstr("attn_logits_soft_cap"));
  EXPECT_THAT(refusal(family_keys("llama4") + "rope_type=default"), HasSubstr("rope_type"));
  EXPECT_THAT(refusal(family_keys("envy")), HasSubstr("no model like"));
}

TEST_F(Conversion, ATiedRunIsExportedAsOneMatrixWithItsTokenizer) {
  train("run", "logits_via_embedding=true rope_type=llama3.1 rope_max_timescale=500000");
  const std::string export_it = fmt::format("convert {0}run {0}hf --to hf", dir_.path());
  ASSERT_EQ(run_weft(export_it).status, 0);
  EXPECT_FALSE(tensors_in(dir_.path("hf")).contains("lm_head.weight"));
  EXPECT_LT(relative_error(logits_of(dir_.path("hf")), logits_of(dir_.path("run"))), 1e-5);
  const Json config = read_json(dir_.path("hf/config.json"));
  EXPECT_EQ(config["rope_scaling"]["rope_type"], "llama3");
  EXPECT_EQ(config["rope_parameters"]["rope_theta"], 500000);
  const auto decoded = [&](const char* name) {
    return run_weft("decode prompt=the max_target_length=12 load_parameters_path=" +
                    dir_.path(name))
        .out;
  };
  EXPECT_THAT(decoded("run"), HasSubstr("Input `the` -> `"));
  EXPECT_EQ(decoded("hf"), decoded("run"));
  EXPECT_THAT(run_weft(export_it).err, HasSubstr("not an empty folder"));
}

TEST_F(Conversion, WhatWouldBeAnotherModelIsRefused) {
  copy_tree(fixture("models/mistral"), dir_.path("m"));
  const Json good = read_json(dir_.path("m/config.json"));
  const auto problem = [&](const char* place, const Json& value) {
    Json changed = good;
    changed[Json::json_pointer(place)] = value;
    dir_.write("m/config.json", dump_json(changed));
    return error_of([&] { logits_of(dir_.path("m")); });
  };
  EXPECT_THAT(problem("/model_type", "bert"), mentions("config.json", "bert"));
  EXPECT_THAT(problem("/attention_bias", true), HasSubstr("attention_bias"));
  EXPECT_THAT(problem("/hidden_act", "gelu"), HasSubstr("hidden_act"));
  EXPECT_THAT(problem("/rope_parameters/rope_type", "dynamic"), HasSubstr("dynamic"));
  EXPECT_THAT(problem("/quantization_config/quant_method", "gptq"),
              HasSubstr("quantization_config"));
  EXPECT_THAT(problem("/num_hidden_layers", -1e308), mentions("num_hidden_layers is out of range"));
  EXPECT_THAT(problem("/num_hidden_layers", 65536), mentions("the limit is 1024"));
  EXPECT_THAT(problem("/num_hidden_layers", 1),
              HasSubstr("model.layers.1.mlp.up_proj.weight has no place"));
  EXPECT_THAT(problem("/intermediate_size", 8), HasSubstr("[24,16]"));
  EXPECT_THAT(
      run_weft("decode rope_type=default load_parameters_path=" + fixture("models/llama3")).err,
      HasSubstr("scramble"));
}

TEST_F(Conversion, AFailureLeavesNothingBehind) {
  train("run", "steps=1");
  flip_byte(checkpoints("run") + "0/params.safetensors", 50000);
  const Outcome outcome = run_weft(fmt::format("convert {0}run {0}out --to weft", dir_.path()));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("is damaged"));
  EXPECT_THAT(list_directory(dir_.path()), Not(::testing::Contains(HasSubstr("out"))));
}

TEST(QuantizedWeights, ABlockSizeCannotOverflow) {
  const Json settings = parse_json(
      R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 9223372036854775807]}})");
  EXPECT_THAT(error_of([&] { check_quantization(settings); }), HasSubstr("weight_block_size"));
}

}  // namespace
}  // namespace weft::testing
