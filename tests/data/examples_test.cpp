#include <filesystem>

#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "weft/data/examples/encoder.h"
#include "weft/data/examples/example.h"
#include "weft/data/packing.h"
#include "weft/data/source.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

constexpr const char* kTwoTurns =
    R"({"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes"},)"
    R"( {"role": "user", "content": "and"}, {"role": "assistant", "content": "no"}]})";
constexpr const char* kTwoTurnsText = "<bos>u:hi<|eot|>a:yes<|eot|>u:and<|eot|>a:no<|eot|>";
constexpr const char* kAnswers = "use_sft=true sft_train_on_completion_only=true ";

// The tokenizer's tokens are bytes, and it has no padding token but its EOS.
class Examples : public ::testing::Test {
 protected:
  Batch row_of(const std::string& lines, const std::string& keys,
               const std::string& chat_template = "") const {
    const std::string path =
        chat_template.empty() ? "" : " chat_template_path=" + dir_.write("t.jinja", chat_template);
    const Config config =
        config_of("max_target_length=64 enable_data_shuffling=false grain_train_files=" +
                  dir_.write("rows.jsonl", lines) + path + ' ' + keys);
    return make_source(data_options(config, Split::kTrain), tokenizer_)->next(1).value();
  }

  std::string text_where(const Tokens& tokens, const Tokens& segments, int32_t segment) const {
    Tokens found;
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (segments[at] == segment) found.push_back(tokens[at]);
    }
    return tokenizer_.decode(found);
  }
  std::string text(const Batch& row, int32_t segment = 1) const {
    return text_where(row.field(Batch::kInputs), row.field(Batch::kSegments), segment);
  }
  std::string scored(const Batch& row, int32_t segment = 1) const {
    return text_where(row.field(Batch::kTargets), row.field(Batch::kTargetSegments), segment);
  }

  TempDir dir_;
  Tokenizer tokenizer_ = Tokenizer::load(fixture("tuning/base"));
};

TEST_F(Examples, ThereIsOneBosAndTheClosingEosIsScoredButNoPadding) {
  const Batch row = row_of(kTwoTurns, std::string(kAnswers) + "add_bos=true add_eos=true");
  EXPECT_EQ(text(row), kTwoTurnsText);
  EXPECT_EQ(scored(row), "yes<|eot|>no<|eot|>");
  EXPECT_EQ(std::ranges::count(row.field(Batch::kTargetSegments), 0), 64 - 7);
  EXPECT_EQ("<bos>" + scored(row_of(kTwoTurns, "use_sft=true sft_train_on_completion_only=false")),
            kTwoTurnsText);
}

TEST_F(Examples, TheMaskMovesWithTheTargetsAndStopsAtASegmentsEnd) {
  PackedRow packed;
  for (int example = 0; example < 2; ++example)
    packed.add(
        {{{{7, 8, 9}, {TokenSequence::kContext, TokenSequence::kScored, TokenSequence::kScored}}}});
  Batch row(1, 6);
  packed.write_to(row, 0);
  EXPECT_THAT(row.field(Batch::kSegments), ElementsAre(1, 1, 1, 2, 2, 2));
  EXPECT_THAT(row.field(Batch::kTargetSegments), ElementsAre(1, 1, 0, 2, 2, 0));
}

TEST_F(Examples, TokensAreThoseOfOneRenderingWhateverTheGenerationPrompt) {
  const std::string turn = "{{ m.content }}<|eot|>{% endfor %}";
  const std::string start = "<bos>{% for m in messages %}{{ m.role[0] }}:";
  const Batch thinking = row_of(
      kTwoTurns, kAnswers, start + turn + "{% if add_generation_prompt %}a:<think>{% endif %}");
  EXPECT_EQ(text(thinking), kTwoTurnsText);
  EXPECT_EQ(scored(thinking), "yes<|eot|>no<|eot|>");

  // As in Qwen 3, the last answer is written unlike the others.
  const Batch last = row_of(kTwoTurns, kAnswers,
                            start + "{% if loop.last and m.role == 'assistant' %}[]{% endif %}" +
                                turn + "{% if add_generation_prompt %}a:{% endif %}");
  EXPECT_EQ(text(last), "<bos>u:hi<|eot|>a:yes<|eot|>u:and<|eot|>a:[]no<|eot|>");
  EXPECT_EQ(scored(last), "yes<|eot|>[]no<|eot|>");
}

TEST_F(Examples, EosEndsTheLastAnswerIfTheTemplateHasNoEndOfTurn) {
  const Batch row = row_of(kTwoTurns, kAnswers,
                           "{% for m in messages %}\\n{{ m.role[0] }}:{{ m.content }}{% endfor %}"
                           "{% if add_generation_prompt %}\\na:{% endif %}");
  EXPECT_EQ(scored(row), "yesno<|eot|>");
}

