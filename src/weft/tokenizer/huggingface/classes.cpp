#include "weft/tokenizer/huggingface/classes.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/io/builtin.h"
#include "weft/tokenizer/huggingface/definition.h"
#include "weft/tokenizer/huggingface/stages.h"

namespace weft::huggingface {
namespace {

constexpr const char* kPlainClass = "TokenizersBackend";

bool wants_space(const Json& settings, bool usual) {
  const Json given = settings.value("add_prefix_space", Json());
  return given.is_null() ? usual : given == true;
}

void fall_back_to_bytes(Json& spec, const Json& unknown) {
  spec["model"].update({{"byte_fallback", true}, {"fuse_unk", true}});
  if (!unknown.is_null()) spec["model"]["unk_token"] = content_of(unknown);
}

void llama_stages(Json& spec, const Json& settings) {
  const bool is_spaced = wants_space(settings, true);
  const char* scheme = settings.value("legacy", Json()) == true ? "always" : "first";
  fall_back_to_bytes(spec, nullptr);
  spec["pre_tokenizer"] = metaspace_stage(is_spaced ? scheme : "never", false);
  spec["decoder"] = sentencepiece_decoder(is_spaced);
}

void code_llama_stages(Json& spec, const Json& settings) {
  fall_back_to_bytes(spec, settings["unk_token"]);
  spec["pre_tokenizer"] = metaspace_stage(wants_space(settings, true) ? "first" : "never", false);
  spec["decoder"] = sentencepiece_decoder(true);
}

// The class splits at spaces, of which its normalizer leaves none.
void gemma_stages(Json& spec, const Json& settings) {
  fall_back_to_bytes(spec, settings["unk_token"]);
  spec["normalizer"] = replace_stage("String", " ", "▁");
  spec["decoder"] = sentencepiece_decoder(false);
}

void gpt2_stages(Json& spec, const Json& settings) {
  spec["pre_tokenizer"] = spec["decoder"] = byte_level_stage(wants_space(settings, false), true);
}

void neox_stages(Json& spec, const Json& settings) {
  gpt2_stages(spec, settings);
  spec["normalizer"] = {{"type", "NFC"}};
}

void cohere_stages(Json& spec, const Json& settings) {
  neox_stages(spec, settings);
  const Json digits = {{"type", "Digits"}, {"individual_digits", true}};
  spec["pre_tokenizer"] = sequence_stage("pretokenizers", {digits, spec["decoder"]});
}

template <bool kMarksAreLetters>
void qwen_stages(Json& spec, const Json& settings) {
  neox_stages(spec, settings);
  const std::string words = fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{}+|\p{{N}}|)"
      R"( ?[^\s\p{{L}}{}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      kMarksAreLetters ? R"([\p{L}\p{M}])" : R"(\p{L})", kMarksAreLetters ? R"(\p{M})" : "");
  spec["pre_tokenizer"] = sequence_stage(
      "pretokenizers", {split_stage(words), byte_level_stage(wants_space(settings, false), false)});
}

void unigram_stages(Json& spec, int unknown, bool is_spaced) {
  spec["model"]["unk_id"] = unknown;
  spec["decoder"] = metaspace_stage(is_spaced ? "always" : "never", true);
  const Json words = {{"type", "WhitespaceSplit"}};
  spec["pre_tokenizer"] = sequence_stage("pretokenizers", {words, spec["decoder"]});
}

void t5_stages(Json& spec, const Json& /*settings*/) { unigram_stages(spec, 2, true); }

void xlm_roberta_stages(Json& spec, const Json& settings) {
  unigram_stages(spec, 3, wants_space(settings, true));
}

const std::vector<TokenizerClass>& known_classes() {
  static const std::string kLlama =
      R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>")";
  static const std::string kEnds = R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>")";
  static const std::string kGpt2 = kEnds + R"(, "bos_token": "<|endoftext|>")";
  static const std::string kQwen = kEnds + R"(, "bos_token": null, "pad_token": "<|endoftext|>"})";
  static const std::string kRoberta =
      kLlama +
      R"(, "sep_token": "</s>", "cls_token": "<s>", "pad_token": "<pad>", "mask_token": "<mask>"})";
  static const std::vector<TokenizerClass> kClasses = {
      {kPlainClass},
      {"LlamaTokenizer", "BPE", llama_stages, kLlama + '}'},
      {"CodeLlamaTokenizer", "BPE", code_llama_stages,
       kLlama + R"(, "prefix_token": "▁<PRE>", "middle_token": "▁<MID>", "suffix_token": "▁<SUF>",
                  "eot_token": "▁<EOT>"})",
       true},
      {"GemmaTokenizer", "BPE", gemma_stages,
       R"({"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>",
           "mask_token": "<mask>"})"},
      {"Qwen2Tokenizer", "BPE", qwen_stages<false>, kQwen, std::nullopt, true},
      {"Qwen3_5Tokenizer", "BPE", qwen_stages<true>, kQwen},
      {"GPT2Tokenizer", "BPE", gpt2_stages, kGpt2 + '}'},
      {"CodeGenTokenizer", "BPE", gpt2_stages, kGpt2 + '}'},
      {"GPTNeoXTokenizer", "BPE", neox_stages, kGpt2 + R"(, "pad_token": "<|padding|>"})", false},
      {"CohereTokenizer", "BPE", cohere_stages,
       R"({"bos_token": "<BOS_TOKEN>", "eos_token": "<|END_OF_TURN_TOKEN|>", "unk_token": "<UNK>",
           "pad_token": "<PAD>", "cls_token": "<CLS>", "sep_token": "<SEP>", "mask_token": "<MASK_TOKEN>"})"},
      {"RobertaTokenizer", "BPE", gpt2_stages, kRoberta, true},
      {"T5Tokenizer", "Unigram", t5_stages,
       R"({"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"})", false},
      {"XLMRobertaTokenizer", "Unigram", xlm_roberta_stages, kRoberta, true}};
  return kClasses;
}

