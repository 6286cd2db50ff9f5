#include "weft/decode/evaluate.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "weft/base/arithmetic.h"
#include "weft/base/log.h"
#include "weft/base/progress.h"

namespace weft {
namespace {

// Those of the row's document from `first` to `end`.
PlacedTiles tiles_in(const Batch& row, int64_t first, int64_t end,
                     const std::optional<VisionOptions>& vision) {
  if (!vision) return {};
  std::vector<Pixels> all = tiles_of(row.images[0], vision->geometry);
  const std::vector<int32_t>& places = row.field(Batch::kImagePlaces);
  PlacedTiles tiles;
  for (int64_t at = first; at < end; at += places[at] == 0 ? 1 : vision->geometry.tokens()) {
    if (places[at] > 0)
      tiles.push_back({at - first, std::make_shared<const Pixels>(std::move(
                                       all[(places[at] - 1) / vision->geometry.tokens()]))});
  }
  return tiles;
}

void add_score(SequenceScore& score, std::span<const float> logits, int32_t target) {
  score.log_probability += score_token(logits, target, 0).own.log_probability;
  score.correct_tokens += std::ranges::max_element(logits) - logits.begin() == target ? 1 : 0;
  ++score.tokens;
}

// A sequence that has its pages, and is yet to be scored to its end.
struct PendingSequence {
  bool is_done() const { return next_target() == std::ssize(sequence->targets); }
  int64_t next_target() const {
    const Tokens& targets = sequence->targets;
    return std::find_if(targets.begin() + done, targets.end(),
                        [](int32_t target) { return target != ScoredSequence::kUnscored; }) -
           targets.begin();
  }

  // Logits run from the next target to the step's end, and so the step stops at a scored token.
  RowStep next_step(const StepLimits& limits) const {
    const int64_t first = next_target();
    int64_t end = std::min(
        {std::ssize(sequence->inputs), done + limits.chunk, first + limits.scored_chunk()});
    while (end > first && sequence->targets[end - 1] == ScoredSequence::kUnscored) --end;
    return {.tokens = std::span(sequence->inputs).subspan(done, end - done),
            .start = done,
            .pages = pages,
            .logits = std::max<int64_t>(0, end - first)};
  }