TEST_F(Examples, AMessageOfWeightZeroIsContext) {
  for (const char* mark : {R"("weight": 0)", R"("train": false)"}) {
    const std::string line = replace_all(kTwoTurns, R"("yes")", fmt::format(R"("yes", {})", mark));
    const Batch row = row_of(line, kAnswers);
    EXPECT_EQ(text(row), kTwoTurnsText);
    EXPECT_EQ(scored(row), "no<|eot|>");
    EXPECT_EQ(scored(row_of(line, "use_sft=true sft_train_on_completion_only=false")),
              "u:hi<|eot|>a:u:and<|eot|>a:no<|eot|>");
  }
}

// Such a run scores the generation prompt too, under a template that always ends with it.
TEST_F(Examples, ARunThatWasSavedEarlierKeepsItsScoring) {
  const Config config = config_of(
      std::string(kAnswers) + "chat_template_path=" +
      dir_.write("t.jinja",
                 "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|eot|>{% endfor %}a:"));
  Example turns;
  turns.prompt = OrderedJson::array();
  turns.answers.push_back(parse_ordered_json(kTwoTurns)["messages"]);
  const auto scored_tokens = [&](bool keeps_scoring) {
    const TokenizedExample example =
        ExampleEncoder(data_options(config, Split::kTrain).examples.value(), tokenizer_, {}, false,
                       keeps_scoring)(turns);
    return text_where(example.sequences[0].tokens, example.sequences[0].roles,
                      TokenSequence::kScored);
  };
  EXPECT_THAT(scored_tokens(true), ::testing::EndsWith("no<|eot|>a:"));
  EXPECT_EQ(scored_tokens(false), "yes<|eot|>no<|eot|>");
  turns.answers[0][1]["weight"] = 0;
  EXPECT_EQ(scored_tokens(true), "no<|eot|>");
}

TEST_F(Examples, EachFormOfARowGivesTheSameTokens) {
  const Batch expected = row_of(kTwoTurns, kAnswers);
  for (
      const std::string& form : Strings{
          "\xEF\xBB\xBF\r\n" + std::string(kTwoTurns) + "\r\n\r\n",
          R"({"Conversations": [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "yes"},)"
          R"( {"Role": "USER", "Content": [{"type": "text", "text": "and"}]},)"
          R"( {"role": "model", "content": "no"}]})",
          dump_json({{"messages", dump_json(parse_json(kTwoTurns)["messages"])}})}) {
    const Batch row = row_of(form, kAnswers);
    EXPECT_EQ(row.field(Batch::kInputs), expected.field(Batch::kInputs)) << form;
    EXPECT_EQ(row.field(Batch::kTargetSegments), expected.field(Batch::kTargetSegments)) << form;
  }
}

TEST_F(Examples, PromptsAndCompletionsArePacked) {
  const std::string lines =
      "{\"prompt\": \"2+2=\", \"completion\": \"4\"}\n{\"prompt\": \"up\", \"completion\": \"on\"}";
  const Batch plain = row_of(lines, kAnswers);
  EXPECT_EQ(text(plain), "<bos>2+2=4<|eot|>");
  EXPECT_EQ(scored(plain), "4<|eot|>");
  EXPECT_EQ(scored(plain, 2), "on<|eot|>");
  EXPECT_EQ(text(row_of(lines, std::string(kAnswers) + "use_chat_template=true"), 2),
            "<bos>u:up<|eot|>a:on<|eot|>");
  EXPECT_EQ(text(row_of(lines, std::string(kAnswers) + "packing=false"), 2), "");
}

TEST_F(Examples, OneWhoseAnswerIsCutOffIsLeftOut) {
  const Batch row = row_of(
      "{\"prompt\": \"0123456789\", \"completion\": \"x\"}\n"
      "{\"prompt\": \"ab\", \"completion\": \"cdefghij\"}",
      std::string(kAnswers) + "max_target_length=8");
  EXPECT_EQ(scored(row), "cdefg");
  EXPECT_EQ(row.dropped_tokens, 13 + 4);
}

