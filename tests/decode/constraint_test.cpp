#include "support/decoding.h"
#include "support/errors.h"
#include "support/text_run.h"
#include "weft/decode/scheduler.h"
#include "weft/grammar/lark.h"
#include "weft/grammar/schema.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

class Constraining : public ::testing::Test {
 protected:
  std::vector<Progress> serve(const std::vector<Request>& requests, const std::string& keys = "",
                              int64_t batch_slots = 4) {
    Decoding decoding(model_ + " max_target_length=128 pagedattn_tokens_per_page=16 " + keys,
                      weights_, batch_slots);
    Scheduler scheduler(decode_options(decoding.config).scheduler, decoding.runner);
    const auto mailbox = std::make_shared<Mailbox>(requests.size());
    for (size_t i = 0; i < requests.size(); ++i)
      scheduler.add(std::make_unique<Completion>(requests[i], tokenizer_, mailbox, i, false));
    while (!scheduler.is_idle()) {
      for (const auto& ended : scheduler.step()) ended->deliver();
    }
    return mailbox->collect(0);
  }

  Request following(const std::string& rule, int32_t seed = 0) const {
    return {.prompt = document(5 + seed),
            .max_tokens = 100,
            .sampling = {.temperature = static_cast<double>(seed % 2), .seed = uint64_t(seed)},
            .starts_text = true,
            .grammar = compiler_.compile(lark_of_rule(rule, tokenizer_, true))};
  }

  const WithBackend cpu_{""};  // XLA's programs of other shapes round otherwise.
  const std::string model_ = tiny("vocab_size=2000");
  TempDir dir_;
  const std::string weights_ = stirred_weights(model_, dir_.path("weights"));
  const Tokenizer tokenizer_ = train_tokenizer(split(sentences(105), '\n'), 300);
  const GrammarCompiler compiler_{tokenizer_};
};

TEST_F(Constraining, GivesTheSameValidAnswersHoweverTheyAreComputed) {
  const std::string rule = json_rule(parse_ordered_json(R"({"type": "array", "minItems": 3,
      "maxItems": 3, "items": {"type": "string", "pattern": "^[a-z ]{4,9}$"}})"));
  std::vector<Request> requests;
  for (int32_t seed = 0; seed < 6; ++seed) requests.push_back(following(rule, seed));
  requests[4].grammar = nullptr;
  const std::vector<Progress> alone = serve(requests, "screen_lm_head=false", 1);
  for (const size_t i : {0, 1, 2, 3, 5}) {
    if (alone[i].ending == Ending::kLimit) continue;
    EXPECT_THAT(parse_json(alone[i].text).get<Strings>(),
                ::testing::AllOf(::testing::SizeIs(3),
                                 ::testing::Each(::testing::MatchesRegex("[a-z ]{4,9}"))));
  }
  EXPECT_EQ(alone[0].ending, Ending::kStop);
  // The greedy ones alone, so that their steps are screened.
  const std::vector<Progress> screened = serve({requests[0], requests[2], requests[4]});
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(screened[i].tokens, alone[2 * i].tokens) << i;
  for (const char* keys :
       {"pagedattn_num_pages=8", "speculative_method=ngram prompt_lookup_min=1"}) {
    const std::vector<Progress> together = serve(requests, keys);
    for (size_t i = 0; i < requests.size(); ++i)
      EXPECT_EQ(together[i].tokens, alone[i].tokens) << keys << i;
  }
}

TEST_F(Constraining, EndsOnlyWhereTheAnswerIsWhole) {
  std::vector<Request> requests(6, following(choice_rule({"ab", "ab cd ef"}, true)));
  for (Request& request : requests) request.sampling.bias[tokenizer_.eos().value()] = 100;
  requests[1].ignores_eos = true;
  requests[2].min_tokens = 90;
  requests[3].min_tokens = 4;
  requests[3].stops = {"ef"};
  requests[4].max_tokens = 1;
  requests[4].grammar = following(choice_rule({"a long choice"}, true)).grammar;
  requests[5].grammar = following(lark_marker("a", tokenizer_) + " <[1]>").grammar;
  requests[5].stop_tokens = {1};
  const std::vector<Progress> outputs = serve(requests);
  EXPECT_EQ(outputs[0].text, "ab");
  EXPECT_EQ(outputs[1].text, "ab cd ef");
  EXPECT_EQ(outputs[2].text, "ab cd ef");
  EXPECT_EQ(outputs[3].text, "ab cd ");
  std::vector<Ending> endings;
  for (const Progress& output : outputs) endings.push_back(output.ending.value());
  EXPECT_THAT(endings, ElementsAre(Ending::kStop, Ending::kStop, Ending::kStop, Ending::kLimit,
                                   Ending::kLimit, Ending::kFailed));
  EXPECT_THAT(outputs[5].failure, HasSubstr("is a stop token"));
}

// As in vLLM, the stop comes after that many tokens, and no sooner.
TEST_F(Constraining, MinTokensHoldsOffStopTokensAndStopStrings) {
  const int32_t word = tokenizer_.encode("the")[0];
  std::vector<Request> requests(3, {.prompt = document(5), .max_tokens = 20, .min_tokens = 3});
  requests[0].sampling.bias = {{tokenizer_.eos().value(), 100}, {word, 50}};
  requests[1].sampling.bias = {{7, 100}, {word, 50}};
  requests[1].stop_tokens = {7};
  requests[2].sampling.bias = {{word, 50}};
  requests[2].stops = {tokenizer_.token_bytes(word)};
  for (const Progress& output : serve(requests)) {
    EXPECT_EQ(output.text, fmt::format("{0}{0}{0}", tokenizer_.token_bytes(word)));
    EXPECT_EQ(output.tokens.size(), 4);
    EXPECT_EQ(output.ending, Ending::kStop);
  }
}

}  // namespace
}  // namespace weft::testing
