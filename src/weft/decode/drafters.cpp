#include "weft/decode/drafters.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {
namespace {

class NgramDrafter : public Drafter {
 public:
  explicit NgramDrafter(SpeculationOptions options) : options_(std::move(options)) {}

  void draft(std::span<const Wanted> batch) override {
    for (const auto& [completion, tokens] : batch)
      completion->draft.tokens = look_up_ngram(completion->tokens(), tokens, options_);
  }

 private:
  SpeculationOptions options_;
};

void fill_cache(Runner& runner, RowStep row, int64_t depth) {
  row.logits = 0;
  runner.step(
      {&row, 1}, [](size_t /*row*/, const Logits& /*logits*/) {}, depth);
}

// Rows of any length, after each of which its request's draft gets one more token.
class GuessingStep {
 public:
  GuessingStep(Runner& runner, int64_t depth) : runner_(runner), depth_(depth) {}

  void add(Completion& owner, RowStep row) {
    const int64_t chunk = runner_.longest_step(LogitsMode::kLastLogits);
    // A draft model has no adapters, and the layers of multi-token prediction may.
    row.adapter = depth_ > 0 ? owner.adapter() : 0;
    for (; std::ssize(row.tokens) > chunk; row.start += chunk) {
      RowStep part = row;
      part.tokens = row.tokens.first(chunk);
      fill_cache(runner_, part, depth_);
      row.tokens = row.tokens.subspan(chunk);
    }
    row.argmax_vocab = owner.guessed_vocab();
    owners_.push_back(&owner);
    rows_.push_back(row);
  }

  // False if there was no row.
  bool run() {
    runner_.step(
        rows_, [&](size_t row, const Logits& logits) { owners_[row]->guess(logits); }, depth_);
    return !rows_.empty();
  }

 private:
  Runner& runner_;
  int64_t depth_;
  std::vector<Completion*> owners_;
  std::vector<RowStep> rows_;
};

double weight_bytes(const Runner& runner) {
  int64_t bytes = 0;
  for (const auto& [name, buffer] : runner.weights().buffers()) bytes += buffer->type().bytes();
  return static_cast<double>(bytes);
}

// A second model, with a KV cache of its own. It reads a request's tokens only once a draft is
// wanted, so it costs nothing while speculation has backed off.
class ModelDrafter : public Drafter {
 public:
  ModelDrafter(Runner& runner, const Runner& target, bool caches_prefixes)
      : runner_(runner),
        pool_(runner.cache_size(), caches_prefixes ? runner.cache_size().bytes() : 0),
        cost_(weight_bytes(runner) / weight_bytes(target)) {}

  double cost() const override { return cost_; }

  void draft(std::span<const Wanted> batch) override {
    std::vector<Wanted> going;
    GuessingStep first(runner_, 0);
    for (const Wanted& wanted : batch) {
      Completion& one = *wanted.completion;
      if (!catch_up(one, std::ssize(one.tokens()) + wanted.tokens - 1)) continue;
      const int64_t start = one.draft.cached[0];
      first.add(one, row_of(one, std::span(one.tokens()).subspan(start), start));
      going.push_back(wanted);
    }
    first.run();
    for (const auto& [one, tokens] : going) advance(*one, std::ssize(one->tokens()));
    for (int64_t done = 1;; ++done) {
      GuessingStep next(runner_, 0);
      for (const auto& [one, tokens] : going) {
        if (done < tokens)
          next.add(*one, row_of(*one, std::span(one->draft.tokens).last(1),
                                std::ssize(one->tokens()) + done - 1));
      }
      if (!next.run()) return;
    }
  }

  // A draft's last token was never fed.
  void accept(Completion& completion, int64_t tokens) override {
    Draft& draft = completion.draft;
    draft.cached[0] = std::min(draft.cached[0] + std::min(tokens, std::ssize(draft.tokens) - 1),
                               std::ssize(completion.tokens()) - 1);
  }

  void release(Completion& completion) override {
    Drafter::release(completion);
    pool_.release(completion.draft.pages);
  }

 private:
  static RowStep row_of(const Completion& one, std::span<const int32_t> tokens, int64_t start) {
    return {.tokens = tokens,
            .start = start,
            .pages = one.draft.pages.pages,
            .batch_slot = one.batch_slot,
            .window_pages = one.draft.pages.window_pages};
  }

