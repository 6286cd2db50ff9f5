#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <random>

#include "support/text_run.h"
#include "weft/io/digest.h"
#include "weft/job/options/tokenizer.h"

namespace weft::testing {
namespace {

using Tokenizers = TextRun;

// Every byte, and then these.
std::string ranks(const Strings& tokens, const std::string& ending = "\n") {
  std::string text;
  for (size_t rank = 0; rank < 256 + tokens.size(); ++rank) {
    const std::string token =
        rank < 256 ? std::string(1, static_cast<char>(rank)) : tokens[rank - 256];
    text += fmt::format("{} {}{}", to_base64(token), rank, ending);
  }
  return text;
}

TEST_F(Tokenizers, EachStageGivesItsLibrarysIdsAndText) {
  const Json expected = read_json(fixture("tokenizers/expected.json"));
  ASSERT_GT(expected["tokenizers"].size(), 10);
  for (const auto& item : expected["tokenizers"].items()) {
    const Tokenizer tokenizer = Tokenizer::load(fixture("tokenizers/" + item.key() + ".json"));
    for (size_t i = 0; i < expected["texts"].size(); ++i) {
      const Tokens ids = item.value()[i][0];
      EXPECT_EQ(tokenizer.encode(expected["texts"][i].get<std::string>()), ids)
          << item.key() << ' ' << i;
      EXPECT_EQ(Json(tokenizer.decode(ids)), item.value()[i][1]) << item.key() << ' ' << i;
    }
  }
}

TEST_F(Tokenizers, TiktokenMergesTheLowestRankFirst) {
  const Tokenizer tokenizer(ranks({"bc", "ab", "aa", "bcd", "12", "34"}), "t");
  EXPECT_THAT(tokenizer.encode("abcd"), ElementsAre('a', 259));
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(258, 'a'));
  EXPECT_THAT(tokenizer.encode("1234"), ElementsAre(260, '3', '4'));
  EXPECT_EQ(tokenizer.encode("<|eot_id|>").size(), 10);
  EXPECT_EQ(tokenizer.decode({262, 0xE2, 0x82, 'a', 271}), "<|begin_of_text|>\uFFFDa<|eot_id|>");
  EXPECT_TRUE(tokenizer.ends_generation(271));
  EXPECT_THAT(error_of([&] { tokenizer.check_fits(300); }), mentions("518 tokens", "vocab_size"));
  EXPECT_EQ(Tokenizer("\xEF\xBB\xBF" + ranks({"ab"}, "\r\n\r\n"), "t").encode("ab"), Tokens{256});
  EXPECT_THAT(error_of([&] { Tokenizer(ranks({}) + "YWI= 257\n", "t"); }), HasSubstr("rank 256"));
  EXPECT_THAT(error_of([&] { Tokenizer(ranks({}) + "oops\n", "t"); }), HasSubstr("line 257"));
}

// The ids are in Meta's own tests of this tokenizer.
TEST_F(Tokenizers, LlamaThreesFileGivesItsKnownIds) {
  SKIP_WITHOUT_REFERENCE("../data/tokenizers");
  const Tokenizer tokenizer =
      Tokenizer::load(reference_path("../data/tokenizers/tokenizer_llama3.tiktoken"));
  EXPECT_THAT(tokenizer.framing(true, true).apply(tokenizer.encode("This is a test sentence.")),
              ElementsAre(128000, 2028, 374, 264, 1296, 11914, 13, 128001));
}

TEST_F(Tokenizers, AWordAtATimeGivesSentencePiecesOwnIds) {
  const Strings parts = {"the", " ",  "  ", " cat", "loom", "<x>", "<s>",
                         "▁",   "\n", "é",  "日",   "ee",   "e t"};
  std::mt19937 random(1);
  Strings texts(600);
  for (std::string& text : texts) {
    for (size_t i = random() % 12; i > 0; --i) text += parts[random() % parts.size()];
  }
  texts.push_back(sentences(20));
  for (const std::string more :
       {" --vocab_size=310",
        " --vocab_size=310 --user_defined_symbols=<x>,▁▁,oo --add_dummy_prefix=false",
        " --split_by_whitespace=false --vocab_size=380"}) {
    std::string model;
    ASSERT_TRUE(sentencepiece::SentencePieceTrainer::Train(
                    "--model_type=bpe --byte_fallback --normalization_rule_name=identity "
                    "--remove_extra_whitespaces=false --minloglevel=2 --input=" +
                        dir_.path("train.txt") + more,
                    nullptr, &model)
                    .ok());
    sentencepiece::SentencePieceProcessor library;
    ASSERT_TRUE(library.LoadFromSerializedProto(model).ok());
    const Tokenizer own(model, "t");
    for (const std::string& text : texts)
      ASSERT_EQ(own.encode(text), library.EncodeAsIds(text)) << text << more;
  }
}

TEST_F(Tokenizers, AnExportedOneGivesTheSameIds) {
  for (const Tokenizer& own : {Tokenizer::load(dir_.path("tokenizer.model")),
                               Tokenizer(ranks({"th", "the", " the", "ee"}), "t")}) {
    for (const auto& [name, contents] : own.transformers_files())
      dir_.write("out/" + name, contents);
    const Tokenizer exported = Tokenizer::load(dir_.path("out"));
    EXPECT_EQ(exported.type(), "huggingface");
    EXPECT_EQ(std::tuple(exported.size(), exported.bos(), exported.eos()),
              std::tuple(own.size(), own.bos(), own.eos()));
    for (const std::string& text : {sentences(30), std::string("  naïve 日本\t")}) {
      EXPECT_EQ(exported.encode(text), own.encode(text));
      EXPECT_EQ(exported.decode(own.encode(text)), text);
    }
  }
}

TEST_F(Tokenizers, TheFilesBesideOneNameItsEndsAndTravelWithIt) {
  dir_.write("hf/tokenizer.json", contents_of(fixture("tokenizers/qwen.json")));
  dir_.write("hf/tokenizer_config.json", R"({"bos_token": null, "eos_token": {"content": "<s>"}})");
  const Tokenizer carried(Tokenizer::load(dir_.path("hf/tokenizer.json")).file_contents(), "copy");
  EXPECT_EQ(carried.eos(), 1);
  EXPECT_FALSE(framing_for(tokenizer_options(config_of("")).framing, carried).bos);
  EXPECT_THAT(
      error_of([&] { framing_for(tokenizer_options(config_of("add_bos=true")).framing, carried); }),
      HasSubstr("no BOS"));
}

TEST_F(Tokenizers, TheContentsDecideTheType) {
  const Outcome outcome =
      run_weft("tokenizer encode prompt=ab tokenizer_type=sentencepiece tokenizer_path=" +
               dir_.write("ranks.model", ranks({"ab"})));
  EXPECT_EQ(outcome.out, "257 256 258\n");
  EXPECT_THAT(outcome.err, HasSubstr("of the type tiktoken"));
  EXPECT_EQ(
      run_weft("tokenizer decode tokenizer_path=" + dir_.path("ranks.model"), {}, outcome.out).out,
      "ab\n");
}

TEST_F(Tokenizers, WhatCannotBeReadIsRefusedByName) {
  EXPECT_THAT(error_of([] { Tokenizer::load("assets/tokenizer_llama3.tiktoken"); }),
              mentions("tokenizer_llama3.tiktoken", "github.com/AI-Hypercomputer/maxtext"));
  EXPECT_EQ(tokenizer_options(config_of("model_name=llama3.1-8b")).location,
            "hf://meta-llama/Llama-3.1-8B");
  const Json good = read_json(fixture("tokenizers/gpt2.json"));
  const auto problem = [&](const char* place, const Json& value) {
    Json changed = good;
    changed[Json::json_pointer(place)] = value;
    return error_of([&] { Tokenizer(dump_json(changed), "t.json"); });
  };
  EXPECT_THAT(problem("/model/type", "WordPiece"), mentions("t.json", "WordPiece"));
  EXPECT_THAT(problem("/normalizer/type", "BertNormalizer"), HasSubstr("BertNormalizer"));
  EXPECT_THAT(problem("/model/dropout", 0.1), HasSubstr("dropout"));
  EXPECT_THAT(problem("/model/vocab/a", int64_t{1} << 40), HasSubstr("must be below"));
  EXPECT_THAT(problem("/model/merges/0", "no pair"), HasSubstr("merge 1"));
  EXPECT_THAT(problem("/added_tokens", 7), HasSubstr("wrong type"));
}

TEST_F(Tokenizers, ASmallFileCannotTakeEndlessTimeOrMemory) {
  const Json good = read_json(fixture("tokenizers/gpt2.json"));
  const auto problem = [&](const char* stage, const Json& value) {
    Json changed = good;
    changed[stage] = value;
    return error_of([&] {
      const Tokenizer tokenizer(dump_json(changed), "t.json");
      tokenizer.decode(tokenizer.encode("a"));
    });
  };
  const auto sequence = [](const char* field, size_t count, const Json& step) {
    Json all = Json::object();
    all["type"] = "Sequence";
    all[field] = std::vector<Json>(count, step);
    return all;
  };
  const Json doubling =
      parse_json(R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})");
  EXPECT_THAT(problem("normalizer", sequence("normalizers", 60, doubling)),
              mentions("t.json", "times longer"));
  EXPECT_THAT(problem("decoder", sequence("decoders", 60, doubling)),
              mentions("t.json", "times longer"));
  const Json many = sequence("pretokenizers", 60, parse_json(R"({"type": "Digits"})"));
  EXPECT_THAT(problem("pre_tokenizer", sequence("pretokenizers", 2, many)),
              HasSubstr("at most 64"));
  EXPECT_THAT(problem("pre_tokenizer",
                      sequence("pretokenizers", 60, parse_json(R"({"type": "ByteLevel"})"))),
              HasSubstr("at most 3"));
  EXPECT_THAT(problem("pre_tokenizer", parse_json(R"({"type": "Metaspace", "replacement": "  "})")),
              HasSubstr("one character"));
  EXPECT_THAT(
      problem("decoder", parse_json(R"({"type": "Strip", "content": "", "start": 2000000000})")),
      HasSubstr("no content"));
  EXPECT_THAT(problem("added_tokens", parse_json(R"([{"id": 1e300, "content": "x"}])")),
              HasSubstr("whole number"));
}

TEST_F(Tokenizers, AStrangeSentencePieceModelIsRefusedByName) {
  // A further piece whose score is NaN, and a field that is a group.
  for (const char* more : {"\x0A\x0A\x0A\x03zqz\x15\xFF\xFF\xFF\x7F", "\x7B\x7C"})
    EXPECT_THAT(
        error_of([&] { Tokenizer(contents_of(dir_.path("tokenizer.model")) + more, "odd.model"); }),
        HasSubstr("odd.model"));
}

}  // namespace
}  // namespace weft::testing
