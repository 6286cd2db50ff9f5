// tests/peers/test_gguf.py runs the files in llama.cpp. These check what needs no peer.
#include <cmath>
#include <cstring>

#include "support/errors.h"
#include "support/process.h"
#include "support/safetensors.h"
#include "weft/base/float16.h"
#include "weft/checkpoint/formats/gguf_types.h"
#include "weft/job/convert.h"
#include "weft/job/job_config.h"
#include "weft/job/ollama_template.h"
#include "weft/tokenizer/gguf_vocabulary.h"

namespace weft::testing {
namespace {

// Reads a file by the format's specification.
class ParsedGguf {
 public:
  struct Entry {
    std::vector<int64_t> sizes;  // The innermost first.
    GgufType type;
    int64_t offset;
  };

  explicit ParsedGguf(const std::string& path) : bytes_(contents_of(path)) {
    EXPECT_EQ(bytes_.substr(0, 8), std::string("GGUF\3\0\0\0", 8));
    const auto tensor_count = next<int64_t>();
    for (auto left = next<int64_t>(); left > 0; --left) {
      const std::string key = value(8);
      metadata[key] = value(next<uint32_t>());
    }
    for (int64_t i = 0; i < tensor_count; ++i) {
      Entry& entry = tensors[value(8)];
      for (auto left = next<uint32_t>(); left > 0; --left) entry.sizes.push_back(next<int64_t>());
      entry.type = next<GgufType>();
      entry.offset = next<int64_t>();
    }
    at_ = (at_ + 31) / 32 * 32;
  }

  std::vector<float> floats(const std::string& name) const {
    int64_t count = 1;
    for (const int64_t size : tensors.at(name).sizes) count *= size;
    std::vector<float> values(count);
    std::memcpy(values.data(), &bytes_.at(at_ + tensors.at(name).offset), count * sizeof(float));
    return values;
  }

  Json metadata;
  std::map<std::string, Entry> tensors;

 private:
  template <typename Number>
  Number next() {
    Number number;
    std::memcpy(&number, &bytes_.at(std::exchange(at_, at_ + sizeof(number))), sizeof(number));
    return number;
  }

  Json value(uint32_t kind) {
    if (kind == 4 || kind == 5) return next<int32_t>();
    if (kind == 6) return next<float>();
    if (kind == 7) return next<bool>();
    if (kind == 8) {
      const auto size = next<size_t>();
      return bytes_.substr(std::exchange(at_, at_ + size), size);
    }
    const auto item_kind = next<uint32_t>();
    Json list = Json::array();
    for (auto left = next<int64_t>(); left > 0; --left) list.push_back(value(item_kind));
    return list;
  }

  std::string bytes_;
  size_t at_ = 8;
};

constexpr const char* kThreeLetters = R"({
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "added_tokens": [{"id": 3, "content": "</s>", "special": true, "normalized": false,
                    "lstrip": false, "rstrip": false, "single_word": false}]})";

class Gguf : public ::testing::Test {
 protected:
  Outcome convert(const std::string& model, const std::string& name, const std::string& more = "") {
    return run_weft(fmt::format("convert {} {} {} {}", model, dir_.path(name), keys_, more));
  }

  ParsedGguf exported(const std::string& model, int64_t block_bytes = 96 << 20) {
    const std::string path = dir_.path(fmt::format("{}-{}.gguf", base_name(model), block_bytes));
    convert_checkpoint(load_job_config({{"load_parameters_path=" + model, keys_}}, Job::kConvert),
                       {.destination = path,
                        .format = ModelFormat::kGguf,
                        .block_bytes = block_bytes,
                        .gguf_type = GgufType::kF32});
    return ParsedGguf(path);
  }

  TempDir dir_;
  std::string keys_ = "tokenizer_path=" + dir_.write("words/tokenizer.json", kThreeLetters);
  std::string llama_ = fixture("models/tied");
};

