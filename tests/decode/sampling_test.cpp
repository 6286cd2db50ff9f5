#include "weft/decode/sampling.h"

#include <cmath>
#include <numeric>

#include "support/bench.h"
#include "support/configs.h"
#include "support/errors.h"
#include "weft/base/random.h"
#include "weft/base/utf8.h"
#include "weft/decode/loaded_model.h"
#include "weft/decode/text_stream.h"
#include "weft/job/options/decoding.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

TEST(Sampling, FollowsTheTemperedDistribution) {
  // The first token has a chance of 1/4, or at a temperature of 0.5, of 1/10.
  const Values logits = {0, std::log(3.0F), -100};
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const double draw = random_uniform(split_words(seed), 0);
    const auto sampled = [&](double temperature) {
      return sample_token(logits, {.temperature = temperature, .seed = seed}, {});
    };
    EXPECT_EQ(sampled(1), draw < 0.25 ? 0 : 1);
    EXPECT_EQ(sampled(0.5), draw < 0.1 ? 0 : 1);
    EXPECT_EQ(sampled(1e-300), 1);
    EXPECT_EQ(sampled(0), 1);
  }
  for (const double temperature : {0, 1})
    EXPECT_THAT(error_of([&] {
                  sample_token(Values{0, NAN}, {.temperature = temperature}, {});
                }),
                mentions("not finite"));
}

// The logits have many ties, and their last ten only pad the vocabulary.
TEST(Sampling, AFewCandidatesGiveTheSameTokenOrNone) {
  int decided = 0;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    Values logits;
    for (uint64_t i = 0; i < 210; ++i)
      logits.push_back(static_cast<float>(random_bits(split_words(seed), i) % 64) / 8);
    Values tokens(logits.size());
    std::iota(tokens.rbegin(), tokens.rend(), 0.0F);
    const auto logit_of = [&](float token) { return logits[static_cast<size_t>(token)]; };
    std::ranges::stable_sort(tokens, std::greater(), logit_of);
    tokens.resize(24);
    Values best;
    std::ranges::transform(tokens, std::back_inserter(best), logit_of);
    const Sampling sampling = {.temperature = static_cast<double>(seed % 3),
                               .top_k = static_cast<int64_t>(seed % 26),
                               .top_p = seed % 5 == 0 ? 0.6 : 1,
                               .tempers_first = seed % 2 == 0,
                               .min_p = seed % 7 == 0 ? 0.8 : 0,
                               .seed = seed,
                               .presence_penalty = seed % 11 == 0 ? 9.0 : 0};
    const Tokens generated = {static_cast<int32_t>(tokens[0]) % 200};
    const auto token = sample_among({tokens, best}, 200, sampling, generated);
    if (!token) continue;
    EXPECT_EQ(*token, sample_token(std::span(logits).first(200), sampling, generated)) << seed;
    ++decided;

    // A mask is the same as suppressing the other tokens.
    const TokenMask mask = {{0, ~0U, 0xF0F0F0F0, 1, ~1U, 0x12345678, ~0U}};
    Sampling suppressing = sampling;
    for (int32_t other = 0; other < 200; ++other) {
      if (!mask.has(other)) suppressing.suppressed.push_back(other);
    }
    const int32_t expected = sample_token(std::span(logits).first(200), suppressing, generated);
    EXPECT_EQ(sample_token(std::span(logits).first(200), sampling, generated, {}, &mask), expected);
    EXPECT_EQ(sample_among({tokens, best}, 200, sampling, generated, &mask).value_or(expected),
              expected);
  }
  EXPECT_GT(decided, 400);
}

const Values kLogits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

void expect_shares(Sampling sampling, const std::vector<double>& expected) {
  constexpr int kDraws = 4000;
  std::vector<double> shares(expected.size());
  for (sampling.seed = 0; sampling.seed < kDraws; ++sampling.seed)
    shares[sample_token(kLogits, sampling, {})] += 1.0 / kDraws;
  for (size_t i = 0; i < shares.size(); ++i)
    EXPECT_NEAR(shares[i], expected[i],
                4 * std::sqrt(expected[i] * (1 - expected[i]) / kDraws) + 1e-9)
        << i;
}

