#include "weft/job/preference_scores.h"

#include <algorithm>
#include <cmath>

#include "weft/base/log.h"
#include "weft/base/progress.h"
#include "weft/checkpoint/adapter.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/mismatch.h"
#include "weft/decode/evaluate.h"
#include "weft/job/decoding.h"
#include "weft/train/objectives/orpo.h"

namespace weft {
namespace {

// Sums over one sequence's targets.
struct SequenceScore {
  double answer_log_prob = 0;
  double answer_tokens = 0;
  double whole_log_prob = 0;
  double whole_tokens = 0;
};

struct RowScore {
  SequenceScore first;   // The chosen answer, or KTO's own.
  SequenceScore second;  // The rejected one, or KTO's mismatched one.
  bool is_undesirable = false;
};

struct ScoredBatches {
  std::vector<std::vector<RowScore>> batches;
  int64_t rows = 0;
  int64_t dropped_tokens = 0;
};

SequenceScore score_sequence(Runner& runner, const Batch& batch, int64_t row, int32_t segment,
                             bool scores_prompt) {
  const auto segments =
      std::span(batch.field(Batch::kSegments)).subspan(row * batch.length, batch.length);
  const int64_t tokens = std::ranges::count(segments, segment);
  const int64_t first =
      row * batch.length + (std::ranges::find(segments, segment) - segments.begin());
  SequenceScore score;
  for_each_logits(runner, std::span(batch.field(Batch::kInputs)).subspan(first, tokens), {},
                  [&](int64_t position, std::span<const float> logits) {
                    const bool is_answer =
                        batch.field(Batch::kTargetSegments)[first + position] != 0;
                    if (!is_answer && !(scores_prompt && position + 1 < tokens)) return;
                    const int32_t target = batch.field(Batch::kTargets)[first + position];
                    const double log_prob = score_token(logits, target, 0).own.log_probability;
                    score.whole_log_prob += log_prob;
                    ++score.whole_tokens;
                    if (!is_answer) return;
                    score.answer_log_prob += log_prob;
                    ++score.answer_tokens;
                  });
  return score;
}

// KTO estimates its KL term within batches, which are by default those of the run's evaluations.
int64_t rows_in_batch(const Config& config, const Checkpoint& run) {
  const std::string key = "micro_batch_size_to_eval_on";
  return run.config().contains(key) && !config.is_set("eval_per_device_batch_size")
             ? std::max<int64_t>(1, parse_integer(run.config().at(key)).value_or(1))
             : config.integer(key);
}

ScoredBatches score_batches(const Config& config, Runner& runner, BatchSource& data,
                            int64_t batch_rows, int64_t most_rows) {
  const bool is_kto = uses_algorithm(config, "kto");
  ScoredBatches scored;
  ProgressBar bar("evaluating");
  while (most_rows == 0 || scored.rows < most_rows) {
    const std::optional<Batch> batch =
        data.next(most_rows == 0 ? batch_rows : std::min(batch_rows, most_rows - scored.rows));
    if (!batch) break;
    scored.dropped_tokens += batch->dropped_tokens;
    const Batch others = is_kto ? with_mismatched_answers(*batch, batch->rows) : *batch;
    std::vector<RowScore>& rows = scored.batches.emplace_back();
    for (int64_t row = 0; row < batch->rows; ++row) {
      if (batch->field(Batch::kSegments)[row * batch->length] == 0) continue;
      rows.push_back(
          {score_sequence(runner, *batch, row, kChosenSegment, uses_algorithm(config, "orpo")),
           score_sequence(runner, others, row, is_kto ? kChosenSegment : kRejectedSegment, false),
           is_kto && is_undesirable(*batch, row)});
      bar.show(0, fmt::format("{} rows", ++scored.rows));
    }
  }
  return scored;
}

// Leaves each answer with the log of its probability over the reference's.
void subtract_reference(ScoredBatches& own, const ScoredBatches& reference) {
  for (size_t batch = 0; batch < own.batches.size(); ++batch) {
    for (size_t row = 0; row < own.batches[batch].size(); ++row) {
      const RowScore& theirs = reference.batches.at(batch).at(row);
      own.batches[batch][row].first.answer_log_prob -= theirs.first.answer_log_prob;
      own.batches[batch][row].second.answer_log_prob -= theirs.second.answer_log_prob;
    }
  }
}

// Gathers the values of each measure, row by row.
class PreferenceMeasures {
 public:
  explicit PreferenceMeasures(const Config& config) : config_(config) {}

  void add_dpo(const RowScore& row) {
    const double chosen = beta() * row.first.answer_log_prob;
    const double rejected = beta() * row.second.answer_log_prob;
    add_pair(logistic_loss(chosen - rejected), chosen, rejected);
  }

