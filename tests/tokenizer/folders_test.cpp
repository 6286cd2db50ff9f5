#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/generation.h"
#include "weft/tokenizer/huggingface/export.h"

namespace weft::testing {
namespace {

class TokenizerFolders : public ::testing::Test {
 protected:
  // `files` has the JSON of each of the others, by name.
  std::string folder_of(const std::string& main, const Json& files) {
    const std::string folder = std::to_string(count_++) + '/';
    dir_.write(folder + (main.ends_with(".json") ? kTokenizerJson : kTokenizerModel),
               contents_of(fixture(main)));
    for (const auto& item : files.items())
      dir_.write(folder + item.key(),
                 item.value().is_string() ? item.value().get<std::string>() : item.value().dump());
    return dir_.path(folder);
  }

  Tokenizer beside_model(const char* files) {
    return Tokenizer::load(folder_of("folders/bpe.model", parse_json(files)));
  }

  void expect_reading(const Tokenizer& tokenizer, const Json& reading) const {
    for (size_t i = 0; i < expected_["texts"].size(); ++i) {
      EXPECT_EQ(Json(tokenizer.encode(expected_["texts"][i].get<std::string>())), reading["ids"][i])
          << i;
    }
    EXPECT_EQ(Json(tokenizer.decode(reading["ids"][0])), reading["text"]);
    EXPECT_EQ(tokenizer.prompts_start_with_bos(), reading["starts_with_bos"].get<bool>());
    if (!reading["eos"].is_null()) EXPECT_EQ(tokenizer.eos(), reading["eos"].get<int32_t>());
  }