Sampling strategy(const std::string& keys) {
  return sampling_options(config_of("decode_sampling_strategy=" + keys));
}

TEST(Sampling, StrategiesHaveMaxTextsMeanings) {
  expect_shares(strategy("greedy"), {0, 1, 0, 0});
  expect_shares(strategy("weighted"), {0.1, 0.4, 0.2, 0.3});
  expect_shares(strategy("topk decode_sampling_top_k=2"), {0, 4 / 7.0, 0, 3 / 7.0});
  expect_shares(strategy("nucleus decode_sampling_nucleus_p=0.75"), {0, 4 / 9.0, 2 / 9.0, 3 / 9.0});
  expect_shares(strategy("nucleus decode_sampling_nucleus_p=0"), {0, 1, 0, 0});
  // The best three, of which two have 7/9.
  expect_shares(strategy("composite decode_sampling_top_k=3 decode_sampling_nucleus_p=0.75"),
                {0, 4 / 7.0, 0, 3 / 7.0});

  Sampling cold =
      strategy("nucleus decode_sampling_nucleus_p=0.75 decode_sampling_temperature=0.5");
  expect_shares(cold, {0, 16 / 29.0, 4 / 29.0, 9 / 29.0});
  cold.tempers_first = true;
  expect_shares(cold, {0, 16 / 25.0, 0, 9 / 25.0});

  EXPECT_THAT(error_of([] { strategy("topk"); }), mentions("decode_sampling_top_k"));
  EXPECT_THAT(error_of([] { strategy("nucleus"); }), mentions("decode_sampling_nucleus_p"));
}

TEST(Sampling, MinPMayComeBeforeTheNucleus) {
  Sampling sampling = {.temperature = 1, .top_p = 0.75, .min_p = 0.4};
  expect_shares(sampling, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0});
  sampling.applies_min_p_first = true;  // It leaves three, of which two have 7/9.
  expect_shares(sampling, {0, 4 / 7.0, 0, 3 / 7.0});
}

TEST(Sampling, AWideNucleusIsFoundWhole) {
  const Values flat(5000);
  int32_t largest = 0;
  for (uint64_t seed = 0; seed < 60; ++seed)
    largest =
        std::max(largest, sample_token(flat, {.temperature = 1, .top_p = 0.6, .seed = seed}, {}));
  EXPECT_THAT(largest, ::testing::AllOf(::testing::Gt(2500), ::testing::Lt(3000)));
}

TEST(Sampling, PenaltiesAndBiasMoveTheLogits) {
  EXPECT_EQ(sample_token(kLogits, {.presence_penalty = 0.2}, Tokens{1, 1}), 1);
  EXPECT_EQ(sample_token(kLogits, {.frequency_penalty = 0.2}, Tokens{1, 1}), 3);
  EXPECT_EQ(sample_token(kLogits, {.bias = {{0, 1.5F}}}, {}), 0);
}

TEST(Sampling, MinPIsAShareOfTheLikeliestAfterTheTemperature) {
  expect_shares({.temperature = 1, .min_p = 0.4}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0});
  expect_shares({.temperature = 0.5, .min_p = 0.4}, {0, 16 / 25.0, 0, 9 / 25.0});
  expect_shares({.temperature = 1, .min_p = 1}, {0, 1, 0, 0});
}

TEST(Sampling, ARepeatedTokenIsPenalizedOnceAndASuppressedOneNeverComes) {
  const Sampling doubled = {.repetition_penalty = 2};
  EXPECT_EQ(sample_token(Values{3, 1.6}, doubled, {}, Tokens{0}), 1);
  EXPECT_EQ(sample_token(Values{3, 1.4}, doubled, Tokens{0, 0}, Tokens{0}), 0);
  EXPECT_EQ(sample_token(Values{-1, -1.9}, doubled, Tokens{0}), 1);
  EXPECT_EQ(sample_token(Values{-1, -2.1}, doubled, Tokens{0}), 0);
  EXPECT_EQ(sample_token(kLogits, {.bias = {{1, 100}}, .suppressed = {1, 900}}, {}), 3);
  expect_shares({.temperature = 1, .suppressed = {1}}, {1 / 6.0, 0, 2 / 6.0, 3 / 6.0});
}