  void add_orpo(const RowScore& row) {
    const auto log_odds = [](double log_prob) {
      log_prob = std::min(log_prob, OrpoObjective::kHighestLogProb);
      return log_prob - std::log(-std::expm1(log_prob));
    };
    const double lambda = config_.real("dpo.orpo_lambda");
    const double chosen = row.first.answer_log_prob / row.first.answer_tokens;
    const double rejected = row.second.answer_log_prob / row.second.answer_tokens;
    add_pair(lambda * logistic_loss(log_odds(chosen) - log_odds(rejected)) -
                 row.first.whole_log_prob / row.first.whole_tokens,
             lambda * chosen, lambda * rejected);
  }

  void add_kto(const std::vector<RowScore>& batch) {
    double total = 0;
    double mismatched = 0;
    for (const RowScore& row : batch) {
      total += row.second.answer_log_prob;
      mismatched += row.second.answer_tokens > 0 ? 1 : 0;
    }
    const double kl = std::max(0.0, total / std::max(1.0, mismatched));
    for (const RowScore& row : batch) {
      const double gain = beta() * (row.first.answer_log_prob - kl) * (row.is_undesirable ? -1 : 1);
      const char* weight =
          row.is_undesirable ? "dpo.kto_undesirable_weight" : "dpo.kto_desirable_weight";
      add("loss", config_.real(weight) / (1 + std::exp(gain)));
      add("reward_accuracy", gain > 0 ? 1 : 0);
      add(row.is_undesirable ? "reward_rejected" : "reward_chosen",
          beta() * row.first.answer_log_prob);
      add("kl", kl);
    }
  }

  std::map<std::string, double> means() const {
    std::map<std::string, double> all;
    for (const auto& [name, sum] : sums_) all[name] = sum.first / sum.second;
    if (all.contains("reward_chosen") && all.contains("reward_rejected"))
      all["reward_margin"] = all["reward_chosen"] - all["reward_rejected"];
    return all;
  }

 private:
  double beta() const { return config_.real("dpo.dpo_beta"); }

  double logistic_loss(double margin) const {
    return std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))) +
           margin * config_.real("dpo.dpo_label_smoothing");
  }

  void add(const std::string& name, double value) {
    sums_[name].first += value;
    ++sums_[name].second;
  }

  void add_pair(double loss, double chosen, double rejected) {
    add("loss", loss);
    add("reward_accuracy", chosen > rejected ? 1 : 0);
    add("reward_chosen", chosen);
    add("reward_rejected", rejected);
  }

  const Config& config_;
  std::map<std::string, std::pair<double, double>> sums_;  // With their counts.
};

}  // namespace

Json PreferenceScores::to_json() const {
  Json all = {{"algorithm", algorithm}, {"unscored_tokens", dropped_tokens}, {"rows", rows}};
  for (const auto& [name, value] : means) all[name] = value;
  return all;
}

std::string PreferenceScores::to_string() const {
  std::string name = algorithm;
  for (char& letter : name) letter = static_cast<char>(letter - 'a' + 'A');
  return fmt::format("{} loss: {:.4f}, reward accuracy: {:.3f}, {}over {} {}", name,
                     means.at("loss"), means.at("reward_accuracy"),
                     means.contains("reward_margin")
                         ? fmt::format("reward margin: {:.4f}, ", means.at("reward_margin"))
                         : "",
                     rows, algorithm == "kto" ? "answers" : "pairs");
}

PreferenceScores score_preferences(const Config& config, const OpenCheckpoints& opened,
                                   Runtime& runtime, BatchSource& data, int64_t most_rows) {
  const std::string& algorithm = config.text("dpo.algo");
  const Checkpoint tuned = checkpoint_to_decode(config, opened);
  const std::string run = adapter_path(config).empty() ? tuned.path() : adapter_path(config);
  std::optional<Checkpoint> reference;
  if (algorithm != "orpo") reference = open_reference(run, opened);
  const int64_t batch_rows = algorithm == "kto" ? rows_in_batch(config, opened.at(run)) : 1;
  Config plain = config;  // Either answer may take most of a row.
  plain.derive("max_target_length", row_length(config));
  plain.derive("use_dpo", false);
  const DataPosition start = data.position();
  const auto score = [&](const Checkpoint& weights) {
    runtime.remove_weights("model");  // The two need not fit together.
    Runner runner = scoring_runner(plain, weights, runtime);
    data.seek(start);
    return score_batches(config, runner, data, batch_rows, most_rows);
  };
  ScoredBatches own = score(tuned);
  if (own.rows > 0 && own.dropped_tokens > 0)
    log_warning("{} tokens of long rows are left out; raise max_target_length", own.dropped_tokens);
  if (reference) subtract_reference(own, score(*reference));

  PreferenceMeasures measures(config);
  for (const std::vector<RowScore>& batch : own.batches) {
    if (algorithm == "kto") {
      measures.add_kto(batch);
      continue;
    }
    for (const RowScore& row : batch)
      algorithm == "orpo" ? measures.add_orpo(row) : measures.add_dpo(row);
  }
  return {algorithm, measures.means(), own.rows, own.dropped_tokens};
}

}  // namespace weft
