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

struct RowScore {
  SequenceScore first;   // The chosen answer, or KTO's own.
  SequenceScore second;  // The rejected one, or KTO's mismatched one.
  SequenceScore prompt;  // For ORPO, the rest of the first sequence.
  bool is_undesirable = false;
};

struct ScoredBatches {
  std::vector<std::vector<RowScore>> batches;
  int64_t rows = 0;
  int64_t dropped_tokens = 0;
};

// Scores the answer of a row's segment, or else its other targets. It ends at the last of them.
ScoredSequence sequence_in(const Batch& batch, int64_t row, int32_t segment, bool is_answer) {
  const std::vector<int32_t>& segments = batch.field(Batch::kSegments);
  ScoredSequence sequence;
  size_t length = 0;
  for (int64_t at = row * batch.length; at < (row + 1) * batch.length; ++at) {
    if (segments[at] != segment) continue;
    const bool has_next = (at + 1) % batch.length != 0 && segments[at + 1] == segment;
    const bool is_scored =
        batch.field(Batch::kTargetSegments)[at] != 0 ? is_answer : !is_answer && has_next;
    sequence.inputs.push_back(batch.field(Batch::kInputs)[at]);
    sequence.targets.push_back(is_scored ? batch.field(Batch::kTargets)[at]
                                         : ScoredSequence::kUnscored);
    if (is_scored) length = sequence.inputs.size();
  }
  sequence.inputs.resize(length);
  sequence.targets.resize(length);
  return sequence;
}

std::vector<RowScore> score_rows(const Config& config, Runner& runner, const Batch& batch) {
  const bool is_kto = uses_algorithm(config, "kto");
  const Batch others = is_kto ? with_mismatched_answers(batch, batch.rows) : batch;
  std::vector<RowScore> rows(batch.rows);
  std::vector<ScoredSequence> sequences;
  std::vector<SequenceScore*> places;
  const auto add = [&](SequenceScore& place, ScoredSequence sequence) {
    if (sequence.inputs.empty()) return;
    sequences.push_back(std::move(sequence));
    places.push_back(&place);
  };
  for (int64_t row = 0; row < batch.rows; ++row) {
    add(rows[row].first, sequence_in(batch, row, kChosenSegment, true));
    add(rows[row].second,
        sequence_in(others, row, is_kto ? kChosenSegment : kRejectedSegment, true));
    if (uses_algorithm(config, "orpo"))
      add(rows[row].prompt, sequence_in(batch, row, kChosenSegment, false));
    rows[row].is_undesirable = is_kto && is_undesirable(batch, row);
  }
  const std::vector<SequenceScore> scores = score_sequences(runner, sequences);
  for (size_t i = 0; i < scores.size(); ++i) *places[i] = scores[i];
  std::erase_if(rows, [](const RowScore& row) { return row.first.tokens == 0; });
  return rows;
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
  ScoredBatches scored;
  ProgressBar bar("evaluating");
  while (most_rows == 0 || scored.rows < most_rows) {
    const std::optional<Batch> batch =
        data.next(most_rows == 0 ? batch_rows : std::min(batch_rows, most_rows - scored.rows));
    if (!batch) break;
    scored.dropped_tokens += batch->dropped_tokens;
    scored.rows += std::ssize(scored.batches.emplace_back(score_rows(config, runner, *batch)));
    bar.show(0, fmt::format("{} rows", scored.rows));
  }
  return scored;
}

// Leaves each answer with the log of its probability over the reference's.
void subtract_reference(ScoredBatches& own, const ScoredBatches& reference) {
  for (size_t batch = 0; batch < own.batches.size(); ++batch) {
    for (size_t row = 0; row < own.batches[batch].size(); ++row) {
      const RowScore& theirs = reference.batches.at(batch).at(row);
      own.batches[batch][row].first.log_probability -= theirs.first.log_probability;
      own.batches[batch][row].second.log_probability -= theirs.second.log_probability;
    }
  }
}

