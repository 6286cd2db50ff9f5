// Layers with a sliding window or chunks, whose old pages go to other sequences.
#include <cmath>

#include "support/decoding.h"
#include "support/families.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "weft/decode/chat.h"
#include "weft/decode/page_pool.h"
#include "weft/job/decoding.h"

namespace weft::testing {
namespace {

struct WindowCase {
  std::string family;
  std::string keys;
  std::string layout;
};

std::ostream& operator<<(std::ostream& out, const WindowCase& one) {
  return out << one.family << ' ' << one.keys << ' ' << one.layout;
}

// Fills the window pages that the list does not hold with NaN, in every layer.
void poison_free_pages(const Runner& runner, const PageList& list, int devices) {
  for (const auto& [name, buffer] : runner.buffers()) {
    const Shape& shape = buffer->type().shape;
    if (!shape.has(kWindowPages)) continue;
    for (int device = 0; device < devices; ++device) {
      Values words = buffer->values<float>(device);
      const int64_t each = std::ssize(words) / shape[0].size;
      for (int64_t page = 0; page < shape[0].size; ++page) {
        if (std::ranges::count(list.window_pages, page % runner.cache().window_pages) == 0)
          std::fill_n(words.begin() + page * each, each, NAN);
      }
      buffer->assign(words, device);
    }
  }
}

class Windows : public ::testing::TestWithParam<WindowCase> {};

ON_XLA_UNSAMPLED();
TEST_P(Windows, GiveTheLogitsOfAWholePassWhateverFreedPagesHold) {
  constexpr int64_t kLength = 260;
  const auto& [family, keys, layout] = GetParam();
  const TempDir dir;
  const std::string model = tiny(family_keys(family) + keys + " capacity_factor=-1");
  const Tokens tokens = document(kLength);
  Values whole;
  {
    const WithBackend cpu("");
    Trainee trainee(model);
    trainee.stir().save_weights(dir.path("weights"));
    whole = trainee.logits(batch_of({{tokens}}, kLength));
  }
  Decoding decoding(model + on_mesh(layout, 8) +
                        " sharding_tolerance=1 max_target_length=260 prefill_chunk_size=24 "
                        "pagedattn_tokens_per_page=16 enable_prefix_caching=false",
                    dir.path("weights"));
  Runner& runner = decoding.runner;
  ASSERT_GT(runner.cache().window_pages, 0);
  ASSERT_LE(runner.cache().window_pages, 6);
  EXPECT_EQ(runner.cache_size().has_only_windows(), family == "mistral");

  Bench bench;
  PagePool pool(runner.cache_size(), 0);
  PageList list;
  for (int64_t start = 0, end = 0; start < kLength; start = end) {
    end = std::min(kLength, start + std::clamp<int64_t>(bench.between(-10, 30), 1, 24));
    poison_free_pages(runner, list,
                      static_cast<int>(decoding.runtime.backend().local_devices().size()));
    ASSERT_TRUE(pool.grow(list, end));
    const RowStep row = {.tokens = std::span(tokens).subspan(start, end - start),
                         .start = start,
                         .pages = list.pages,
                         .window_pages = list.window_pages};
    const std::span<const float> logits = runner.run({&row, 1});
    ASSERT_LT(relative_error({logits.begin(), logits.end()}, rows_of(whole, end - 1, 1)), 2e-5)
        << "after " << end;
    pool.advance(list, end, {});
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Windows,
                         ::testing::ValuesIn(std::vector<WindowCase>{
                             {"mistral", "sliding_window_size=33"},
                             {"mistral", "batch_invariant=true", "tensor=4"},
                             {"gemma2", "sliding_window_size=17", "tensor=2"},
                             {"gemma3", "sliding_window_size=40 base_num_decoder_layers=4"},
                             {"gpt_oss", "sliding_window_size=18 base_num_decoder_layers=2",
                              "fsdp=2"},
                             {"llama4", ""},
                             {"llama4", "chunk_attn_window_size=32"}}));

// A tile is longer than a chunk here, and the second request reuses the text before the images.
TEST(WindowsOverImages, ChangeNoBit) {
  for (const std::string family : {"gemma3", "llama4"}) {
    const auto scores = [&](int64_t chunk) {
      const JobSpec job = resolve_job(
          {words(fmt::format("load_parameters_path={0}/{1} image_path={0}/wide.png,{0}/small.png "
                             "dtype=float32 max_target_length=512 pagedattn_tokens_per_page=16 "
                             "prefill_chunk_size={2} enable_prefix_caching=true log_config=false",
                             fixture("seeing"), family, chunk))},
          Job::kDecode);
      Runtime runtime = open_runtime(job);
      const std::unique_ptr<LoadedModel> model = load_model(job, runtime);
      EXPECT_EQ(model->runner.cache().window_pages > 0, chunk < 512);
      Request request = {.max_tokens = 20, .alternatives = 0, .ignores_eos = true};
      std::string text;
      for (int i = 0; i < 2; ++i) text += std::string(90, '?') + "<|image|>";
      ChatModel(*model).ask_after(request, {{{"role", "user"}, {"content", text}}},
                                  model->read_images());
      Engine engine(model->options.scheduler, model->runner, model->tokenizer, 0);
      Values all;
      for (const bool is_repeat : {false, true}) {
        const Progress output = engine.complete(request, [](const Progress& /*news*/) {});
        EXPECT_EQ(output.reused_tokens > 0, is_repeat);
        for (const TokenScore& score : output.scores) all.push_back(score.own.log_probability);
      }
      return all;
    };
    EXPECT_EQ(scores(3), scores(512)) << family;
  }
}

// Several share the ring of window pages, and one goes round it.
TEST(WindowRing, ScoresSequencesAsAWholeCacheDoes) {
  const WithBackend cpu("");
  const TempDir dir;
  const std::string model = tiny(family_keys("gemma2"));
  const std::string weights = stirred_weights(model, dir.path("weights"));
  std::vector<ScoredSequence> sequences;
  for (const int32_t length : {20, 30, 60, 190, 40, 70, 10})
    sequences.push_back({document(length, length), document(length)});
  const auto scores = [&](int64_t chunk) {
    Decoding decoding(
        fmt::format("{} max_target_length=200 pagedattn_tokens_per_page=16 prefill_chunk_size={}",
                    model, chunk),
        weights);
    EXPECT_EQ(decoding.runner.cache().window_pages > 0, chunk < 200);
    std::vector<double> all;
    for (const SequenceScore& score : score_sequences(decoding.runner, sequences))
      all.push_back(score.log_probability);
    return all;
  };
  EXPECT_EQ(scores(24), scores(200));
}

}  // namespace
}  // namespace weft::testing
