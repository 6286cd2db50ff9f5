#pragma once

#include "weft/train/objective.h"

namespace weft {

// Direct preference optimization. A row's first segment has the chosen answer, and its second the
// rejected one. The loss is a mean over pairs.
class DpoObjective final : public Objective {
 public:
  DpoObjective(double beta, double label_smoothing) : beta_(beta), smoothing_(label_smoothing) {}

  std::vector<FrozenModel> frozen_models() const override { return {{kReferenceGroup}}; }
  std::vector<OwnMetric> own_metrics() const override {
    return {{kAccuracy, "dpo_reward_accuracy"}, {kMargin, "dpo_reward_margin", false}};
  }
  Tensor count(const BatchTensors& batch) const override { return batch.filled_rows(); }

  NamedTensors loss(const LossInputs& in) const override {
    const Tensor log_ratios = in.log_probs(in.model) - in.log_probs(in.frozen.at(kReferenceGroup));
    const Tensor is_chosen = equal(in.batch.places.segments, 1);
    const Tensor margins = sum(select(is_chosen, log_ratios, -log_ratios), {kLength}) * beta_;
    Tensor shares = to_float(max(less(0, in.batch.weights), {kLength}));
    if (in.step != nullptr) shares = shares * (1 / to_float(maximum(count(*in.step), 1)));
    return {{metric::kLoss, sum_all(sigmoid_cross_entropy(-margins, smoothing_) * shares)},
            {kAccuracy, sum_all(to_float(less(0, margins)) * shares)},
            {kMargin, sum_all(margins * shares)}};
  }

 private:
  static constexpr const char* kAccuracy = "reward_accuracy";
  static constexpr const char* kMargin = "reward_margin";

  double beta_;
  double smoothing_;
};

}  // namespace weft