TEST_F(Examples, ARowWhoseAnswerIsBlankIsLeftOutAndCounted) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"instruction": "q", "output": "$1"})", kAnswers},
      {R"({"prompt": "q", "completion": "$1"})", kAnswers},
      {R"({"prompt": "q", "completion": "$1"})", "use_sft=true sft_train_on_completion_only=false"},
      {R"({"a": "q", "b": "$1"})", "use_sft=true train_data_columns=[a,b]"},
      {R"({"a": "q", "b": "$1"})", "use_sft=true train_data_columns=[a,b] use_chat_template=true"},
      {R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "$1"}]})",
       kAnswers},
      {R"({"prompt": "q", "completion": "$1", "label": true})", "use_dpo=true dpo.algo=kto"},
      {R"({"prompt": "q", "chosen": "$1", "rejected": "no"})", "use_dpo=true"},
      {R"({"question": "q", "chosen": "no", "rejected": "$1"})", "use_dpo=true"}};
  for (const auto& [form, keys] : cases) {
    const std::string filled = replace_all(form, "$1", "yes");
    const Batch row = row_of(replace_all(form, "$1", " ") + '\n' + filled, keys);
    EXPECT_EQ(row.field(Batch::kInputs), row_of(filled, keys).field(Batch::kInputs))
        << form << keys;
    EXPECT_EQ(row.dropped_examples, 1) << form << keys;
    EXPECT_EQ(row.dropped_tokens, 0) << form << keys;  // A longer row would not help.
  }
}

TEST_F(Examples, AConversationLosesOnlyItsBlankAnswer) {
  EXPECT_EQ(scored(row_of(replace_all(kTwoTurns, "yes", ""), kAnswers)), "no<|eot|>");
}

TEST_F(Examples, APairSharesARowAndItsPromptKeepsItsEnd) {
  const Batch row = row_of(R"({"prompt": "0123456", "chosen": "good", "rejected": "not so good"})",
                           "use_dpo=true max_target_length=10 dpo.max_prompt_length=3");
  EXPECT_EQ(row.length, 20);
  EXPECT_EQ(text(row, 1), "456good<|eot|>");
  EXPECT_EQ(scored(row, 1), "good<|eot|>");
  EXPECT_EQ(scored(row, 2), "not so ");

  const Batch implicit =
      row_of(R"({"chosen": "sky: blue", "rejected": "sky: red"})", "use_dpo=true");
  EXPECT_EQ(scored(implicit, 1) + scored(implicit, 2), "blue<|eot|>red<|eot|>");
}

TEST_F(Examples, APairIsCutOnlyAsFarAsItMustBe) {
  const auto sides = [&](const std::string& prompt, const std::string& chosen,
                         const std::string& rejected) {
    const Batch row =
        row_of(dump_json({{"prompt", prompt}, {"chosen", chosen}, {"rejected", rejected}}),
               "use_dpo=true max_target_length=12");
    return text(row, 1) + ' ' + text(row, 2);
  };
  EXPECT_EQ(sides("q", "same old A", "same old"), "<bos>qsame old A <bos>qsame old<|eot|>");
  EXPECT_EQ(sides("123456789", "A", "B"), "<bos>123456789A<|eot|> <bos>123456789B<|eot|>");
  EXPECT_EQ(sides("123456789012", "A", "B"), "3456789012A<|eot|> 3456789012B<|eot|>");
  EXPECT_EQ(sides("123456789", "AAAAAAAAA", "B"), "456789AAAAAA 456789B<|eot|>");
  EXPECT_EQ(sides("q", "the same long start A", "the same long start B"),
            "ong start A<|eot|> ong start B<|eot|>");
}

TEST_F(Examples, APairOfEqualAnswersIsLeftOutAndCounted) {
  const Batch row = row_of(R"({"prompt": "q", "chosen": "a", "rejected": "a"})"
                           "\n"
                           R"({"prompt": "q", "chosen": "b", "rejected": "c"})",
                           "use_dpo=true");
  EXPECT_EQ(scored(row), "b<|eot|>");
  EXPECT_EQ(row.dropped_tokens, 8);
  EXPECT_EQ(row.dropped_examples, 1);
}

TEST_F(Examples, ALegacyRunCutsEachPairAtHalfTheRow) {
  const DataOptions options =
      data_options(config_of("use_dpo=true max_target_length=12"), Split::kTrain);
  const ExampleEncoder encoder(options.examples.value(), tokenizer_, {}, true);
  Example pair;
  pair.prompt = "q";
  pair.answers = {"same old A", "same old B"};
  const TokenizedExample example = encoder(pair);
  ASSERT_EQ(example.sequences.size(), 2);
  for (const TokenSequence& side : example.sequences)
    EXPECT_EQ(tokenizer_.decode(side.tokens), "qsame o");
}

