#include "weft/decode/speculation.h"

#include <cmath>
#include <numeric>

#include "support/decoding.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/decode/scheduler.h"
#include "weft/graph/ops.h"
#include "weft/job/decoding.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

TEST(NgramLookup, ContinuesTheLongestAndThenTheLatestMatch) {
  const auto draft = [](const Tokens& tokens, int64_t most) {
    return look_up_ngram(tokens, most, {.shortest_match = 2, .longest_match = 4});
  };
  EXPECT_EQ(draft({1, 2, 3, 4, 5, 9, 2, 3, 6, 7, 1, 2, 3}, 2), Tokens({4, 5}));
  EXPECT_EQ(draft({2, 3, 4, 5, 2, 3, 6, 7, 8, 9, 2, 3}, 7), Tokens({6, 7, 8}));
  EXPECT_EQ(draft({1, 2, 1, 2, 1, 2}, 5), Tokens({1, 2, 1, 2, 1}));
  EXPECT_EQ(draft({1, 2, 3, 4, 2}, 5), Tokens());
  EXPECT_EQ(draft({1}, 5), Tokens());
}

// A model as `weft serve` loads it.
struct Speculator {
  explicit Speculator(const std::string& keys, int64_t batch_slots = 1)
      : job(resolve_job({words(keys + backend_keys() + " log_config=false")}, Job::kDecode)),
        runtime(open_runtime(job)),
        model(load_model(job, runtime, batch_slots)) {}

  std::vector<Progress> serve(const std::vector<Request>& requests) {
    Scheduler scheduler(model->options.scheduler, model->runner, model->draft.get());
    const auto mailbox = std::make_shared<Mailbox>(requests.size());
    for (size_t i = 0; i < requests.size(); ++i)
      scheduler.add(std::make_unique<Completion>(requests[i], model->tokenizer, mailbox, i, true));
    while (!scheduler.is_idle()) {
      for (const auto& ended : scheduler.step()) ended->deliver();
    }
    counts = scheduler.counts();
    EXPECT_EQ(counts.pages_in_use + counts.window_pages_in_use, 0);
    return mailbox->collect(0);
  }

  void expect_hits_and_misses() const {
    EXPECT_GT(counts.accepted_tokens, 0);
    EXPECT_GT(counts.drafted_tokens, counts.accepted_tokens);
  }

  JobSpec job;
  Runtime runtime;
  std::unique_ptr<LoadedModel> model;
  EngineCounts counts;
};

class Speculating : public TextRun {
 protected:
  static constexpr const char* kSizes =
      " max_target_length=128 prefill_chunk_size=24 pagedattn_tokens_per_page=16 ";

  std::string trained(const std::string& name, const std::string& keys) const {
    const WithBackend cpu("");
    train(name, "per_device_batch_size=8 " + keys);
    return dir_.path(name);
  }
  std::string target() const {
    return "load_parameters_path=" + trained("model", "steps=40 mtp_num_layers=2") + kSizes;
  }
  std::string small_model() const {
    return " speculative_model=" + trained("small", "steps=30 base_num_decoder_layers=1") + ' ';
  }
  std::string stirred(const std::string& keys, const std::string& name = "weights") const {
    return tiny(keys) + kSizes + " tokenizer_path=" + dir_.path("tokenizer.model") +
           " load_parameters_path=" + stirred_weights(tiny(keys), dir_.path(name)) + ' ';
  }

  // Greedy and sampled, with each thing that depends on the tokens so far. A prompt recurs, and
  // one goes on with the greedy output of another, whose pages saw rejected drafts.
  static std::vector<Request> varied_requests(Speculator& plain) {
    std::vector<Request> requests;
    for (int32_t i = 0; i < 8; ++i) {
      requests.push_back({.prompt = plain.model->encode_prompt(sentences(1 + i % 4) + "the cat"),
                          .max_tokens = 36 + i,
                          .sampling = {.temperature = i % 2 * 0.7, .seed = 11},
                          .alternatives = 2,
                          .ignores_eos = i != 7});
    }
    requests[2].sampling.frequency_penalty = 0.2;
    requests[3].sampling.repetition_penalty = 1.2;
    requests[4].sampling.bias = {{plain.model->tokenizer.encode("the sea").back(), 3}};
    requests[5].scores_prompt = true;
    requests[6].stops = {plain.serve({requests[6]})[0].text.substr(20, 6)};
    Request longer = requests[0];
    std::ranges::copy(plain.serve({longer})[0].tokens, std::back_inserter(longer.prompt));
    requests.push_back(longer);
    return requests;
  }

