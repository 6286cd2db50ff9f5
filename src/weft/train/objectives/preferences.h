#pragma once

#include "weft/data/packing.h"
#include "weft/train/objective.h"

namespace weft {

// What the objectives that learn from preferences share. Their losses are means over rows.
class PreferenceObjective : public Objective {
 public:
  std::vector<OwnMetric> own_metrics() const override {
    return {reward(kAccuracy), reward(kMargin), reward(kChosen), reward(kRejected)};
  }
  Tensor count(const BatchTensors& batch) const override { return batch.filled_rows(); }

 protected:
  static constexpr const char* kAccuracy = "reward_accuracy";
  static constexpr const char* kMargin = "reward_margin";
  static constexpr const char* kChosen = "reward_chosen";
  static constexpr const char* kRejected = "reward_rejected";

  static OwnMetric reward(const std::string& name, const std::string& mean_over = "") {
    return {name, "dpo_" + name, mean_over};
  }

  // Each row's weight in the loss, which is 0 for padding.
  Tensor row_shares(const LossInputs& in) const {
    const Tensor filled = to_float(max(less(0, in.batch.weights), {kLength}));
    return in.step == nullptr ? filled : filled * (1 / to_float(maximum(count(*in.step), 1)));
  }

  // For each row of a pair, the sum over one of its two sequences.
  static Tensor sum_over(int32_t segment, const Tensor& values, const BatchTensors& batch) {
    return sum(select(equal(batch.places.segments, segment), values, 0), {kLength});
  }

  static NamedTensors with_rewards(const Tensor& loss, const Tensor& chosen, const Tensor& rejected,
                                   const Tensor& shares) {
    return {{metric::kLoss, loss},
            {kAccuracy, sum_all(to_float(less(rejected, chosen)) * shares)},
            {kMargin, sum_all((chosen - rejected) * shares)},
            {kChosen, sum_all(chosen * shares)},
            {kRejected, sum_all(rejected * shares)}};
  }
};

}  // namespace weft
