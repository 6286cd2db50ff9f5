#include "weft/decode/preferences.h"

#include <algorithm>
#include <cmath>

#include "weft/base/progress.h"
#include "weft/decode/sampling.h"
#include "weft/decode/sequence_scorer.h"

namespace weft {

// A row's first segment has the chosen answer, and its second the rejected one.
ScoredPairs score_pairs(Runner& runner, BatchSource& data, int64_t most_pairs) {
  ScoredPairs pairs;
  std::vector<double>& all = pairs.log_odds;
  ProgressBar bar("evaluating");
  for (std::optional<Batch> row;
       (most_pairs == 0 || std::ssize(all) < most_pairs) && (row = data.next(1));) {
    pairs.dropped_tokens += row->dropped_tokens;
    const std::vector<int32_t>& segments = row->field(Batch::kSegments);
    if (segments[0] == 0) continue;  // It only carries that count.
    double& odds = all.emplace_back();
    for (const int32_t segment : {1, 2}) {
      const int64_t first = std::ranges::find(segments, segment) - segments.begin();
      const int64_t length = std::ranges::count(segments, segment);
      if (length == 0) continue;
      SequenceScorer(runner).feed(
          std::span(row->field(Batch::kInputs)).subspan(first, length),
          [&](int64_t index, std::span<const float> logits) {
            if (row->field(Batch::kTargetSegments)[first + index] == 0) return;
            odds += (segment == 1 ? 1 : -1) *
                    score_token(logits, row->field(Batch::kTargets)[first + index], 0)
                        .own.log_probability;
          });
    }
    bar.show(0, fmt::format("{} pairs", all.size()));
  }
  return pairs;
}

PreferenceScores score_preferences(double beta, double label_smoothing,
                                   const std::vector<double>& log_odds,
                                   const std::vector<double>& reference_log_odds) {
  const double share = 1 / static_cast<double>(log_odds.size());
  PreferenceScores scores;
  for (size_t pair = 0; pair < log_odds.size(); ++pair) {
    const double margin = beta * (log_odds[pair] - reference_log_odds.at(pair));
    scores.loss += share * (std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))) +
                            margin * label_smoothing);
    scores.reward_accuracy += margin > 0 ? share : 0;
    scores.reward_margin += share * margin;
  }
  return scores;
}

}  // namespace weft
