#include "weft/decode/page_pool.h"

#include <set>

#include "support/bench.h"
#include "support/errors.h"
#include "weft/base/arithmetic.h"
#include "weft/decode/options.h"

namespace weft::testing {
namespace {

// Random sequences on a model of the cache, in which a slot holds all that its key depends on.
class PoolTrial {
 public:
  explicit PoolTrial(uint32_t seed)
      : bench_(seed), size_(random_size(seed)), pool_(size_, most_idle_) {}

  std::string complaint() {
    for (int round = 0; round < 600 && complaint_.empty(); ++round) {
      Document& one = documents_[bench_.between(0, 3)];
      one.cached == std::ssize(one.tokens) || bench_.between(0, 20) == 0 ? restart(one) : step(one);
      check_counts();
    }
    for (Document& one : documents_) pool_.release(one.list);
    check_counts();
    pool_.forget_prefixes();
    require(pool_.global_usage().idle + pool_.window_usage().idle == 0, "a prefix is left");
    return complaint_;
  }

  int64_t reused = 0;

 private:
  static constexpr int64_t kPage = 2;
  static constexpr int64_t kStep = 3;
  using Key = std::tuple<Tokens, int32_t, std::string>;
  using Slots = std::map<int64_t, Key>;

  struct Document {
    Prefix prefix(int64_t count) const { return {std::span(tokens).first(count), adapter, salt}; }
    Key key(int64_t at) const { return {{tokens.begin(), tokens.begin() + at + 1}, adapter, salt}; }

    Tokens tokens;
    int32_t adapter = 0;
    std::string salt;
    PageList list;
    int64_t cached = 0;
  };

  CacheSize random_size(uint32_t seed) {
    CacheSize size = {
        .page_tokens = kPage, .global = {24, seed % 5 == 4 ? 0 : 1}, .step_tokens = kStep};
    if (seed % 3 == 0) return size;
    (seed % 3 == 1 ? size.pattern.window : size.pattern.chunk) = bench_.between(1, 7);
    size.window = {size.window_row() + bench_.between(0, 10), 2};
    return size;
  }

  void require(bool holds, const char* otherwise) {
    if (!holds && complaint_.empty()) complaint_ = otherwise;
  }

  void restart(Document& one) {
    pool_.release(one.list);
    one = {Tokens(bench_.between(1, 24)), bench_.between(0, 5) == 0 ? 1 : 0,
           bench_.between(0, 5) == 0 ? "salt" : ""};
    for (int32_t& token : one.tokens) token = bench_.between(0, 15) == 0 ? 1 : 0;
    reused += one.cached = pool_.reuse(one.list, one.prefix(std::ssize(one.tokens) - 1));
  }

  // Some of its tokens may be a draft's, which are wrong.
  void step(Document& one) {
    const int64_t end = one.cached + bench_.between(1, kStep);
    const int64_t kept = std::min(std::ssize(one.tokens), bench_.between(one.cached + 1, end));
    const bool is_alone =
        pool_.global_usage().in_use == std::ssize(one.list.pages) &&
        pool_.window_usage().in_use == std::ssize(one.list.window_pages) - one.list.passed;
    if (!pool_.grow(one.list, end)) return require(!is_alone, "one sequence alone has no room");
    attend(one, one.list.pages, global_, 0, kept, end);
    if (size_.window.pages > 0)
      attend(one, one.list.window_pages, window_, size_.pattern.earliest(one.cached), kept, end);
    require(std::ssize(one.list.window_pages) - one.list.passed <= size_.window_row(),
            "a sequence holds more than its window");
    pool_.shrink(one.list, one.cached = kept);
    pool_.advance(one.list, kept, one.prefix(kept));
  }

  void attend(const Document& one, const Tokens& pages, Slots& slots, int64_t first, int64_t kept,
              int64_t end) {
    for (int64_t at = first; at < end; ++at) {
      Key& held = slots[pages.at(at / kPage) * kPage + at % kPage];
      require(pages[at / kPage] >= 0, "a page in the window was freed");
      if (at >= one.cached) held = at < kept ? one.key(at) : Key();
      require(at >= kept || held == one.key(at), "a page holds another's keys");
    }
  }

  void check_counts() {
    std::set<int32_t> global;
    std::set<int32_t> window = {-1};
    for (const Document& one : documents_) {
      global.insert(one.list.pages.begin(), one.list.pages.end());
      window.insert(one.list.window_pages.begin(), one.list.window_pages.end());
    }
    require(pool_.global_usage().in_use == std::ssize(global) &&
                pool_.window_usage().in_use == std::ssize(window) - 1,
            "the count of pages in use is wrong");
    require(pool_.global_usage().idle * size_.global.page_bytes +
                    pool_.window_usage().idle * size_.window.page_bytes <=
                most_idle_,
            "too many pages are kept");
  }

