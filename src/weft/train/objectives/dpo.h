#pragma once

#include "weft/train/objectives/preferences.h"

namespace weft {

// Direct preference optimization. A row is a pair.
class DpoObjective final : public PreferenceObjective {
 public:
  DpoObjective(double beta, double label_smoothing) : beta_(beta), smoothing_(label_smoothing) {}

  std::vector<FrozenModel> frozen_models() const override { return {{kReferenceGroup}}; }

  NamedTensors loss(const LossInputs& in) const override {
    const Tensor log_ratios = in.log_probs(in.model) - in.log_probs(in.frozen.at(kReferenceGroup));
    const Tensor chosen = sum_over(kChosenSegment, log_ratios, in.batch) * beta_;
    const Tensor rejected = sum_over(kRejectedSegment, log_ratios, in.batch) * beta_;
    const Tensor shares = row_shares(in);
    return with_rewards(sum_all(sigmoid_cross_entropy(rejected - chosen, smoothing_) * shares),
                        chosen, rejected, shares);
  }

 private:
  double beta_;
  double smoothing_;
};

}  // namespace weft
