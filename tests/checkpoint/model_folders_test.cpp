// What a Hugging Face folder says beyond its layers, and what of that outlasts training.
#include <cstring>

#include "support/mock_hub.h"
#include "support/safetensors.h"
#include "support/text_run.h"
#include "weft/io/safetensors.h"
#include "weft/job/convert.h"
#include "weft/job/job_config.h"
#include "weft/job/options/tokenizer.h"
#include "weft/models/hf/huggingface.h"

namespace weft::testing {
namespace {

class ModelFolders : public TextRun {
 protected:
  void SetUp() override {
    TextRun::SetUp();
    copy_tree(fixture("tuning/base"), base_);
  }

  void edit(const std::string& file, const char* fields) const {
    const std::string path = join_path(base_, file);
    Json contents = is_file(path) ? read_json(path) : Json::object();
    contents.update(parse_json(fields));
    write_file(path, dump_json(contents));
  }

  // Rewrites the header of the weights. Further bytes go at their end.
  void edit_weights(FunctionRef<void(Json& header, std::string& bytes)> change) const {
    const std::string path = join_path(base_, "model.safetensors");
    const std::string whole = contents_of(path);
    uint64_t length = 0;
    std::memcpy(&length, whole.data(), sizeof length);
    Json header = parse_json(whole.substr(sizeof length, length));
    std::string bytes = whole.substr(sizeof length + length);
    change(header, bytes);
    const std::string text = dump_json(header);
    length = text.size();
    write_file(path, std::string(reinterpret_cast<char*>(&length), sizeof length) + text + bytes);
  }

  // The head becomes a copy of the embedding, perhaps but for its very last value.
  void tie_head(bool differs) const {
    edit("config.json", R"({"tie_word_embeddings": true})");
    edit_weights([&](Json& header, std::string& bytes) {
      const std::vector<size_t> from = header["model.embed_tokens.weight"]["data_offsets"];
      const std::vector<size_t> to = header["lm_head.weight"]["data_offsets"];
      bytes.replace(to[0], to[1] - to[0], bytes.substr(from[0], from[1] - from[0]));
      if (differs) bytes[to[1] - 2] ^= 1;
    });
  }

  std::string tune(const std::string& name, const std::string& start, const std::string& keys) {
    const Outcome outcome = run_weft(fmt::format(
        "train load_parameters_path={} grain_train_files={} use_sft=true steps=1 dtype=float32 "
        "max_target_length=136 per_device_batch_size=1 base_output_directory={} run_name={} {}",
        start, fixture("tuning/sft.jsonl"), dir_.path(), name, keys));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return dir_.path(name);
  }

  static Config job_on(const std::string& source, Job job, const std::string& keys = "") {
    return load_job_config({words("load_parameters_path=" + source + ' ' + keys)}, job);
  }

  std::string exported(const std::string& source, const std::string& keys = "") {
    const std::string folder = dir_.path(fmt::format("export-{}/", count_++));
    convert_checkpoint(job_on(source, Job::kConvert, keys), {folder, ModelFormat::kHuggingFace});
    return folder;
  }

