#include "weft/decode/evaluate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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

// Gives the log-probability of each scored target of the row's sequence from `first` to `end`.
void score_targets(Runner& runner, const Batch& row, int64_t first, int64_t end,
                   const PlacedTiles& tiles, FunctionRef<void(float)> take) {
  for_each_logits(runner, std::span(row.field(Batch::kInputs)).subspan(first, end - first), tiles,
                  [&](int64_t position, std::span<const float> logits) {
                    if (row.field(Batch::kTargetSegments)[first + position] == 0) return;
                    const int32_t target = row.field(Batch::kTargets)[first + position];
                    take(score_token(logits, target, 0).own.log_probability);
                  });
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

Evaluation evaluate(Runner& runner, BatchSource& data, int64_t most_rows) {
  Evaluation result;
  ProgressBar bar("evaluating");
  for (std::optional<Batch> row;
       (most_rows == 0 || result.rows < most_rows) && (row = data.next(1)); ++result.rows) {
    const std::vector<int32_t>& segments = row->field(Batch::kSegments);
    for (int64_t first = 0, end = 0; first < row->length; first = end) {
      while (end < row->length && segments[end] == segments[first]) ++end;
      if (segments[first] == 0) continue;
      const PlacedTiles tiles = tiles_in(*row, first, end, runner.model().vision);
      score_targets(runner, *row, first, end, tiles, [&](float log_probability) {
        result.total_loss -= log_probability;
        ++result.tokens;
      });
    }
    result.dropped_tokens += row->dropped_tokens;
    bar.show(
        most_rows == 0 ? 0 : static_cast<double>(result.rows + 1) / static_cast<double>(most_rows),
        fmt::format("{} tokens, loss {:.3f}", result.tokens,
                    result.total_loss / static_cast<double>(std::max<int64_t>(1, result.tokens))));
  }
  if (result.dropped_tokens > 0) {
    log_warning("the loss leaves out {} tokens that do not fit their rows; raise max_target_length",
                result.dropped_tokens);
  }
  return result;
}

}  // namespace weft
