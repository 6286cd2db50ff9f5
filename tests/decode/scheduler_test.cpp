#include "weft/decode/scheduler.h"

#include "support/decoding.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

class Scheduling : public ::testing::Test {
 protected:
  struct Served {
    std::vector<Progress> outputs;
    EngineCounts counts;
    int64_t most_window_pages = 0;  // In use between two steps.
  };

  // Two families of prompts with a common start, greedy and sampled, some with scores.
  static std::vector<Request> mixed_requests() {
    std::vector<Request> requests;
    for (int32_t i = 0; i < 16; ++i) {
      Request& request =
          requests.emplace_back(Request{.prompt = document(20 + 3 * i, i % 2),
                                        .max_tokens = 30 + i,
                                        .sampling = {.temperature = i % 3 * 0.5, .seed = 7}});
      request.ignores_eos = true;
      request.alternatives = 1;
      request.scores_prompt = i % 5 == 4;
    }
    return requests;
  }

  Served serve(const std::string& keys, int64_t batch_slots, const std::vector<Request>& requests) {
    Decoding decoding(
        model_ + " max_target_length=128 prefill_chunk_size=24 pagedattn_tokens_per_page=16 " +
            keys,
        stirred_weights(model_, dir_.path(std::to_string(++runs_))), batch_slots);
    Scheduler scheduler(decode_options(decoding.config).scheduler, decoding.runner);
    const auto mailbox = std::make_shared<Mailbox>(requests.size());
    for (size_t i = 0; i < requests.size(); ++i)
      scheduler.add(std::make_unique<Completion>(requests[i], tokenizer_, mailbox, i, true));
    int64_t most_window_pages = 0;
    while (!scheduler.is_idle()) {
      for (const auto& ended : scheduler.step()) ended->deliver();
      most_window_pages = std::max(most_window_pages, scheduler.counts().window_pages_in_use);
    }
    EXPECT_EQ(scheduler.counts().pages_in_use + scheduler.counts().window_pages_in_use, 0);
    return {mailbox->collect(0), scheduler.counts(), most_window_pages};
  }

  static std::vector<float> scores_of(const Progress& output) {
    std::vector<float> all;
    for (const auto* scores : {&output.prompt_scores, &output.scores}) {
      for (const TokenScore& score : *scores) all.push_back(score.own.log_probability);
    }
    return all;
  }

  EngineCounts expect_as_alone(const std::string& shared_keys, const std::string& keys) {
    const std::vector<Request> requests = mixed_requests();
    const Served alone = serve(shared_keys, 1, requests);
    const Served together = serve(shared_keys + ' ' + keys, 16, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(together.outputs[i].tokens.size(), requests[i].max_tokens);
      EXPECT_EQ(together.outputs[i].prompt_scores.size(),
                requests[i].scores_prompt ? requests[i].prompt.size() - 1 : 0);
      EXPECT_EQ(together.outputs[i].text, alone.outputs[i].text) << i;
      EXPECT_TRUE(scores_of(together.outputs[i]) == scores_of(alone.outputs[i])) << i;
    }
    return together.counts;
  }

  const WithBackend cpu_{""};  // XLA's programs of other shapes round otherwise.
  std::string model_ = tiny();
  TempDir dir_;
  int runs_ = 0;
  const Tokenizer tokenizer_ = train_tokenizer(split(sentences(105), '\n'), 300);
};

SUITE_THREADED(Scheduling);

TEST_F(Scheduling, SixteenAtOnceGiveTheBitsOfOneAtATime) {
  for (const char* formats : {"", "quantization=int8 quantize_kvcache=true"})
    EXPECT_EQ(expect_as_alone(formats, "use_chunked_prefill=true").preemptions, 0);
}