  static std::vector<float> all_scores(const Progress& output) {
    std::vector<float> all;
    for (const auto* scores : {&output.prompt_scores, &output.scores}) {
      for (const TokenScore& score : *scores) {
        all.push_back(score.own.log_probability);
        for (const TokenChance& other : score.likeliest) all.push_back(other.log_probability);
      }
    }
    return all;
  }

  // On XLA a step of another size rounds otherwise.
  static void expect_same(const std::vector<Progress>& actual, const std::vector<Progress>& plain) {
    const bool is_exact = backend_keys().find("backend=xla") == std::string::npos;
    for (size_t i = 0; i < plain.size(); ++i) {
      EXPECT_EQ(actual[i].failure, "") << i;
      EXPECT_EQ(actual[i].tokens, plain[i].tokens) << i;
      EXPECT_EQ(actual[i].text, plain[i].text) << i;
      EXPECT_EQ(actual[i].ending, plain[i].ending) << i;
      EXPECT_TRUE(!is_exact || all_scores(actual[i]) == all_scores(plain[i])) << i;
    }
  }
};

TEST_F(Speculating, NoDrafterChangesABit) {
  const std::string model = target();
  Speculator plain(model);
  const std::vector<Request> requests = varied_requests(plain);
  const std::vector<Progress> expected = plain.serve(requests);
  const int64_t steps = plain.counts.steps;
  for (const std::string& method : {std::string(" speculative_method=ngram "),
                                    std::string(" speculative_method=mtp "), small_model()}) {
    SCOPED_TRACE(method);
    Speculator alone(model + method);
    expect_same(alone.serve(requests), expected);
    alone.expect_hits_and_misses();
    EXPECT_EQ(alone.counts.steps + alone.counts.accepted_tokens, steps);

    Speculator crowded(model + method +
                           "enable_prefix_caching=true use_chunked_prefill=true "
                           "pagedattn_num_pages=8",
                       3);
    expect_same(crowded.serve(requests), expected);
    crowded.expect_hits_and_misses();
    EXPECT_GT(crowded.counts.preemptions, 0);
    EXPECT_GT(crowded.counts.reused_tokens, 0);
  }
}

ON_XLA_UNSAMPLED();
TEST_F(Speculating, EachDrafterRunsOnAMesh) {
  const std::string model = target() + on_mesh("tensor=2", 2) + " sharding_tolerance=1 ";
  Speculator plain(model);
  const std::vector<Request> requests = {
      {.prompt = plain.model->encode_prompt("the cat"), .max_tokens = 12, .ignores_eos = true}};
  const std::vector<Progress> expected = plain.serve(requests);
  for (const std::string& method : {std::string("speculative_method=mtp"), small_model()}) {
    Speculator drafting(model + method);
    expect_same(drafting.serve(requests), expected);
    EXPECT_GT(drafting.counts.accepted_tokens, 0) << method;
  }
}

// Sliding windows, experts, and the two kinds of attention that gather their pages.
TEST_F(Speculating, OtherFamiliesRollBackToo) {
  for (const char* family : {"gemma2", "mixtral", "deepseek3", "moba"}) {
    SCOPED_TRACE(family);
    const std::string model = stirred(family_keys(family), family) + "quantize_kvcache=true ";
    std::vector<Request> requests;
    for (int32_t i = 0; i < 3; ++i) {
      requests.push_back({.prompt = document(9 + 10 * i),
                          .max_tokens = 60,
                          .sampling = {.temperature = 1.0 * i, .bias = {{20, 30}, {21, 30}}},
                          .alternatives = 1});
    }
    Speculator drafting(model + "speculative_method=ngram", 3);
    expect_same(drafting.serve(requests), Speculator(model).serve(requests));
    drafting.expect_hits_and_misses();
  }
}

