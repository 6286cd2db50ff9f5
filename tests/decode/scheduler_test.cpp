#include "weft/decode/scheduler.h"

#include <set>

#include "support/decoding.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

// Against a model of the cache: a page that is reused must hold just the prefix that was asked for.
TEST(PagePool, SharesOnlyEqualPrefixesAndLosesNoPage) {
  for_seeds(30, [](uint32_t seed) -> std::string {
    Bench bench(seed);
    PagePool pool(12, 2, bench.between(0, 12));
    std::vector<Tokens> contents(12);
    std::vector<PageList> lists(4);
    for (int round = 0; round < 200; ++round) {
      PageList& list = lists[bench.between(0, 3)];
      pool.release(list);
      Tokens tokens(bench.between(1, 11));
      for (int32_t& token : tokens) token = bench.between(0, 5) == 0 ? 1 : 0;
      const int64_t reused = pool.reuse(list, {tokens}) / 2;
      std::set<int32_t> held;
      for (const PageList& other : lists) held.insert(other.pages.begin(), other.pages.end());
      if (pool.in_use() != std::ssize(held)) return "the count of pages in use is wrong";
      if (!pool.grow(list, std::ssize(tokens))) continue;
      for (int64_t i = 0; i < std::ssize(list.pages); ++i) {
        const Tokens prefix(tokens.begin(),
                            tokens.begin() + std::min(2 * i + 2, std::ssize(tokens)));
        if (i < reused && contents[list.pages[i]] != prefix)
          return "a reused page holds other tokens";
        if (i >= reused && !held.insert(list.pages[i]).second) return "a page in use was given out";
        contents[list.pages[i]] = prefix;
      }
      pool.publish(list, {tokens});
    }
    for (PageList& list : lists) pool.release(list);
    return pool.available() == 12 ? "" : "pages were lost";
  });
}

class Scheduling : public ::testing::Test {
 protected:
  struct Served {
    std::vector<Progress> outputs;
    EngineCounts counts;
  };

  // Two families of prompts with a common start, greedy and sampled, some with scores.
  static std::vector<Request> mixed_requests() {
    std::vector<Request> requests;
    for (int32_t i = 0; i < 16; ++i) {
      Request& request = requests.emplace_back(
          Request{document(20 + 3 * i, i % 2), 30 + i, {.temperature = i % 3 * 0.5, .seed = 7}});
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
    while (!scheduler.is_idle()) {
      for (const auto& ended : scheduler.step()) ended->deliver();
    }
    EXPECT_EQ(scheduler.counts().pages_in_use, 0);
    return {mailbox->collect(0), scheduler.counts()};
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