std::vector<float> weights_of_theirs(const std::string& folder, const std::string& name) {
  for (const std::string& path : glob_files(join_path(folder, "*.safetensors"))) {
    const SafetensorsReader file(path);
    if (file.find(name) == nullptr) continue;
    const std::vector<std::byte> bytes =
        widen_to_float32(file.find(name)->dtype, read_bytes(file, name));
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  throw std::out_of_range(name);
}

auto nearly(const std::vector<float>& expected) {
  return ::testing::Pointwise(::testing::FloatNear(1e-6F), expected);
}

TEST(GgufTypes, Float16IsTheNearestAndATieGoesToEven) {
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float low = float16_to_float(bits);
    const float tie = (low + float16_to_float(bits + 1)) / 2;
    ASSERT_EQ(float_to_float16(-low), bits | 0x8000);
    ASSERT_EQ(float_to_float16(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(float_to_float16(tie), bits + bits % 2);
    ASSERT_EQ(float_to_float16(std::nextafter(tie, 1e6F)), bits + 1);
  }
}

TEST(GgufTypes, BlocksAreThoseOfTheGgufPackage) {
  std::vector<float> values;
  for (int i = 0; i < 32; ++i) values.push_back(static_cast<float>(i * i * 7 % 23 - 13) / 16);
  const auto hex = [&](GgufType type) {
    std::string text;
    for (const unsigned char byte : gguf_bytes(values, type, "w"))
      text += fmt::format("{:02x}", byte);
    return text;
  };
  EXPECT_EQ(hex(GgufType::kQ8),
            "8d1e81c5b227440a584eec14e33b3be314ec4e580a4427b2c581c5b227440a584eec");
  EXPECT_EQ(hex(GgufType::kQ4), "802ed0e493caac394e0d4739a6cc9ce6d977");
  values[5] = 1e7;
  for (const GgufType type : {GgufType::kF16, GgufType::kQ8, GgufType::kQ4})
    EXPECT_THROW(hex(type), Float16Overflow);
  values[5] = NAN;
  EXPECT_THAT(error_of([&] { hex(GgufType::kBF16); }), mentions("w has", "not finite"));
}

TEST_F(Gguf, ALlamaHasTransformersWeightsWithNeighboursPaired) {
  for (const auto& [name, features] : {std::pair("models/tied", 4), {"models/llama3", 12}}) {
    const std::string model = fixture(name);
    const ParsedGguf file = exported(model, 200);
    EXPECT_EQ(file.metadata["llama.attention.key_length"], features);
    EXPECT_THAT(file.tensors.at("blk.1.ffn_up.weight").sizes, ElementsAre(16, 24));
    EXPECT_EQ(file.floats("blk.1.ffn_up.weight"),
              weights_of_theirs(model, "model.layers.1.mlp.up_proj.weight"));
    const std::vector<float> halves =
        weights_of_theirs(model, "model.layers.1.self_attn.q_proj.weight");
    std::vector<float> paired;
    for (int row = 0; row < 4 * features; ++row) {
      const int feature = row % features;
      const int from = row - feature + feature / 2 + feature % 2 * features / 2;
      paired.insert(paired.end(), halves.begin() + 16 * from, halves.begin() + 16 * (from + 1));
    }
    EXPECT_THAT(file.floats("blk.1.attn_q.weight"), nearly(paired));
    EXPECT_EQ(file.tensors.contains("output.weight"), features == 12);
    ASSERT_EQ(file.tensors.contains("rope_freqs.weight"), features == 12);
    if (features == 12) {
      EXPECT_EQ(file.floats("rope_freqs.weight").back(), 32);
    }
  }
}

TEST_F(Gguf, NormsExpertsAndConv1dAreLaidOutAsLlamaCppWants) {
  const std::string gemma = fixture("families/gemma2");
  std::vector<float> scale =
      weights_of_theirs(gemma, "model.layers.1.post_attention_layernorm.weight");
  for (float& value : scale) ++value;
  EXPECT_THAT(exported(gemma).floats("blk.1.post_attention_norm.weight"), nearly(scale));

  const std::string mixtral = fixture("families/mixtral");
  std::vector<float> stacked;
  for (int expert = 0; expert < 3; ++expert) {
    const std::string name =
        fmt::format("model.layers.0.block_sparse_moe.experts.{}.w3.weight", expert);
    std::ranges::copy(weights_of_theirs(mixtral, name), std::back_inserter(stacked));
  }
  EXPECT_EQ(exported(mixtral, 100).floats("blk.0.ffn_up_exps.weight"), stacked);

  const std::string gpt2 = fixture("families/gpt2");
  EXPECT_EQ(exported(gpt2).floats("blk.0.ffn_up.weight")[16 * 5 + 2],
            weights_of_theirs(gpt2, "transformer.h.0.mlp.c_fc.weight")[12 * 2 + 5]);
}

TEST_F(Gguf, WhatLlamaCppWouldComputeOtherwiseIsRefusedByName) {
  for (const auto& [model, key] : {std::pair("models/mistral", "mlp_activations"),
                                   {"families/gemma3_text", "global_attention_interval"},
                                   {"families/qwen2", "rope_type"},
                                   {"families/qwen3_moe", "normalize_routed_weights"},
                                   {"families/qwen3_next", "gdn_value_head_dim"},
                                   {"families/gpt_oss", "mlp_activations_limit"},
                                   {"families/llama4_text", "chunk_attn_window_size"},
                                   {"families/deepseek_v2", "n_routing_groups"},
                                   {"families/deepseek_v3", "latent_norm_epsilon"},
                                   {"families/olmo3", "attention_bias"}}) {
    const std::string folder = fixture(model);
    EXPECT_THAT(error_of([&] { exported(folder); }), mentions("cannot express", key));
  }
  EXPECT_THAT(list_directory(dir_.path()), ElementsAre("words"));
}

TEST_F(Gguf, TheNameChoosesTheFormatAndNothingIsOverwritten) {
  dir_.write("my.gguf.partial", "GGUF, as a killed conversion left it");
  const std::string turns =
      dir_.write("words/turns.jinja", "{% for m in messages %}{{ m.content }}</s>{% endfor %}");
  const Outcome done = convert(llama_, "my.gguf", "chat_template_path=" + turns);
  EXPECT_THAT(done.out, mentions("llama-cli -m", "ollama create my -f")) << done.err;
  EXPECT_THAT(list_directory(dir_.path()), ElementsAre("my.Modelfile", "my.gguf", "words"));
  EXPECT_THAT(contents_of(dir_.path("my.Modelfile")), mentions("FROM \"./my.gguf\"\n", "TEMPLATE"));
  const ParsedGguf file(dir_.path("my.gguf"));
  EXPECT_EQ(file.tensors.at("token_embd.weight").type, GgufType::kF16);
  EXPECT_EQ(file.tensors.at("output_norm.weight").type, GgufType::kF32);
  EXPECT_EQ(file.metadata["tokenizer.ggml.tokens"].size(), 40);
  EXPECT_EQ(file.metadata["tokenizer.ggml.merges"], Json({"a b"}));
  EXPECT_EQ(file.metadata["tokenizer.ggml.eos_token_id"], 3);
  EXPECT_EQ(file.metadata["tokenizer.chat_template"], contents_of(turns));

  EXPECT_THAT(convert(llama_, "my.gguf").err, HasSubstr("my.gguf exists"));
  remove_file(dir_.path("my.gguf"));
  EXPECT_THAT(convert(llama_, "my.gguf").err, HasSubstr("my.Modelfile exists"));
  EXPECT_EQ(convert(llama_, "my.gguf", "chat_template_path=" + turns).status, 0);
  dir_.write("notes.gguf.partial", "notes");
  EXPECT_THAT(convert(llama_, "notes.gguf").err, HasSubstr("in the way"));
  EXPECT_EQ(contents_of(dir_.path("notes.gguf.partial")), "notes");
}

TEST_F(Gguf, FlagsChooseTheType) {
  EXPECT_THAT(convert(llama_, "a", "--to gguf --quantize Q4_0").err,
              mentions("Q4_0", "15 matrices are F16"));
  EXPECT_EQ(ParsedGguf(dir_.path("a")).metadata["general.file_type"], 2);
  for (const auto& [flags, message] :
       {std::pair("--quantize Q4_K_M", "llama-quantize"),
        {"--quantize int8 --dtype bf16", "not both"},
        {"--quantize int4 --calibration-tokens 9", "without calibration"},
        {"--to hf", "writes a folder"}}) {
    const Outcome refused = convert(llama_, "b.gguf", flags);
    EXPECT_NE(refused.status, 0);
    EXPECT_THAT(refused.err, HasSubstr(message));
  }
}

TEST_F(Gguf, AWeightPastFloat16MakesTheDefaultBfloat16) {
  const std::string large = dir_.path("large");
  copy_tree(llama_, large);
  const std::string tensor = "model.layers.1.mlp.up_proj.weight";
  const std::string shard =
      read_json(large + "/model.safetensors.index.json")["weight_map"][tensor];
  std::string bytes = contents_of(join_path(large, shard));
  const std::vector<std::byte> old = read_bytes(SafetensorsReader(join_path(large, shard)), tensor);
  // About 2e7, whether these are read as float32 or as bfloat16.
  bytes.replace(bytes.find(reinterpret_cast<const char*>(old.data()), 0, old.size()), 4,
                "\x99\x4B\x99\x4B");
  dir_.write("large/" + shard, bytes);
  EXPECT_THAT(convert(large, "a.gguf", "--dtype f16").err,
              mentions("blk.1.ffn_up.weight", "--dtype bfloat16"));
  EXPECT_THAT(list_directory(dir_.path()), ElementsAre("large", "words"));
  EXPECT_EQ(convert(large, "a.gguf").status, 0);
  EXPECT_EQ(ParsedGguf(dir_.path("a.gguf")).tensors.at("token_embd.weight").type, GgufType::kBF16);
}

TEST(GgufTokenizers, ThoseThatLlamaCppLacksAreRefused) {
  for (const auto& [file, message] : {std::pair("tokenizers/qwen.json", "no name"),
                                      {"tokenizers/gpt2.json", "add_prefix_space"},
                                      {"tokenizers/unigram.json", "Unigram"},
                                      {"tokenizers/clip.json", "end_of_word_suffix"},
                                      {"tokenizers/llama.json", "byte_fallback"},
                                      {"folders/unigram.model", "not a BPE"}}) {
    const Tokenizer tokenizer = Tokenizer::load(fixture(file));
    EXPECT_THAT(error_of([&] { gguf_vocabulary(tokenizer, 2000, false); }), HasSubstr(message));
  }
  EXPECT_EQ(
      gguf_vocabulary(Tokenizer::load(fixture("folders/ranks.model")), 2000, false).pre_tokenizer,
      "llama-bpe");
  const GgufVocabulary pieces =
      gguf_vocabulary(Tokenizer::load(fixture("folders/bpe.model")), 2000, false);
  EXPECT_TRUE(pieces.adds_space);
  EXPECT_EQ(std::ranges::count(pieces.kinds, GgufVocabulary::kByte), 256);
  EXPECT_EQ(pieces.kinds.back(), GgufVocabulary::kUnused);
}

TEST(GgufTokenizers, OllamasTemplateKeepsTheDefaultSystemMessage) {
  const Tokenizer tokenizer(kThreeLetters, "letters");
  const auto in_go = [&](const std::string& source) {
    return ollama_template(ChatTemplate(source, "turns", tokenizer), "<s>");
  };
  EXPECT_THAT(in_go("<s>{% if messages[0].role != 'system' %}system:Be \"kind\".;{% endif %}"
                    "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}assistant:")
                  .value(),
              mentions(R"({{ "system:" }}{{ .System }}{{ ";user:" }})",
                       R"(else }}{{ "system:Be \"kind\".;user:" }})"));
  EXPECT_FALSE(in_go("{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}"));
}

}  // namespace
}  // namespace weft::testing