std::string usual_name(const Json& stated) {
  std::string name = stated.is_string() ? stated.get<std::string>() : "";
  if (name.ends_with("Fast")) name.erase(name.rfind('F'));
  if (name == "Phi3Tokenizer") return "LlamaTokenizer";
  if (contains({"BartTokenizer", "LongformerTokenizer"}, name)) return "RobertaTokenizer";
  const Strings plain = {"PreTrainedTokenizer", "PythonBackend", "BloomTokenizer",
                         "MistralCommonBackend"};
  return contains(plain, name) ? kPlainClass : name;
}

// Empty if no class has the type in that column.
std::string class_with(const char* column, const std::string& model_type) {
  for (const TableRow& row : builtin_table("tokenizer_classes.tsv")) {
    if (row.contains(column) && contains(split(row.at(column), ' '), model_type))
      return row.at("class");
  }
  return "";
}

std::string name_of_class(const TokenizerBundle& bundle, const Json& settings, const Json& model) {
  const std::string type = model.value("model_type", "");
  std::string registered = class_with("model_types", type);
  std::string stated = usual_name(settings.value("tokenizer_class", Json()));
  if (stated.empty()) stated = usual_name(model.value("tokenizer_class", Json()));
  if (stated.empty()) return registered.empty() ? kPlainClass : registered;
  // The code that such a folder brings is not run.
  const Json code = settings.value("auto_map", Json());
  if (code.is_array() || code.contains("AutoTokenizer"))
    return std::ranges::count(known_classes(), stated, &TokenizerClass::name) > 0 ? stated
                                                                                  : kPlainClass;
  const auto json = bundle.files.find(kTokenizerJson);
  const auto is_byte_level = [&] {
    return json != bundle.files.end() && json->second.find("\"ByteLevel\"") != std::string::npos;
  };
  if (registered == kPlainClass || model.contains("_name_or_path")) return kPlainClass;
  // Those classes are byte-level. Round another vocabulary they would drop every space.
  if (overrules_tokenizer_class(type) && is_byte_level()) return registered;
  return stated == "LlamaTokenizer" && is_byte_level() ? kPlainClass : stated;
}

}  // namespace

void TokenizerClass::rebuild(Json& spec, Json& settings) const {
  const Json usual = parse_json(defaults);
  for (const auto& item : usual.items()) settings.emplace(item.key(), item.value());
  Json& old = spec["model"];
  if (old.contains("merges") != (model == "BPE"))
    fail("the tokenizer_class {} needs a {} model; correct it in {}", name, model,
         kTokenizerConfig);
  Json kept = {{"type", model}, {"byte_fallback", false}};
  for (const char* field : {"vocab", "merges"}) {
    if (old.contains(field)) kept[field] = std::move(old[field]);
  }
  Json character_map;
  const Json normalizer = spec.value("normalizer", Json());
  for (const Json* step : steps_of(normalizer, "normalizers", kMaxTextSteps)) {
    if (model == "Unigram" && step->contains("precompiled_charsmap")) character_map = *step;
  }
  old = std::move(kept);
  spec.update(
      {{"normalizer", character_map}, {"pre_tokenizer", nullptr}, {"added_tokens", Json::array()}});
  stages(spec, settings);
}

const TokenizerClass& class_of(const TokenizerBundle& bundle, const Json& settings,
                               const Json& model) {
  const std::string name = name_of_class(bundle, settings, model);
  const auto found = std::ranges::find(known_classes(), name, &TokenizerClass::name);
  if (found == known_classes().end()) {
    fail(
        "the tokenizer_class {} is not supported; to use its files as they are written, set that "
        "field of {} to {}",
        excerpt(name), kTokenizerConfig, kPlainClass);
  }
  return *found;
}

bool overrules_tokenizer_class(const std::string& model_type) {
  return !class_with("overruling_types", model_type).empty();
}

Json sequence_stage(const char* field, const Json& steps) {
  return {{"type", "Sequence"}, {field, steps}};
}

Json replace_stage(const char* kind, const std::string& pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

Json split_stage(const std::string& pattern) {
  return {{"type", "Split"},
          {"pattern", {{"Regex", pattern}}},
          {"behavior", "Isolated"},
          {"invert", false}};
}

Json byte_level_stage(bool adds_space, bool uses_regex) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", adds_space},
          {"trim_offsets", true},
          {"use_regex", uses_regex}};
}

Json metaspace_stage(const char* scheme, bool splits) {
  return {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", splits}};
}

Json sentencepiece_decoder(bool strips_space) {
  Json steps = {replace_stage("String", "▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (strips_space)
    steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return sequence_stage("decoders", steps);
}

}  // namespace weft::huggingface