  void advance(Completion& one, int64_t cached) {
    one.draft.cached[0] = cached;
    pool_.advance(one.draft.pages, cached, one.shareable(cached));
  }

  // Reads the request's tokens until the rest of so many fit in a chunk, and makes room for those.
  bool catch_up(Completion& one, int64_t tokens) {
    Draft& draft = one.draft;
    if (tokens > runner_.max_length()) return false;
    const int64_t last = std::ssize(one.tokens()) - 1;
    if (draft.cached.empty()) draft.cached = {pool_.reuse(draft.pages, one.shareable(last))};
    const int64_t chunk = runner_.longest_step(LogitsMode::kLastLogits);
    while (draft.cached[0] < std::min(last, tokens - chunk)) {
      const int64_t start = draft.cached[0];
      const int64_t end = std::min(last, start + chunk);
      if (!pool_.grow(draft.pages, tokens, end)) return false;
      fill_cache(runner_, row_of(one, std::span(one.tokens()).subspan(start, end - start), start),
                 0);
      advance(one, end);
    }
    return pool_.grow(draft.pages, tokens);
  }

  Runner& runner_;
  PagePool pool_;
  double cost_;
};

// The model's own layers of multi-token prediction. At each position, the layer of depth d reads
// the state of the depth before and the token d places on, and predicts the token after that one.
// Its keys and values lie in the request's own pages.
class MtpDrafter : public Drafter {
 public:
  explicit MtpDrafter(Runner& runner) : runner_(runner) {}

  // One layer, and the output projection, which is about as large.
  double cost() const override {
    return 2 / static_cast<double>(runner_.model().layers.size() + 1);
  }

  void draft(std::span<const Wanted> batch) override {
    for (int64_t depth = 1; draft_one(batch, depth);) ++depth;
  }

 private:
  bool draft_one(std::span<const Wanted> batch, int64_t depth) {
    GuessingStep step(runner_, depth);
    std::vector<Tokens> rows;
    rows.reserve(batch.size());
    for (const auto& [one, wanted] : batch) {
      if (depth > wanted) continue;
      Draft& draft = one->draft;
      const int64_t known = std::ssize(one->tokens());
      draft.cached.resize(std::max(depth, std::ssize(draft.cached)));
      // What is computed from a draft's token is computed again next time.
      const int64_t start =
          std::exchange(draft.cached[depth - 1], std::max<int64_t>(0, known - depth));
      Tokens& later = rows.emplace_back();
      for (int64_t at = start + depth; at < known - 1 + depth; ++at)
        later.push_back(at < known ? one->tokens()[at] : draft.tokens[at - known]);
      step.add(*one, {later, start, one->pages.pages, one->batch_slot});
    }
    return step.run();
  }

  Runner& runner_;
};

}  // namespace

Tokens look_up_ngram(std::span<const int32_t> tokens, int64_t most,
                     const SpeculationOptions& options) {
  const int64_t size = std::ssize(tokens);
  int64_t longest = 0;
  int64_t next = 0;  // The token after that match.
  for (int64_t end = size - 1; end > longest && longest < options.longest_match; --end) {
    int64_t length = 0;
    while (length < std::min(end, options.longest_match) &&
           tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length <= longest) continue;
    longest = length;
    next = end;
  }
  if (longest < options.shortest_match) return {};
  // A short match is mostly chance. One that reaches the end goes on with its own period.
  if (longest < options.longest_match) most = std::min(most, 2 * longest - 1);
  Tokens draft;
  for (int64_t i = 0; i < most; ++i) draft.push_back(tokens[next + i % (size - next)]);
  return draft;
}

std::unique_ptr<Drafter> make_drafter(const SchedulerOptions& options, Runner& runner,
                                      Runner* draft) {
  using Method = SpeculationOptions::Method;
  const SpeculationOptions& own = options.speculation;
  if (own.method == Method::kNgram) return std::make_unique<NgramDrafter>(own);
  if (own.method == Method::kMtp) return std::make_unique<MtpDrafter>(runner);
  if (draft == nullptr) fail("{}, but the engine was given no draft model", own.cited);
  return std::make_unique<ModelDrafter>(*draft, runner, options.caches_prefixes.value);
}

}  // namespace weft