  const ScoredSequence* sequence;
  SequenceScore* score;
  std::vector<int32_t> pages;
  int64_t done = 0;
};

void score_together(Runner& runner, std::vector<PendingSequence> pending) {
  while (std::erase_if(pending, std::mem_fn(&PendingSequence::is_done)), !pending.empty()) {
    std::vector<RowStep> rows;
    for (const PendingSequence& one : pending) rows.push_back(one.next_step(runner.limits()));
    runner.step(rows, [&](size_t row, const Logits& logits) {
      PendingSequence& one = pending[row];
      one.done += std::ssize(rows[row].tokens);
      for (int64_t i = 0; i < rows[row].logits; ++i) {
        const int32_t target = one.sequence->targets[one.done - rows[row].logits + i];
        if (target != ScoredSequence::kUnscored)
          add_score(*one.score, logits.after(i).all(), target);
      }
    });
  }
}

}  // namespace

void for_each_logits(Runner& runner, std::span<const int32_t> tokens, const PlacedTiles& tiles,
                     FunctionRef<void(int64_t, std::span<const float>)> visit) {
  const int64_t vocab = runner.model().vocab;
  std::vector<int32_t> pages(runner.cache().pages);
  std::iota(pages.begin(), pages.end(), 0);
  for (int64_t done = 0; done < std::ssize(tokens);) {
    RowStep row = runner.next_step(tokens, tiles, done, LogitsMode::kAllLogits);
    row.pages = pages;
    for (auto logits = runner.run({&row, 1}, LogitsMode::kAllLogits); !logits.empty();
         logits = logits.subspan(vocab))
      visit(done++, logits.first(vocab));
  }
}

std::vector<ScoredSequence> sequences_of(const Batch& row, const ModelOptions& model) {
  const std::vector<int32_t>& segments = row.field(Batch::kSegments);
  const std::vector<int32_t>& inputs = row.field(Batch::kInputs);
  const std::vector<int32_t>& targets = row.field(Batch::kTargets);
  const std::vector<int32_t>& scored = row.field(Batch::kTargetSegments);
  std::vector<ScoredSequence> sequences;
  for (int64_t first = 0, end = 0; first < row.length; first = end) {
    while (end < row.length && segments[end] == segments[first]) ++end;
    if (segments[first] == 0) continue;
    sequences.push_back({.inputs = {inputs.begin() + first, inputs.begin() + end},
                         .tiles = tiles_in(row, first, end, model.vision)});
    for (int64_t at = first; at < end; ++at)
      sequences.back().targets.push_back(scored[at] == 0 ? ScoredSequence::kUnscored : targets[at]);
  }
  return sequences;
}

std::vector<SequenceScore> score_sequences(Runner& runner,
                                           std::span<const ScoredSequence> sequences) {
  std::vector<SequenceScore> scores(sequences.size());
  std::vector<PendingSequence> pending;
  int64_t used_pages = 0;
  // A sequence that goes round the ring of window pages must be alone in it.
  const CacheOptions& cache = runner.cache();
  const int64_t most_pages =
      cache.window_pages > 0 ? std::min(cache.pages, cache.window_pages) : cache.pages;
  const auto score_pending = [&] {
    score_together(runner, std::exchange(pending, {}));
    used_pages = 0;
  };
  for (size_t i = 0; i < sequences.size(); ++i) {
    const ScoredSequence& sequence = sequences[i];
    if (!runner.has_flat_steps() || !sequence.tiles.empty()) {
      score_pending();
      for_each_logits(runner, sequence.inputs, sequence.tiles,
                      [&](int64_t position, std::span<const float> logits) {
                        if (sequence.targets[position] != ScoredSequence::kUnscored)
                          add_score(scores[i], logits, sequence.targets[position]);
                      });
      continue;
    }
    std::vector<int32_t> pages(ceil_div(std::ssize(sequence.inputs), cache.page_tokens));
    if (used_pages + std::ssize(pages) > most_pages) score_pending();
    std::iota(pages.begin(), pages.end(), used_pages);
    used_pages += std::ssize(pages);
    pending.push_back({&sequence, &scores[i], std::move(pages)});
  }
  score_pending();
  return scores;
}

Evaluation evaluate(Runner& runner, BatchSource& data, int64_t most_rows) {
  constexpr int64_t kTokensAtOnce = 1024;
  Evaluation result;
  ProgressBar bar("evaluating");
  std::vector<ScoredSequence> waiting;
  int64_t waiting_tokens = 0;
  const auto score_waiting = [&] {
    for (const SequenceScore& score : score_sequences(runner, waiting)) {
      result.total_loss -= score.log_probability;
      result.tokens += score.tokens;
      result.correct_tokens += score.correct_tokens;
      ++result.sequences;
    }
    waiting.clear();
    waiting_tokens = 0;
    bar.show(most_rows == 0 ? 0 : static_cast<double>(result.rows) / static_cast<double>(most_rows),
             fmt::format("{} tokens, loss {:.3f}", result.tokens, result.loss()));
  };
  for (std::optional<Batch> row;
       (most_rows == 0 || result.rows < most_rows) && (row = data.next(1)); ++result.rows) {
    for (ScoredSequence& sequence : sequences_of(*row, runner.model())) {
      waiting_tokens += std::ssize(sequence.inputs);
      waiting.push_back(std::move(sequence));
      if (waiting_tokens >= kTokensAtOnce) score_waiting();
    }
    result.dropped_tokens += row->dropped_tokens;
  }
  score_waiting();
  if (result.dropped_tokens > 0) {
    log_warning("the loss leaves out {} tokens that do not fit their rows; raise max_target_length",
                result.dropped_tokens);
  }
  return result;
}

}  // namespace weft