  Bench bench_;
  CacheSize size_;
  int64_t most_idle_ = bench_.between(0, 50);
  PagePool pool_;
  std::vector<Document> documents_{4};
  Slots global_;
  Slots window_;
  std::string complaint_;
};

TEST(PagePool, SharesOnlyEqualPrefixesAndLosesNoPage) {
  int64_t reused = 0;
  for_seeds(45, [&](uint32_t seed) {
    PoolTrial trial(seed);
    std::string complaint = trial.complaint();
    reused += trial.reused;
    return complaint;
  });
  EXPECT_GT(reused, 5000);
}

// Pages of 4 tokens and a window of 9, with room for one sequence and three more windows.
class WindowedPool : public ::testing::Test {
 protected:
  // Gives the tokens that were reused.
  int64_t run(const Tokens& prompt, const Tokens& answer) {
    PageList list;
    const Tokens all = joined(prompt, answer);
    const int64_t reused = pool_.reuse(list, {std::span(prompt).first(prompt.size() - 1)});
    for (int64_t cached = reused + 1; cached <= std::ssize(all); ++cached) {
      EXPECT_TRUE(pool_.grow(list, cached));
      pool_.advance(list, cached, {std::span(all).first(cached)});
    }
    pool_.release(list);
    return reused;
  }

  static Tokens joined(Tokens first, const Tokens& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  PagePool pool_{{4, {500, 1}, {12, 1}, {.window = 9}}, 1000};
};

TEST_F(WindowedPool, ATurnGoesOnFromTheLastAnswerOrFromItsPrompt) {
  const Tokens prompt(102, 1);
  const Tokens answer(200, 2);
  EXPECT_EQ(run(prompt, answer), 0);
  const Tokens second = joined(joined(prompt, answer), Tokens(50, 3));
  EXPECT_EQ(run(second, answer), 300);
  // As a template does that drops the reasoning, and the token that opened it.
  EXPECT_EQ(run(joined({second.begin(), second.end() - 1}, Tokens(30, 4)), answer), 348);
}

TEST_F(WindowedPool, ASharedStartIsKeptOnceTwoPromptsHavePartedThere) {
  const Tokens system(40, 1);
  std::vector<int64_t> reused;
  for (int32_t question = 2; question < 7; ++question)
    reused.push_back(run(joined(system, Tokens(100, question)), Tokens(50, 0)));
  EXPECT_EQ(reused, std::vector<int64_t>({0, 0, 40, 40, 40}));
}

// A page of 32 tokens takes 1 byte in the global layers, and 5 in those with a window of 1,024. A
// sequence holds 32 pages of its window, and 9 that a chunk of 256 tokens may touch.
CacheSize sized(RunnerOptions options, int64_t bytes, int64_t global_bytes = 1) {
  options.max_length = 32768;
  return sized_cache({32, {0, global_bytes}, {0, 5}, {.window = 1024}, 256}, options,
                     {bytes, 1 << 20});
}

auto counts_of(const CacheSize& size) {
  return std::array{size.global.pages, size.window.pages, size.max_length};
}

TEST(CacheSizes, WindowsLeaveMemoryForLongerAndMoreRequests) {
  using Counts = std::array<int64_t, 3>;
  const Setting<bool> off = {.is_set = true};
  const RunnerOptions usual = {.batch_slots = 8, .caches_prefixes = off};
  EXPECT_EQ(counts_of(sized(usual, 1 << 20)), Counts({8192, 8 * 41, 32768}));
  EXPECT_EQ(counts_of(sized(usual, 6000)), Counts({6000 - 5 * 8 * 41, 8 * 41, 32768}));
  EXPECT_EQ(counts_of(sized(usual, 1500)), Counts({1024, 95, 32768}));
  EXPECT_EQ(sized({.batch_slots = 8, .may_shorten = true}, 4000).max_length, (1000 - 5 * 41) * 32);
  EXPECT_EQ(sized({.batch_slots = 8, .may_shorten = true}, 4000, 0).max_length, 32768);

  const RunnerOptions caching = {.batch_slots = 8, .caches_prefixes = {true}};
  EXPECT_EQ(sized(caching, 1 << 20).window.pages, 8 * (41 + 3 * 33));
  EXPECT_EQ(counts_of(sized(caching, 6000)), counts_of(sized(usual, 6000)));

  RunnerOptions asked = usual;
  asked.pages = 100;
  EXPECT_EQ(counts_of(sized(asked, 1 << 20)), Counts({100, 100, 3200}));
  EXPECT_EQ(counts_of(sized(asked, 1 << 20, 0)), Counts({8192, 100, 32768}));
  asked.pages = 40;
  EXPECT_EQ(sized(asked, 1 << 20, 0).max_length, 1280);
  asked = usual;
  asked.window_pages = 40;
  EXPECT_THAT(error_of([&] { sized(asked, 1 << 20); }),
              mentions("pagedattn_window_pages=40", "raise it to 41"));
}

}  // namespace
}  // namespace weft::testing