  const std::string base_ = dir_.path("base");
  int count_ = 0;
};

// The tokenizer's EOS becomes <bos>, 257, and its template ends a turn with 260.
TEST_F(ModelFolders, ATunedModelKeepsItsBasesContextTypeAndGenerationAndStopsAtItsTurnsEnd) {
  edit("config.json", R"({"max_position_embeddings": 8192, "eos_token_id": [257, 7], "top_k": 5})");
  edit("tokenizer_config.json", R"({"eos_token": "<bos>"})");
  const std::string whole = tune("whole", base_, "");
  for (const std::string& run : {whole, tune("adapter", whole, "lora.lora_rank=2")}) {
    EXPECT_EQ(job_on(run, Job::kDecode).integer("max_target_length"), 8192);
    EXPECT_EQ(job_on(run, Job::kEvaluate).integer("max_target_length"), 136);
    const std::string folder = exported(run);
    const Json config = read_json(folder + "config.json");
    EXPECT_EQ(config["max_position_embeddings"], 8192);
    EXPECT_EQ(config["dtype"], "bfloat16");
    EXPECT_EQ(config["eos_token_id"], Json({257, 7, 260}));
    EXPECT_EQ(read_json(folder + "generation_config.json"),
              parse_json(R"({"eos_token_id": [257, 7, 260], "top_k": 5})"));
    EXPECT_EQ(SafetensorsReader(folder + "model.safetensors").find("lm_head.weight")->dtype,
              DType::kBFloat16);
  }
  EXPECT_EQ(read_json(exported(base_) + "config.json")["eos_token_id"], Json({257, 7}));
}

TEST_F(ModelFolders, ARunOnWeftsOwnWeightsKeepsTheLengthThatTheyWereTrainedAt) {
  train("first", "steps=1 max_target_length=160");
  const std::string run = tune("second", dir_.path("first"),
                               "chat_template_path=" + fixture("tuning/base/chat_template.jinja"));
  remove_tree(dir_.path("first"));
  EXPECT_EQ(job_on(run, Job::kDecode).integer("max_target_length"), 160);
  EXPECT_EQ(read_json(exported(run) + "config.json")["dtype"], "float32");
}

TEST_F(ModelFolders, ARunOfAnEarlierReleaseHasItsBasesContext) {
  EXPECT_EQ(job_on(source_path("tests/fixtures/checkpoint-v3"), Job::kDecode)
                .integer("max_target_length"),
            131072);
}

// Its tokenizer's class now gives other ids than its tokenizer.json does.
TEST_F(ModelFolders, ARunOfAnEarlierReleaseResumesWithItsOwnIds) {
  const std::string saved = source_path("tests/fixtures/checkpoint-v1-llama-class/");
  copy_tree(saved, dir_.path("run"));
  dir_.write("hf/tokenizer.json", contents_of(fixture("tokenizers/llama.json")));
  dir_.write("hf/tokenizer_config.json", contents_of(saved + "tokenizer_config.json"));
  const std::string keys = fmt::format(
      "{0}run.yml grain_train_files={0}train.txt tokenizer_path={1}hf base_output_directory={1} "
      "run_name=run",
      saved, dir_.path());
  const Outcome outcome =
      run_weft("train " + keys + " steps=6 metrics_file=" + dir_.path("run.jsonl"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::vector<double> losses = read_json(saved + "later-losses.json");
  EXPECT_THAT(series("run", "learning/loss"),
              ::testing::Pointwise(::testing::DoubleNear(1e-5), losses));

  const Tokens before = {211, 205, 1, 99, 178};
  EXPECT_NE(Tokenizer::load(dir_.path("hf")).encode(" the<s>loom"), before);
  EXPECT_EQ(load_tokenizer(tokenizer_options(load_job_config({words(keys)}, Job::kDecode)))
                .encode(" the<s>loom"),
            before);
  EXPECT_EQ(Tokenizer::load(exported(dir_.path("run"))).encode(" the<s>loom"), before);
}

TEST_F(ModelFolders, ATokenizerFromElsewhereTakesTheModelsGenerationConfig) {
  edit("generation_config.json", R"({"eos_token_id": 7, "top_k": 5})");
  for (const std::string& path :
       {dir_.write("alone/tokenizer.json", contents_of(fixture("tuning/base/tokenizer.json"))),
        fixture("folders/unigram.model")}) {
    remove_tree(join_path(base_, "tokenizer.json"));
    const Config config = job_on(base_, Job::kDecode, "tokenizer_path=" + path);
    const Tokenizer tokenizer = load_tokenizer(tokenizer_options(config));
    EXPECT_TRUE(tokenizer.ends_generation(7)) << path;
    EXPECT_EQ(generation_defaults(tokenizer_options(config), tokenizer).top_k, 5) << path;
  }
}

TEST_F(ModelFolders, AQwenIsExportedSoThatTransformersKeepsItsTokenizer) {
  train("two", "steps=1 decoder_block=qwen2 attention_bias=true");
  const std::string folder = exported(dir_.path("two"));
  EXPECT_EQ(read_json(folder + "config.json")["model_type"], "seed_oss");
  EXPECT_EQ(job_on(folder, Job::kDecode).text("decoder_block"), "qwen2");

  dir_.write("qwen/tokenizer.json", contents_of(fixture("tuning/base/tokenizer.json")));
  dir_.write("qwen/tokenizer_config.json", R"({"tokenizer_class": "Qwen2Tokenizer"})");
  const std::string own = "override_tokenizer=true tokenizer_path=" + dir_.path("qwen");
  EXPECT_EQ(read_json(exported(dir_.path("two"), own) + "config.json")["model_type"], "qwen2");

  const std::string later = fixture("families/qwen3_5_moe_text");
  dir_.write("small/tokenizer.json",
             R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})");
  EXPECT_THAT(error_of([&] { exported(later, "tokenizer_path=" + dir_.path("small")); }),
              mentions("qwen3_5_moe_text", "other ids", "tokenizer_path="));
}

TEST_F(ModelFolders, ASavedHeadIsKeptIfAnyValueIsNotTheEmbeddings) {
  tie_head(false);
  EXPECT_TRUE(job_on(base_, Job::kDecode).flag("logits_via_embedding"));
  tie_head(true);
  const std::string folder = exported(base_);
  EXPECT_EQ(read_json(folder + "config.json")["tie_word_embeddings"], false);
  EXPECT_EQ(read_bytes(SafetensorsReader(folder + "model.safetensors"), "lm_head.weight"),
            read_bytes(SafetensorsReader(base_ + "/model.safetensors"), "lm_head.weight"));

  MockHub hub;
  hub.push("folders/head", files_in(base_));
  const Outcome outcome = run_weft("convert hf://folders/head --to hf " + dir_.path("from-hub"), {},
                                   "", {"HF_HOME=" + dir_.path("cache")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(contents_of(dir_.path("from-hub/model.safetensors")),
            contents_of(folder + "model.safetensors"));
}

TEST_F(ModelFolders, ATensorOfAnotherTypeMattersOnlyIfItIsRead) {
  const std::string before = contents_of(exported(base_) + "model.safetensors");
  edit_weights([](Json& header, std::string& bytes) {
    for (const auto& [name, type, size] :
         {std::tuple("model.layers.0.attn.bias", "BOOL", 2), {"model.position_ids", "I64", 16}}) {
      header[name] = {{"dtype", type},
                      {"shape", Json::array({2})},
                      {"data_offsets", {bytes.size(), bytes.size() + size}}};
      bytes.append(size, '\0');
    }
  });
  EXPECT_EQ(contents_of(exported(base_) + "model.safetensors"), before);
  edit_weights([](Json& header, std::string&) { header["model.norm.weight"]["dtype"] = "I16"; });
  EXPECT_THAT(error_of([&] { exported(base_); }), HasSubstr("model.norm.weight is I16"));
}

TEST_F(ModelFolders, EveryFloat16AndAFloat32AmongThemComeBackAsTheyWere) {
  edit("config.json", R"({"vocab_size": 4096})");
  edit_weights([](Json& header, std::string& bytes) {
    const auto add = [&](const char* name, const char* type, const Json& shape, size_t first) {
      header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {first, bytes.size()}}};
    };
    for (const char* name : {"lm_head.weight", "model.embed_tokens.weight"}) {
      const size_t first = bytes.size();
      for (int bits = 0; bits < 1 << 16; ++bits) {
        const int finite = (bits & 0x7C00) == 0x7C00 ? 0 : bits;
        bytes += {static_cast<char>(finite), static_cast<char>(finite >> 8)};
      }
      add(name, "F16", {4096, 16}, first);
    }
    bytes.append(64, '\x3d');
    add("model.norm.weight", "F32", Json::array({16}), bytes.size() - 64);
  });
  convert_checkpoint(job_on(base_, Job::kConvert), {dir_.path("weft")});
  const SafetensorsReader before(base_ + "/model.safetensors");
  const SafetensorsReader after(exported(dir_.path("weft")) + "model.safetensors");
  for (const char* name : {"lm_head.weight", "model.norm.weight"})
    EXPECT_TRUE(read_bytes(after, name) == read_bytes(before, name)) << name;
}

TEST_F(ModelFolders, WhatIsRefusedCostsNoRequestForWeights) {
  MockHub hub;
  edit("config.json", R"({"model_type": "llama", "tie_word_embeddings": true})");
  const MockHub::Files good = files_in(base_);
  const std::string train =
      fmt::format("train grain_train_files={0}train.txt base_output_directory={0}", dir_.path());
  const std::vector<Strings> cases = {
      {"decode", "config.json", "model_type", R"("bert")"},
      {train, "config.json", "model_type", R"("phi3")"},
      {"decode", "config.json", "is_causal", "false"},
      {train, "config.json", "attention_dropout", "0.1"},
      {"decode", "config.json", "num_beams", "3"},
      {"decode", "tokenizer_config.json", "tokenizer_class", R"("BertTokenizer")"}};
  for (const Strings& one : cases) {
    MockHub::Files files = good;
    Json fields = parse_json(files[one[1]]);
    fields[one[2]] = parse_json(one[3]);
    files[one[1]] = dump_json(fields);
    hub.push("folders/refused", files);
    const Outcome outcome = run_weft(one[0] + " load_parameters_path=hf://folders/refused", {}, "",
                                     {"HF_HOME=" + dir_.path("cache")});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(one[2]));
    EXPECT_EQ(count_with(hub.take_log(), "model.safetensors "), 0) << one[2];
  }
}

TEST_F(ModelFolders, TrainingRefusesNoiseThatItLacksUnlessTheKeysSettleIt) {
  const std::string gpt2 = fixture("families/gpt2");
  convert_checkpoint(job_on(gpt2, Job::kConvert), {dir_.path("weft")});
  for (const std::string& source : {gpt2, dir_.path("weft"), exported(dir_.path("weft"))}) {
    EXPECT_THAT(error_of([&] { job_on(source, Job::kTrain); }),
                mentions("attn_pdrop=0.1", "resid_pdrop", "enable_dropout=false"));
  }
  for (const char* keys : {"enable_dropout=false", "dropout_rate=0.1"})
    EXPECT_EQ(error_of([&] { job_on(gpt2, Job::kTrain, keys); }), "no error");
  edit("config.json",
       R"({"model_type": "mixtral", "router_jitter_noise": 0.5, "output_router_logits": true})");
  EXPECT_THAT(error_of([&] { job_on(base_, Job::kTrain, "load_balance_loss_weight=0"); }),
              HasSubstr("router_jitter_noise=0.5"));
  EXPECT_THAT(error_of([&] { job_on(base_, Job::kTrain, "enable_dropout=false"); }),
              mentions("output_router_logits", "load_balance_loss_weight"));
}

// The values are those of Transformers' config classes.
TEST(ConfigClasses, GiveTheFieldsThatAreLeftOut) {
  const auto keys = [](const char* fields) { return keys_from_huggingface(parse_json(fields)); };
  const std::map<std::string, std::string> oss = keys(R"({"model_type": "gpt_oss"})");
  EXPECT_EQ(oss.at("rope_type"), R"("yarn")");
  EXPECT_EQ(oss.at("rope_factor"), "32.0");
  EXPECT_EQ(oss.at("rope_truncate"), "false");
  EXPECT_EQ(oss.at("num_experts"), "128");
  EXPECT_EQ(keys(R"({"model_type": "qwen3_moe"})").at("base_num_kv_heads"), "4");
  EXPECT_EQ(keys(R"({"model_type": "gpt2", "hidden_size": 24})").at("base_emb_dim"), "24");
  EXPECT_FALSE(keys(R"({"model_type": "mistral", "layer_types": ["full_attention"]})")
                   .contains("sliding_window_size"));
  EXPECT_THAT(
      error_of([&] {
        keys(
            R"({"model_type": "mistral", "layer_types": ["full_attention", "sliding_attention"]})");
      }),
      HasSubstr("layer_types"));
}

}  // namespace
}  // namespace weft::testing