// With one chunk as long as its rows, a model frees nothing. Equal counts show equal drafts.
TEST_F(Speculating, FreeingAWindowsPagesChangesNoDraft) {
  const std::string path = trained(
      "windowed", "steps=20 attention_type=local_sliding sliding_window_size=20 mtp_num_layers=1");
  const std::string model = "load_parameters_path=" + path + kSizes + "max_target_length=256 ";
  std::vector<Request> requests;
  for (int32_t i = 0; i < 3; ++i) {
    requests.push_back({.prompt = document(130 + 20 * i),
                        .max_tokens = 70,
                        .sampling = {.temperature = 0.3 * i, .bias = {{20, 30}, {21, 30}}},
                        .alternatives = 1});
  }
  for (const std::string& method :
       {std::string("speculative_method=ngram"), std::string("speculative_method=mtp"),
        "speculative_model=" + path}) {
    SCOPED_TRACE(method);
    Speculator whole(model + method + " prefill_chunk_size=256");
    const std::vector<Progress> expected = whole.serve(requests);
    Speculator alone(model + method + " enable_prefix_caching=false");
    expect_same(alone.serve(requests), expected);
    alone.expect_hits_and_misses();
    EXPECT_EQ(alone.counts.accepted_tokens, whole.counts.accepted_tokens);
    EXPECT_EQ(alone.counts.drafted_tokens, whole.counts.drafted_tokens);
    Speculator crowded(
        model + method +
            " enable_prefix_caching=true use_chunked_prefill=true pagedattn_window_pages=8",
        3);
    expect_same(crowded.serve(requests), expected);
    crowded.expect_hits_and_misses();
  }
  EXPECT_THAT(error_of([&] { Speculator(stirred("", "global") + "pagedattn_window_pages=8"); }),
              mentions("pagedattn_window_pages=8", "no effect"));
}

// Each continuation by three tokens, with its probability among the three likeliest at each place.
std::map<Tokens, double> continuations(Runner& runner, const Tokens& prompt, double temperature) {
  std::map<Tokens, double> all = {{{}, 1}};
  for (int place = 0; place < 3; ++place) {
    for (const auto& [start, chance] : std::exchange(all, {})) {
      Prefiller sequence(runner);
      Values logits = sequence.feed(prompt);
      if (!start.empty()) logits = sequence.feed(start);
      Tokens order(logits.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](int32_t token) { return -logits[token]; });
      order.resize(3);
      double total = 0;
      for (const int32_t token : order) total += std::exp(logits[token] / temperature);
      for (const int32_t token : order) {
        Tokens longer = start;
        longer.push_back(token);
        all[longer] = chance * std::exp(logits[token] / temperature) / total;
      }
    }
  }
  return all;
}

TEST_F(Speculating, SamplesFollowTheModelsOwnProbabilities) {
  constexpr int kSamples = 3000;
  constexpr double kTemperature = 3;
  Speculator drafting(target() + small_model());
  const Tokens prompt = drafting.model->encode_prompt("the cat");
  std::vector<Request> requests;
  for (uint64_t seed = 0; seed < kSamples; ++seed) {
    requests.push_back({.prompt = prompt,
                        .max_tokens = 3,
                        .sampling = {.temperature = kTemperature, .top_k = 3, .seed = seed},
                        .ignores_eos = true});
  }
  std::map<Tokens, int> seen;
  for (const Progress& output : drafting.serve(requests)) ++seen[output.tokens];
  EXPECT_GT(drafting.counts.accepted_tokens, kSamples / 5);
  EXPECT_GT(drafting.counts.drafted_tokens - drafting.counts.accepted_tokens, kSamples / 5);

  double chi_squared = 0;
  for (const auto& [tokens, chance] : continuations(drafting.model->runner, prompt, kTemperature)) {
    EXPECT_GT(chance * kSamples, 5);
    chi_squared += std::pow(seen[tokens] - chance * kSamples, 2) / (chance * kSamples);
  }
  EXPECT_EQ(seen.size(), 27);
  EXPECT_LT(chi_squared, 54.05);  // Exceeded once in 1,000 times, with 26 degrees of freedom.
}

TEST_F(Speculating, AModelThatDraftsForItselfIsAlwaysRight) {
  const std::string model = target();
  Speculator drafting(model + "speculative_model=" + dir_.path("model"));
  drafting.serve({{.prompt = document(30), .max_tokens = 90, .ignores_eos = true}});
  EXPECT_GT(drafting.counts.drafted_tokens, 60);
  EXPECT_EQ(drafting.counts.accepted_tokens, drafting.counts.drafted_tokens);
}

TEST_F(Speculating, ItBacksOffAfterMissesAndInALargeBatch) {
  const std::string model = target();
  const Request noise = {.prompt = document(5),
                         .max_tokens = 120,
                         .sampling = {.temperature = 100},
                         .ignores_eos = true};
  Speculator missing(model + "speculative_method=mtp");
  missing.serve({noise});
  EXPECT_GT(missing.counts.drafted_tokens, 1);  // It does try again.
  EXPECT_LT(missing.counts.drafted_tokens, 10);

  const Request drone = {.prompt = {5}, .max_tokens = 40, .sampling = {.bias = {{20, 100}}}};
  Speculator hitting(model + "speculative_method=ngram", 16);
  hitting.serve({drone});
  EXPECT_LT(hitting.counts.steps, 14);
  hitting.serve(std::vector(16, drone));
  EXPECT_EQ(hitting.counts.drafted_tokens, 0);
  EXPECT_EQ(hitting.counts.steps, 40);  // The prompts share the first.
}