  TempDir dir_;
  int count_ = 0;
  const Json expected_ = read_json(fixture("folders/expected.json"));
};

TEST_F(TokenizerFolders, EachClassAndSettingGivesTransformersIdsAndSoDoesItsExport) {
  ASSERT_GT(expected_["cases"].size(), 60);
  for (const Json& one : expected_["cases"]) {
    SCOPED_TRACE(dump_json(one["main"]) + dump_json(one["files"]));
    const Tokenizer tokenizer = Tokenizer::load(folder_of(one["main"], one["files"]));
    expect_reading(tokenizer, one);
    NamedFiles files = files_for_auto_tokenizer(tokenizer, "gemma").value();
    files[kModelConfig] = R"({"model_type": "gemma"})";
    expect_reading({TokenizerBundle{TokenizerBundle::kAsTransformers5, files}.to_text(), "export"},
                   one);
  }
}

TEST_F(TokenizerFolders, ABundleOfVersionTwoKeepsItsIds) {
  expect_reading(Tokenizer::load(source_path("tests/fixtures/tokenizer-v2/tokenizer.model")),
                 read_json(source_path("tests/fixtures/tokenizer-v2/expected.json")));
}

TEST_F(TokenizerFolders, AModelFileThatIsNamedKeepsMaxTextsMeaning) {
  const std::string folder = folder_of("folders/bpe.model", expected_["cases"][0]["files"]);
  const Tokenizer bare = Tokenizer::load(folder + kTokenizerModel);
  EXPECT_EQ(bare.file_contents(), contents_of(fixture("folders/bpe.model")));
  EXPECT_EQ(bare.eos(), 2);
  EXPECT_EQ(Tokenizer::load(folder).eos(), 330);
}

TEST_F(TokenizerFolders, WhatCannotBeFollowedIsRefusedByName) {
  EXPECT_THAT(error_of([&] {
                beside_model(R"({"tokenizer_config.json": {"tokenizer_class": "NllbTokenizer"}})");
              }),
              mentions("NllbTokenizer", "TokenizersBackend"));
  EXPECT_THAT(error_of([&] { beside_model(R"({"added_tokens.json": "[1"})"); }),
              mentions("added_tokens.json", "invalid JSON"));
}

TEST_F(TokenizerFolders, AClassAddsNoTokenThatTheModelHasNoRowFor) {
  EXPECT_EQ(beside_model(R"({"config.json": {"model_type": "gemma", "vocab_size": 330}})").size(),
            330);
}

TEST_F(TokenizerFolders, AProcessorsTemplateIsTheLastChoice) {
  const auto files = [&](const std::string& more) {
    return beside_model(
               (R"({"chat_template.json": {"chat_template": "last"})" + more + '}').c_str())
        .transformers_files();
  };
  EXPECT_EQ(files("").at(kChatTemplateFile), "last");
  EXPECT_EQ(files(R"(, "chat_template.jinja": "first")").at(kChatTemplateFile), "first");
  EXPECT_FALSE(files(R"(, "tokenizer_config.json": {"chat_template": "second"})")
                   .contains(kChatTemplateFile));
  const NamedFiles both =
      files(R"(, "chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b")");
  EXPECT_EQ(parse_json(both.at(kTokenizerConfig))["chat_template"][1],
            parse_json(R"({"name": "tool_use", "template": "b"})"));
}

TEST_F(TokenizerFolders, StopIdsComeFromTheGenerationConfigOrElseTheModels) {
  EXPECT_EQ(beside_model(R"({"config.json": {"eos_token_id": [9, 7]}})").stop_tokens(),
            (Tokens{2, 7, 9}));
  EXPECT_EQ(beside_model(R"({"config.json": {"text_config": {"eos_token_id": 8}}})").stop_tokens(),
            (Tokens{2, 8}));
  const Tokenizer both = beside_model(
      R"({"config.json": {"eos_token_id": 9, "top_p": 0.5}, "generation_config.json": {"eos_token_id": 5, "top_k": 3}})");
  EXPECT_EQ(both.stop_tokens(), (Tokens{2, 5}));

  const Tokenizer saved(both.with_stop_tokens({4}).file_contents(), "saved");
  EXPECT_EQ(saved.stop_tokens(), (Tokens{2, 4, 5}));
  EXPECT_EQ(parse_generation_file(generation_file_of(saved)).top_k, 3);
  EXPECT_EQ(parse_generation_file(generation_file_of(saved)).top_p, std::nullopt);
  const Tokenizer bare = Tokenizer::load(fixture("folders/bpe.model")).with_stop_tokens({4});
  EXPECT_EQ(parse_json(bare.transformers_files().at(kGenerationConfig))["eos_token_id"],
            Json({2, 4}));
}

TEST_F(TokenizerFolders, GenerationFieldsAreTypedOrRefusedByName) {
  const auto defaults = [&](const std::string& fields) {
    return parse_generation_file(
        generation_file_of(beside_model((R"({"config.json": )" + fields + '}').c_str())));
  };
  const GenerationDefaults usual = defaults(
      R"({"do_sample": true, "temperature": 0.7, "max_length": 30, "num_beams": 1, "typical_p": 1.0,
          "suppress_tokens": [5], "bad_words_ids": [[6]], "stop_strings": "END"})");
  EXPECT_EQ(error_of([&] { usual.require_supported(); }), "no error");
  EXPECT_EQ(usual.temperature, 0.7);
  EXPECT_EQ(usual.most_new_tokens(10), 20);
  EXPECT_EQ(usual.suppress_tokens, (Tokens{5, 6}));
  EXPECT_EQ(usual.stop_strings, Strings{"END"});
  EXPECT_THAT(error_of([&] {
                defaults(R"({"num_beams": 4, "bad_words_ids": [[1, 2]]})").require_supported();
              }),
              mentions("num_beams: 4", "bad_words_ids", "use_generation_config=false"));
  EXPECT_THAT(error_of([&] { defaults(R"({"top_p": "high"})"); }), mentions("top_p", "0 to 1"));
}

TEST_F(TokenizerFolders, TheBytesOfTokensSpellTheirText) {
  const std::string text = "the loom 日本 😀";
  for (const auto& [tokenizer, start] :
       {std::pair(Tokenizer::load(fixture("folders/bpe.model")), " "),
        {beside_model(R"({"tokenizer_config.json": {}})"), " "},
        {Tokenizer::load(fixture("folders/ranks.model")), ""},
        {Tokenizer::load(fixture("tokenizers/qwen.json")), ""}}) {
    std::string bytes;
    for (const int32_t token : tokenizer.encode(text)) bytes += tokenizer.token_bytes(token);
    EXPECT_EQ(bytes, start + text);
  }
}

}  // namespace
}  // namespace weft::testing