TEST_F(Scheduling, SoDoSharedPrefixesAndTooFewPages) {
  EXPECT_GT(expect_as_alone("", "enable_prefix_caching=true").reused_tokens, 200);
  EXPECT_GT(expect_as_alone("", "pagedattn_num_pages=14").preemptions, 0);
  const EngineCounts both = expect_as_alone(
      "", "pagedattn_num_pages=9 enable_prefix_caching=true use_chunked_prefill=true");
  EXPECT_GT(both.preemptions, 0);
  EXPECT_GT(both.reused_tokens, 0);
}

TEST_F(Scheduling, RequestsWithAnotherSaltNeitherShareNorWait) {
  const auto served = [&](const Strings& salts, int64_t batch_slots) {
    std::vector<Request> requests;
    for (const std::string& salt : salts)
      requests.push_back({.prompt = document(40), .max_tokens = 1, .cache_salt = salt});
    return serve("enable_prefix_caching=true prefill_chunk_size=128 pagedattn_num_pages=20",
                 batch_slots, requests);
  };
  std::vector<int64_t> reused;
  for (const Progress& output : served({"a", "b", "", "a", "ab", "", "b"}, 2).outputs)
    reused.push_back(output.reused_tokens);
  EXPECT_EQ(reused, std::vector<int64_t>({0, 0, 0, 32, 0, 32, 32}));
  EXPECT_EQ(served({"a", "a"}, 2).counts.steps, 2);
  EXPECT_EQ(served({"a", "b"}, 2).counts.steps, 1);
}

// The first request needs another page while the second, which has all the rest, is in prefill.
TEST_F(Scheduling, APreemptedPromptDoesNotReportItsOwnPagesAsCached) {
  const Served served =
      serve("enable_prefix_caching=true use_chunked_prefill=true pagedattn_num_pages=8", 2,
            {{.prompt = document(14), .max_tokens = 8, .ignores_eos = true},
             {.prompt = document(110), .max_tokens = 1, .cache_salt = "fresh"}});
  EXPECT_EQ(served.counts.preemptions, 1);
  EXPECT_GT(served.counts.reused_tokens, 0);
  EXPECT_EQ(served.outputs[1].reused_tokens, 0);
}

// The reference's one chunk is as long as its rows, so it frees nothing.
TEST_F(Scheduling, FreeingAWindowsPagesChangesNoBit) {
  const std::array<std::string, 4> families = {
      family_keys("mistral") + "sliding_window_size=20", family_keys("gemma2"),
      family_keys("gpt_oss") + "sliding_window_size=33 quantize_kvcache=true",
      family_keys("llama4") + "chunk_attn_window_size=24"};
  EngineCounts all;
  for_seeds(4, [&](uint32_t seed) -> std::string {
    Bench bench(seed);
    model_ = tiny(families.at(seed % 4) + " capacity_factor=-1 base_num_decoder_layers=2");
    std::vector<Request> requests;
    for (int32_t i = 0; i < 8; ++i) {
      Tokens prompt = document(i % 3 == 0 ? 20 : 70);
      std::ranges::copy(document(static_cast<int32_t>(bench.between(1, 90)), i),
                        std::back_inserter(prompt));
      requests.push_back({.prompt = prompt,
                          .max_tokens = bench.between(1, 40),
                          .alternatives = 1,
                          .scores_prompt = i == 5,
                          .ignores_eos = true});
    }
    const Served whole = serve("max_target_length=224 prefill_chunk_size=224", 1, requests);
    const Served freed = serve(
        fmt::format("max_target_length=224 pagedattn_window_pages={} enable_prefix_caching={} "
                    "use_chunked_prefill={} pagedattn_num_pages={}",
                    bench.between(6, 12), seed % 3 > 0, seed / 2 % 2 == 0, bench.between(14, 40)),
        4, requests);
    if (whole.most_window_pages > 0 || freed.most_window_pages == 0) return "the pools are alike";
    all.preemptions += freed.counts.preemptions;
    all.reused_tokens += freed.counts.reused_tokens;
    for (size_t i = 0; i < requests.size(); ++i) {
      const Progress& output = freed.outputs[i];
      if (output.ending != Ending::kLimit || output.tokens != whole.outputs[i].tokens ||
          scores_of(output) != scores_of(whole.outputs[i]))
        return fmt::format("request {} differs {}", i, output.failure);
    }
    return "";
  });
  EXPECT_GT(all.preemptions, 0);
  EXPECT_GT(all.reused_tokens, 0);
}

