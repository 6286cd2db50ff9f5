#pragma once

#include <algorithm>
#include <array>

#include "weft/data/mismatch.h"
#include "weft/train/objectives/preferences.h"

namespace weft {

// Kahneman-Tversky optimization. A row is one answer, desirable or not. Its reward is compared with
// the policy's KL divergence from the reference, which is estimated on the microbatch's prompts
// with one another's answers. Those take forward passes of their own, and no backward pass.
class KtoObjective final : public PreferenceObjective {
 public:
  KtoObjective(double beta, double desirable_weight, double undesirable_weight)
      : beta_(beta), desirable_weight_(desirable_weight), undesirable_weight_(undesirable_weight) {}

  std::vector<FrozenModel> frozen_models() const override { return {{kReferenceGroup}}; }
  std::vector<OwnMetric> own_metrics() const override {
    return {reward(kAccuracy),
            reward(kChosen, kDesirableRows),
            reward(kRejected, kUndesirableRows),
            {kKl, "kto_kl"}};
  }

  BatchFields fields() const override {
    BatchFields all = {{kUndesirable, DType::kInt32}};
    for (const char* name : kMismatchedFields) all[mismatched(name)] = DType::kInt32;
    return all;
  }

  void add_fields(Batch& batch, int64_t microbatch_rows) const override {
    Batch others = with_mismatched_answers(batch, microbatch_rows);
    for (const char* name : kMismatchedFields)
      batch.add<int32_t>(mismatched(name)) = std::move(others.field(name));
    std::vector<int32_t>& labels = batch.add<int32_t>(kUndesirable);
    for (int64_t row = 0; row < batch.rows; ++row)
      labels[row * batch.length] = is_undesirable(batch, row) ? 1 : 0;
  }

  NamedTensors loss(const LossInputs& in) const override {
    const Tensor rewards =
        sum(in.log_probs(in.model) - in.log_probs(in.frozen.at(kReferenceGroup)), {kLength}) *
        beta_;
    const Tensor kl = estimate_kl(in);
    const Tensor undesirable = to_float(max(in.batch.fields.at(kUndesirable), {kLength}));
    const Tensor desirable = 1 - undesirable;
    const Tensor gains = (rewards - kl * beta_) * (desirable - undesirable);
    const Tensor weights = desirable * desirable_weight_ + undesirable * undesirable_weight_;
    const Tensor shares = row_shares(in);
    return {{metric::kLoss, sum_all(sigmoid(-gains) * weights * shares)},
            {kAccuracy, sum_all(to_float(less(0, gains)) * shares)},
            {kChosen, sum_all(rewards * desirable * shares)},
            {kRejected, sum_all(rewards * undesirable * shares)},
            {kDesirableRows, sum_all(desirable * shares)},
            {kUndesirableRows, sum_all(undesirable * shares)},
            {kKl, sum_all(kl * shares)}};
  }

 private:
  static constexpr const char* kKl = "kl";
  static constexpr const char* kDesirableRows = "desirable_rows";
  static constexpr const char* kUndesirableRows = "undesirable_rows";
  static constexpr const char* kUndesirable = "undesirable";
  static constexpr std::array<const char*, 5> kMismatchedFields = {
      Batch::kInputs, Batch::kSegments, Batch::kPositions, Batch::kTargets, Batch::kTargetSegments};

  static std::string mismatched(const std::string& field) { return "mismatched_" + field; }

  static Tensor estimate_kl(const LossInputs& in) {
    const auto field = [&](const char* name) { return in.batch.fields.at(mismatched(name)); };
    const BatchTensors others = {field(Batch::kInputs),
                                 {field(Batch::kSegments), field(Batch::kPositions)},
                                 field(Batch::kTargets),
                                 to_float(less(0, field(Batch::kTargetSegments)))};
    const auto log_probs = [&](const char* model) {
      return in.log_probs(in.run_frozen(model, others), others.targets, others.weights);
    };
    const Tensor total = sum_all(log_probs(kParameterGroup) - log_probs(kReferenceGroup));
    return stop_gradient(maximum(total / to_float(maximum(others.filled_rows(), 1)), 0));
  }

  double beta_;
  double desirable_weight_;
  double undesirable_weight_;
};

}  // namespace weft
