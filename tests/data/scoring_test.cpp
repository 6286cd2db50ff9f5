// Which tokens are targets, when documents and examples are longer than a row.
#include <numeric>
#include <random>

#include "support/text_run.h"
#include "weft/chat/chat_template.h"
#include "weft/chat/conversation.h"
#include "weft/data/examples/legacy_scoring.h"
#include "weft/data/examples/token_roles.h"
#include "weft/data/packing.h"
#include "weft/data/source.h"
#include "weft/jinja/limits.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

Tokens scored_targets(BatchSource& source) {
  Tokens targets;
  while (const std::optional<Batch> batch = source.next(3)) {
    EXPECT_EQ(batch->dropped_tokens, 0);
    for (size_t at = 0; at < batch->field(Batch::kTargets).size(); ++at) {
      if (batch->field(Batch::kTargetSegments)[at] != 0)
        targets.push_back(batch->field(Batch::kTargets)[at]);
    }
  }
  return targets;
}

using Scoring = TextRun;

// No token occurs twice, and so each tells where it is from.
TEST_F(Scoring, EveryTokenIsATargetOnceUnderEveryPacking) {
  std::mt19937 random(1);
  std::string lines;
  Tokens followers;
  int32_t next = 10;
  for (int document = 0; document < 300; ++document) {
    lines += std::to_string(next++);
    for (int left = std::uniform_int_distribution(1, 40)(random); left > 0; --left)
      lines += fmt::format(" {}", followers.emplace_back(next++));
    lines += '\n';
  }
  Tokens stream(next - 11);
  std::iota(stream.begin(), stream.end(), 11);
  const std::string data = fmt::format(
      "grain_train_files={0} grain_eval_files={0} tokenize_train_data=false add_bos=false "
      "tokenize_eval_data=false add_eos=false max_target_length=8 enable_data_shuffling=false ",
      dir_.write("ids.txt", lines));
  const std::string joined = "grain_packing_type=concat_then_split reset_attention_mask=false";
  for (const std::string& packing :
       Strings{"", "packing=false", "grain_packing_type=best_fit", "max_segments_per_seq=2",
               "grain_packing_type=concat_then_split", joined, joined + " eod_mask_loss=true"}) {
    for (const Split split : {Split::kTrain, Split::kEval}) {
      const Config config =
          config_of(fmt::format("{} {} use_truncation={}", data, packing, split == Split::kEval));
      Tokens targets = scored_targets(*make_source(data_options(config, split), std::nullopt));
      std::ranges::sort(targets);
      EXPECT_TRUE(targets == (packing == joined ? stream : followers)) << packing;
    }
  }
}

TEST_F(Scoring, ALegacyRunKeepsItsRows) {
  const Config config = config_of(
      "max_target_length=4 use_truncation=false tokenize_train_data=false add_bos=false "
      "add_eos=false grain_train_files=" +
      dir_.write("five.txt", "1 2 3 4 5\n"));
  const Batch batch = make_source(data_options(config, Split::kTrain), std::nullopt,
                                  Processes::alone(), "1 documents with checksum 0")
                          ->next(2)
                          .value();
  EXPECT_THAT(batch.field(Batch::kInputs), ElementsAre(1, 2, 3, 4, 5, 0, 0, 0));
  EXPECT_THAT(batch.field(Batch::kTargetSegments), ElementsAre(1, 1, 1, 0, 0, 0, 0, 0));
}

// The tokens are bytes, so a document's targets are its bytes and its EOS.
TEST_F(Scoring, BothWaysOfEvaluatingScoreLongDocumentsWhole) {
  std::string lines;
  for (const int count : {1, 7, 30}) {
    std::string document = sentences(count);
    std::ranges::replace(document, '\n', ' ');
    lines += document + "x\n";
  }
  const std::string keys = fmt::format(
      " load_parameters_path={} grain_eval_files={} max_target_length=32 add_bos=true "
      "dtype=float32 use_truncation=true ",
      fixture("tuning/base"), dir_.write("long.txt", lines));
  const Outcome alone = run_weft("eval --json" + keys);
  ASSERT_EQ(alone.status, 0) << alone.err;
  EXPECT_EQ(parse_json(alone.out)["tokens"], lines.size());
  const Outcome within = run_weft(fmt::format(
      "train {0} grain_train_files={1}train.txt base_output_directory={1} run_name=run steps=1 "
      "metrics_file={1}run.jsonl learning_rate=0 eval_interval=1 per_device_batch_size=2",
      keys, dir_.path()));
  ASSERT_EQ(within.status, 0) << within.err;
  EXPECT_EQ(series("run", "eval/total_weights").at(0), lines.size());
  EXPECT_NEAR(series("run", "eval/avg_loss").at(0), parse_json(alone.out)["loss"].get<double>(),
              1e-4);
}

OrderedJson long_conversation(int turns, bool uses_tools) {
  OrderedJson messages = OrderedJson::array({{{"role", "system"}, {"content", "Be brief."}}});
  for (int turn = 0; turn < turns; ++turn) {
    messages.push_back({{"role", uses_tools && turn % 7 > 0 ? "tool" : "user"},
                        {"content", fmt::format("Count to {}?", turn)}});
    messages.push_back({{"role", "assistant"}, {"content", fmt::format("{}.", turn * turn)}});
  }
  return messages;
}

std::string answers_of(const OrderedJson& messages) {
  std::string text;
  for (const OrderedJson& message : messages) {
    if (message["role"] == "assistant") text += message["content"].get<std::string>() + "<|eot|>";
  }
  return text;
}