TEST_F(Examples, ImagesAreNotLeftOutUnlessTheUserSaysSo) {
  const std::string row = R"({"prompt": "?", "completion": "red", "image": "gone.png"})";
  EXPECT_THAT(error_of([&] { row_of(row, kAnswers); }),
              mentions("rows.jsonl:1", "'image'", "use_multimodal=false"));
  EXPECT_EQ(scored(row_of(row, std::string(kAnswers) + "use_multimodal=false")), "red<|eot|>");
  EXPECT_EQ(scored(row_of(R"({"prompt": "?", "completion": "a", "images": []})", kAnswers)),
            "a<|eot|>");
  const auto table = [&] {
    const Config config = config_of("use_sft=true hf_path=" + fixture("seeing/rows.parquet"));
    make_source(data_options(config, Split::kTrain), tokenizer_)->next(1);
  };
  EXPECT_THAT(error_of(table), HasSubstr("image"));

  // The keys of MaxText's sft-vision-chartqa.yml, with a preset that runs as its text model.
  const std::string file =
      dir_.write("chartqa.yml",
                 "use_sft: true\nuse_multimodal: true\nsft_train_on_completion_only: true\n"
                 "train_data_columns: [query, label]\ntrain_image_column: image\n");
  EXPECT_THAT(
      error_of([&] {
        find_data(data_files(config_of(file + " model_name=qwen3-vl-2b hf_path=" + dir_.path()),
                             Split::kTrain));
      }),
      mentions("train_image_column", "reads no images"));
}

TEST_F(Examples, AnImageLiesInTheDataSetsFolderOrInImageRoot) {
  const std::string inside = dir_.write("set/data/a.png", "");
  const std::string in_set = dir_.write("set/images/b.png", "");
  const std::string outside = dir_.write("set-private/c.png", "");
  std::filesystem::create_symlink(outside, dir_.path("set/data/link.png"));
  const auto found = [&](const std::string& named, const std::string& keys = "") {
    const Config config = config_of(keys);
    return ImageRoots(config.text("hf_path"), config.text("image_root"))
        .resolve(dir_.path("set/data/rows.jsonl"), named);
  };
  const std::string set = "hf_path=" + dir_.path("set");
  for (const std::string& named : Strings{"a.png", "../data/a.png", inside})
    EXPECT_EQ(found(named), canonical_path(inside));
  EXPECT_EQ(found("../images/b.png", set), canonical_path(in_set));
  EXPECT_THAT(error_of([&] { found("../images/b.png"); }), HasSubstr("image_root"));
  EXPECT_THAT(error_of([&] { found("hf://a/b/c.png"); }), HasSubstr("image_root"));
  const std::string root = "image_root=" + dir_.path("set-private");
  EXPECT_EQ(found("c.png", root), canonical_path(outside));
  for (const std::string& named :
       Strings{outside, "../../set-private/c.png", "link.png", "gone/../link.png"}) {
    EXPECT_THAT(error_of([&] { found(named, set); }), mentions("outside", "image_root")) << named;
    EXPECT_EQ(found(named, root), canonical_path(outside)) << named;
  }

  const std::string remote = "hf://datasets/a/b/rows.jsonl";
  EXPECT_EQ(ImageRoots().resolve(remote, "x/../1.png"), "hf://datasets/a/b/1.png");
  for (const std::string& named : Strings{"../c/1.png", "hf://datasets/a/bc/1.png", outside})
    EXPECT_THAT(error_of([&] { ImageRoots().resolve(remote, named); }), HasSubstr("outside"));
}

TEST_F(Examples, AMalformedConversationIsReportedByFileAndLine) {
  const std::string answer = R"({"role": "assistant", "content": "a"})";
  const std::string asked = R"({"role": "user", "content": "q"})";
  const auto list = [](const Strings& all) { return "{\"messages\": [" + join(all, ",") + "]}"; };
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {list({}), "no message of the assistant"},
           {list({asked}), "no message of the assistant"},
           {list({answer}), "starts with the assistant"},
           {list({asked, R"({"role": "system", "content": "s"})", answer}), "must come first"},
           {list({R"({"role": "robot", "content": "q"})", answer}), "'robot'"},
           {list({asked, R"({"content": "a"})"}), "'messages', message 2: it has no role"},
           {list({asked, R"({"role": "assistant", "content": 3})"}), "not text"},
           {list({asked, "7"}), "no role"},
           {list({R"({"role": "user", "content": [{"type": "image"}]})", answer}),
            "use_multimodal"},
           {list(Strings(1025, asked)), "limit of 1024"},
           {R"({"messages": "hello"})", "use_sft=false"},
           {R"({"stanzas": []})", "train_data_columns"}}) {
    EXPECT_THAT(error_of([&, last = line] { row_of(kTwoTurns + ("\n\n" + last), kAnswers); }),
                mentions("rows.jsonl:3", cause));
  }
  EXPECT_THAT(error_of([&] { row_of(kTwoTurns, kAnswers, "{{ raise_exception('no turns') }}"); }),
              mentions("rows.jsonl", "line 1", "no turns"));
}

}  // namespace
}  // namespace weft::testing