TEST_F(Scheduling, ALongRequestHoldsOnlyItsWindowAndTheNextTurnReusesIt) {
  for (const char* family : {"mistral", "gemma3"}) {
    model_ = tiny(family_keys(family) + "sliding_window_size=32 base_num_decoder_layers=3");
    const std::string keys = "max_target_length=512 enable_prefix_caching=true";
    const Request first = {.prompt = document(300), .max_tokens = 100, .ignores_eos = true};
    const Served alone = serve(keys, 1, {first});
    EXPECT_EQ(alone.most_window_pages, 3);  // The window, and the page being filled.
    Request second = first;
    std::ranges::copy(alone.outputs[0].tokens, std::back_inserter(second.prompt));
    second.max_tokens = 1;
    Request retried = second;
    retried.prompt = first.prompt;
    const std::vector<Progress> outputs = serve(keys, 1, {first, second, retried}).outputs;
    EXPECT_EQ(outputs[1].reused_tokens, 384);
    EXPECT_EQ(outputs[2].reused_tokens, 288);
    EXPECT_EQ(outputs[2].tokens[0], alone.outputs[0].tokens[0]);
  }
}

// Most of the ids only pad the vocabulary, and all but the first two requests need more than an
// argmax.
TEST_F(Scheduling, ScreeningTheHeadChangesNoRequest) {
  std::vector<Request> requests(8, {.max_tokens = 20, .ignores_eos = true});
  for (int32_t i = 0; i < 8; ++i) requests[i].prompt = document(5 + i);
  requests[1].sampling = {.temperature = 1, .top_k = 1};
  requests[2].sampling = {.temperature = 3, .top_k = 200};
  requests[3].sampling.temperature = 1;
  requests[4].sampling.frequency_penalty = 2;
  for (int32_t token = 280; token < 300; ++token) requests[5].sampling.bias[token] = 50;
  requests[6].alternatives = 3;
  requests[7].scores_prompt = true;
  model_ = tiny("vocab_size=2000");
  const Served whole = serve("screen_lm_head=false", 1, requests);
  for (const int64_t batch_slots : {1, 2, 8}) {
    const Served screened = serve("", batch_slots, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(screened.outputs[i].tokens, whole.outputs[i].tokens) << i;
      EXPECT_TRUE(scores_of(screened.outputs[i]) == scores_of(whole.outputs[i])) << i;
    }
  }
}

TEST_F(Scheduling, ARecurrentModelIsNeverReadTwice) {
  model_ = tiny(family_keys("qwen3_next"));
  const EngineCounts counts =
      expect_as_alone("", "pagedattn_num_pages=14 enable_prefix_caching=true");
  EXPECT_EQ(counts.preemptions + counts.reused_tokens, 0);
}

TEST_F(Scheduling, AStopStringOrEosEndsTheOutput) {
  Request request = {.prompt = document(5),
                     .max_tokens = 40,
                     .sampling = {.bias = {{tokenizer_.encode("the cat").back(), 100}}}};
  const std::string piece = tokenizer_.token_bytes(request.sampling.bias.begin()->first);
  request.stops = {piece.substr(piece.size() - 1) + piece + piece};
  Request ending = request;
  ending.sampling.bias = {{*tokenizer_.eos(), 100}};
  const std::vector<Progress> outputs = serve("", 2, {request, ending}).outputs;
  EXPECT_EQ(outputs[0].text, piece.substr(0, piece.size() - 1));
  EXPECT_EQ(outputs[0].tokens.size(), 3);
  EXPECT_EQ(outputs[1].text, "");
  for (const Progress& output : outputs) EXPECT_EQ(output.ending, Ending::kStop);
}

}  // namespace
}  // namespace weft::testing