TEST_F(Scoring, ALongConversationIsEvaluatedInRowsThatKeepItsLatestContext) {
  const Tokenizer bytes = Tokenizer::load(fixture("tuning/base"));
  OrderedJson messages = long_conversation(6, false);
  messages[3]["content"] = std::string(100, 'q');
  messages[6]["content"] = sentences(4);
  const Config config = config_of(
      "use_sft=true sft_train_on_completion_only=true max_target_length=20 packing=false "
      "dataset_type=grain grain_eval_files=" +
      dir_.write("long.jsonl", OrderedJson({{"messages", messages}}).dump()));
  EXPECT_EQ(bytes.decode(scored_targets(*make_source(data_options(config, Split::kEval), bytes))),
            answers_of(messages));
  EXPECT_EQ(bytes.decode(make_source(data_options(config, Split::kEval), bytes)
                             ->next(1)
                             .value()
                             .field(Batch::kInputs)),
            "<bos> to 0?<|eot|>a:0.<|eot|>u:qqqqq");
}

struct Transcription {
  std::string scored;
  int64_t work = 0;  // The template's steps, and the bytes that were encoded.
};

Transcription transcription_of(const std::string& source, const OrderedJson& messages,
                               bool is_legacy) {
  const Tokenizer tokenizer = Tokenizer::load(fixture("tuning/base"));
  const ChatTemplate chat_template(source, "the template", tokenizer);
  Transcription result;
  chat_template.end_of_turn_tokens();  // Its samples are rendered only once.
  const int64_t first_step = jinja::steps_ever_spent();
  const auto render = [&](std::string_view variables) { return chat_template.render(variables); };
  const auto encode = [&](std::string_view text) {
    result.work += std::ssize(text);
    return chat_template.encode(text);
  };
  const TokenSequence sequence =
      is_legacy ? legacy_sequence({render, encode}, messages, OrderedJson::object(), 0)
                : tokenize_transcript(chat_template.transcript({messages}, {}), tokenizer, encode);
  result.work += jinja::steps_ever_spent() - first_step;
  for (size_t at = 0; at < sequence.tokens.size(); ++at) {
    if (sequence.roles[at] == TokenSequence::kScored)
      result.scored += tokenizer.decode({sequence.tokens[at]});
  }
  return result;
}

std::string template_with(const std::string& before_header) {
  return "<bos>{% for m in messages %}" + before_header +
         "{{ m.role }}:{{ m.content }}<|eot|>{% endfor %}"
         "{% if add_generation_prompt %}assistant:{% endif %}";
}

void expect_linear_work(const std::string& extra, bool is_legacy) {
  for (const bool uses_tools : {false, true}) {
    const OrderedJson messages = long_conversation(150, uses_tools);
    const Transcription many = transcription_of(template_with(extra), messages, is_legacy);
    const Transcription few =
        transcription_of(template_with(extra), long_conversation(15, uses_tools), is_legacy);
    EXPECT_THAT(many.scored, HasSubstr("22201.<|eot|>")) << extra;
    EXPECT_LT(many.work, 12 * few.work) << extra;
    if (extra.empty()) {
      EXPECT_EQ(many.scored, answers_of(messages));
    }
  }
}

constexpr const char* kRounds = "{% if m.role == 'user' %}[Round {{ loop.index }}]{% endif %}";

TEST_F(Scoring, FindingTheAnswersTakesWorkInProportionToTheMessages) {
  // As Mistral's and Qwen 3's do, the second and third write the end unlike the rest.
  for (const char* extra :
       {"",
        "{% if loop.revindex < 3 and m.role != 'assistant' %}{{ messages[0].content }}{% endif %}",
        "{% if loop.last and m.role == 'assistant' %}[]{% endif %}"}) {
    for (const bool is_legacy : {false, true}) expect_linear_work(extra, is_legacy);
  }
  expect_linear_work(kRounds, false);
}

TEST_F(Scoring, TheAnswersAreFoundWhereATemplateNumbersOrCountsItsTurns) {
  const OrderedJson messages = long_conversation(20, false);
  for (const char* extra :
       {kRounds,
        "{% if m.role == 'user' and m.content != 'Count to %d?' % (loop.index0 // 2) %}"
        "{{ raise_exception('a turn is missing') }}{% endif %}"}) {
    for (const bool is_legacy : {false, true})
      EXPECT_EQ(transcription_of(template_with(extra), messages, is_legacy).scored,
                answers_of(messages));
  }
}

// Encoding the whole text up to each offset is the slow way to the same place.
TEST_F(Scoring, ASpansTokensAreFoundUnderEachKindOfTokenizer) {
  std::mt19937 random(1);
  const Strings words = {" the", " wind",  "ing",   "s", " 12345",
                         "7",    " naïve", " 日本", ".", " aaaaaaaa"};
  for (const char* name : {"tokenizers/gpt2.json", "tuning/base"}) {
    const Tokenizer tokenizer = Tokenizer::load(fixture(name));
    const auto encode = [&](std::string_view text) { return tokenizer.encode(text); };
    Transcript transcript;
    const auto add_words = [&] {
      transcript.text += " so";
      for (size_t left = random() % 20; left > 0; --left)
        transcript.text += words[random() % words.size()];
      return transcript.text.size();
    };
    for (int span = 0; span < 50; ++span) transcript.scored.push_back({add_words(), add_words()});
    const auto tokens_before = [&](size_t offset) {
      return encode(transcript.text.substr(0, offset)).size();
    };
    std::vector<int32_t> expected;
    for (const TextSpan& span : transcript.scored) {
      expected.resize(tokens_before(span.begin), TokenSequence::kContext);
      expected.resize(tokens_before(span.end), TokenSequence::kScored);
    }
    EXPECT_EQ(tokenize_transcript(transcript, tokenizer, encode).roles, expected) << name;
  }
}

}  // namespace
}  // namespace weft::testing