// What training's layer of that depth predicts at a position of a whole document.
int32_t predicted_in_training(Weights& weights, const Tokens& tokens, int64_t depth, int64_t at) {
  const Shape row = {kBatch(1), kLength(std::ssize(tokens))};
  const DecoderOutputs out = trace_decoder(
      weights.layout().model,
      {constant({DType::kInt32, row}, {tokens.begin(), tokens.end()}),
       {broadcast_to(scalar(1, DType::kInt32), row), broadcast_to(iota(row[1]), row)}});
  const Program program = weights.layout().program(
      {{"logits", out.logits(pick(out.further[depth - 1], kLength, static_cast<double>(at)))}});
  Buffers buffers;
  weights.lend(program, buffers);
  weights.runtime().run_once(program, buffers);
  const Values logits = buffers.at("logits")->values<float>();
  return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
}

TEST_F(Speculating, MtpLayersDraftWhatTheyPredictInTraining) {
  const Tokenizer tokenizer = Tokenizer::load(dir_.path("tokenizer.model"));
  for (const char* family : {"gpt3", "deepseek3"}) {
    Trainee trainee(tiny(family_keys(family) + kSizes + "mtp_num_layers=2 capacity_factor=-1"));
    Weights& weights = trainee.stir().runtime.weights("policy");
    RunnerOptions options = runner_options(trainee.config);
    options.draft_tokens = options.prediction_layers = 2;
    Runner runner(options, weights);
    const auto drafter =
        make_drafter({.speculation = {SpeculationOptions::Method::kMtp}}, runner, nullptr);
    Completion one({.prompt = document(30), .max_tokens = 20, .ignores_eos = true}, tokenizer,
                   std::make_shared<Mailbox>(1), 0, false);
    one.pages.pages = {2, 0, 1};
    for (int round = 0; round < 5; ++round) {
      for (const size_t size = one.tokens().size() + round + 1; one.tokens().size() < size;) {
        RowStep row = runner.next_step(one.tokens(), {}, one.cached, LogitsMode::kLastLogits);
        row.pages = one.pages.pages;
        one.cached += std::ssize(row.tokens);
        runner.step({&row, 1},
                    [&](size_t, const Logits& logits) { one.take(one.cached - 1, logits); });
      }
      const Drafter::Wanted wanted = {&one, round == 2 ? 1 : 2};
      drafter->draft({&wanted, 1});
      ASSERT_EQ(one.draft.tokens.size(), wanted.tokens);
      Tokens tokens = one.tokens();
      for (int64_t depth = 1; const int32_t token : std::exchange(one.draft.tokens, {})) {
        EXPECT_EQ(token, predicted_in_training(weights, tokens, depth++, one.cached - 1)) << family;
        tokens.push_back(token);
      }
    }
  }
}

TEST_F(Speculating, RefusalsNameTheirKeys) {
  const std::string model = stirred("");
  const auto refusal = [](const std::string& keys) {
    return error_of([&] { const Speculator refused(keys); });
  };
  EXPECT_THAT(refusal(model + "speculative_method=mtp"),
              mentions("speculative_method=mtp", "mtp_num_layers"));
  EXPECT_THAT(refusal(model + "speculative_method=mtp mtp_num_layers=1 num_speculative_tokens=2"),
              mentions("num_speculative_tokens=2", "mtp_num_layers=1"));
  EXPECT_THAT(refusal(model + "speculative_method=draft_model"), mentions("speculative_model"));
  EXPECT_THAT(refusal(model + "num_speculative_tokens=3"), mentions("no effect"));
  EXPECT_THAT(refusal(model + "speculative_method=ngram speculative_model=a"),
              mentions("speculative_model=a", "no effect"));
  EXPECT_THAT(refusal(model + "speculative_method=ngram prompt_lookup_max=1"),
              mentions("prompt_lookup_min", "prompt_lookup_max=1"));
  EXPECT_THAT(refusal(model + family_keys("qwen3_next") + "speculative_method=ngram"),
              mentions("speculative_method=ngram", "recurrent"));

  const std::string other = dir_.write(
      "other.model",
      train_tokenizer(Strings(50, "zebras quickly jinx " + sentences(9)), 300).file_contents());
  EXPECT_THAT(
      refusal(model + "speculative_model=" + trained("other", "steps=1 tokenizer_path=" + other)),
      mentions("speculative_model", "different ids", "same tokenizer"));
}

}  // namespace
}  // namespace weft::testing