// Gathers the values of each measure, row by row.
class PreferenceMeasures {
 public:
  explicit PreferenceMeasures(const Config& config) : config_(config) {}

  void add_likelihoods(const ScoredBatches& pairs) {
    for (const std::vector<RowScore>& batch : pairs.batches) {
      for (const RowScore& row : batch)
        add("chosen_is_likelier", row.first.log_probability > row.second.log_probability ? 1 : 0);
    }
  }

  void add_dpo(const RowScore& row) {
    const double chosen = beta() * row.first.log_probability;
    const double rejected = beta() * row.second.log_probability;
    add_pair(logistic_loss(chosen - rejected), chosen, rejected);
  }

  void add_orpo(const RowScore& row) {
    const auto log_odds = [](double log_prob) {
      log_prob = std::min(log_prob, OrpoObjective::kHighestLogProb);
      return log_prob - std::log(-std::expm1(log_prob));
    };
    const double lambda = config_.real("dpo.orpo_lambda");
    const auto mean = [](double sum, int64_t tokens) { return sum / static_cast<double>(tokens); };
    const double chosen = mean(row.first.log_probability, row.first.tokens);
    const double rejected = mean(row.second.log_probability, row.second.tokens);
    const double nll = -mean(row.prompt.log_probability + row.first.log_probability,
                             row.prompt.tokens + row.first.tokens);
    add_pair(nll + lambda * logistic_loss(log_odds(chosen) - log_odds(rejected)), lambda * chosen,
             lambda * rejected);
  }

  void add_kto(const std::vector<RowScore>& batch) {
    double total = 0;
    double mismatched = 0;
    for (const RowScore& row : batch) {
      total += row.second.log_probability;
      mismatched += row.second.tokens > 0 ? 1 : 0;
    }
    const double kl = std::max(0.0, total / std::max(1.0, mismatched));
    for (const RowScore& row : batch) {
      const double gain = beta() * (row.first.log_probability - kl) * (row.is_undesirable ? -1 : 1);
      const char* weight =
          row.is_undesirable ? "dpo.kto_undesirable_weight" : "dpo.kto_desirable_weight";
      add("loss", config_.real(weight) / (1 + std::exp(gain)));
      add("reward_accuracy", gain > 0 ? 1 : 0);
      add(row.is_undesirable ? "reward_rejected" : "reward_chosen",
          beta() * row.first.log_probability);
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
                                   Runtime& runtime, BatchSource& data, int64_t most_rows,
                                   bool is_tuned) {
  const std::string& algorithm = config.text("dpo.algo");
  const Checkpoint tuned = checkpoint_to_decode(config, opened);
  const std::string run = adapter_path(config).empty() ? tuned.path() : adapter_path(config);
  std::optional<Checkpoint> reference;
  if (algorithm != "orpo" && is_tuned) reference = open_reference(run, opened);
  constexpr int64_t kPairsAtOnce = 8;
  const int64_t batch_rows =
      algorithm == "kto" ? rows_in_batch(config, opened.at(run)) : kPairsAtOnce;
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
  PreferenceMeasures measures(config);
  if (algorithm != "kto") measures.add_likelihoods(own);
  if (algorithm != "orpo")
    subtract_reference(own, reference ? score(*reference) : ScoredBatches(own));
  for (const std::vector<RowScore>& batch : own.batches) {
    if (algorithm == "kto") {
      measures.add_kto(batch);
      continue;
    }
    for (const RowScore& row : batch)
      algorithm == "orpo" ? measures.add_orpo(row) : measures.add_dpo(row);
  }
  std::map<std::string, double> means = measures.means();
  if (algorithm != "orpo" && !is_tuned)
    std::erase_if(means, [](const auto& mean) { return mean.first.starts_with("reward_"); });
  return {algorithm, means, own.rows, own.dropped_tokens};
}

}  // namespace weft