TEST(Sampling, TheModelsDefaultsYieldToKeys) {
  using enum DecodingCommand;
  const auto chosen = [](const std::string& keys, const GenerationDefaults& model,
                         DecodingCommand command) {
    const Sampling sampling = default_sampling(request_options(config_of(keys)), model, command);
    return fmt::format("{} {} {} {} {}", sampling.temperature, sampling.top_k, sampling.top_p,
                       sampling.min_p, sampling.repetition_penalty);
  };
  const GenerationDefaults warm = {
      .do_sample = true, .temperature = 0.6, .top_p = 0.9, .min_p = 0.1, .repetition_penalty = 1.5};
  for (const DecodingCommand command : {kChat, kServe}) {
    EXPECT_EQ(chosen("", warm, command), "0.6 50 0.9 0.1 1.5");
    EXPECT_EQ(chosen("decode_sampling_temperature=2", warm, command), "2 50 0.9 0.1 1.5");
    EXPECT_EQ(chosen("decode_sampling_strategy=greedy", warm, command), "0 0 1 0 1.5");
    EXPECT_EQ(chosen("decode_sampling_strategy=weighted", warm, command), "1 0 1 0 1.5");
    EXPECT_EQ(chosen("", {.do_sample = false, .temperature = 0.6}, command), "0 0 1 0 1");
  }
  EXPECT_EQ(chosen("", warm, kDecode), "0 0 1 0 1.5");
  EXPECT_EQ(chosen("", {}, kChat), "0 0 1 0 1");
  EXPECT_EQ(chosen("", {}, kServe), "1 0 1 0 1");
  EXPECT_EQ(chosen("", {.temperature = 0.1, .top_k = 1}, kServe), "0.1 1 1 0 1");
}

TEST(Sampling, ScoresAreLogProbabilities) {
  const TokenScore score = score_token(Values{1, 1 + std::log(3.0F), 1 + std::log(4.0F)}, 0, 2);
  EXPECT_NEAR(score.own.log_probability, std::log(1 / 8.0), 1e-6);
  ASSERT_EQ(score.likeliest.size(), 2);
  EXPECT_EQ(score.likeliest[0].token, 2);
  EXPECT_NEAR(score.likeliest[1].log_probability, std::log(3 / 8.0), 1e-6);
}

class TextStreams : public ::testing::Test {
 protected:
  Strings pieces(const std::string& before, const std::string& text,
                 const Strings& stops = {}) const {
    const Tokens prompt = tokenizer_.encode(before);
    const Tokens all = tokenizer_.encode(before + text);
    TextStream stream(tokenizer_, prompt, stops);
    Strings found;
    for (size_t i = prompt.size(); i < all.size() && !stream.has_stopped(); ++i)
      found.push_back(stream.add(all[i]));
    found.push_back(stream.finish());
    return found;
  }

  const Tokenizer tokenizer_ =
      train_tokenizer(Strings(20, "the cat sees the loom and a red thread"), 285);
};

TEST_F(TextStreams, KeepSpacesAndWholeCharacters) {
  for (const std::string before : {"the", "織る織る織る", "a 🧵🧵🧵"}) {
    for (const std::string text : {" cat sees", " 織る🧵 é the  loom", "🧵"}) {
      const Strings found = pieces(before, text);
      EXPECT_EQ(join(found, ""), text);
      for (const std::string& piece : found) EXPECT_TRUE(is_utf8(piece));
    }
  }
}

TEST_F(TextStreams, EndBeforeTheFirstStop) {
  EXPECT_EQ(join(pieces("the", " cat sees the loom", {"loom", "es th"}), ""), " cat se");
  EXPECT_EQ(join(pieces("the", " cat sees the loom", {"cat sews", "loomed", ""}), ""),
            " cat sees the loom");
  EXPECT_EQ(join(pieces("the", " red 🧵 cat", {"🧵"}), ""), " red ");
}

}  // namespace
}  // namespace weft::testing
