#pragma once

#include "weft/train/objectives/preferences.h"

namespace weft {

// Odds ratio preference optimization: the NLL of the chosen sequence, with its prompt as in TRL,
// plus a loss on the two answers' odds. A row is a pair, and there is no reference model.
class OrpoObjective final : public PreferenceObjective {
 public:
  // An answer that is certain would have infinite odds.
  static constexpr double kHighestLogProb = -1e-7;

  OrpoObjective(double lambda, double label_smoothing)
      : lambda_(lambda), smoothing_(label_smoothing) {}

  BatchFields fields() const override { return {{kInNll, DType::kInt32}}; }
  void add_fields(Batch& batch, int64_t /*microbatch_rows*/) const override {
    const std::vector<int32_t>& segments = batch.field(Batch::kSegments);
    std::vector<int32_t>& in_nll = batch.add<int32_t>(kInNll);
    for (int64_t next = 1; next < std::ssize(segments); ++next)
      in_nll[next - 1] = next % batch.length != 0 && segments[next] == kChosenSegment ? 1 : 0;
  }

  NamedTensors loss(const LossInputs& in) const override {
    const Tensor in_answer = to_float(less(0, in.batch.weights));
    const Tensor in_nll = to_float(in.batch.fields.at(kInNll));
    const Tensor log_probs = in.log_probs(in.model, in.batch.targets, maximum(in_answer, in_nll));
    const auto mean_log_prob = [&](int32_t segment) {
      return sum_over(segment, log_probs * in_answer, in.batch) /
             maximum(sum_over(segment, in_answer, in.batch), 1);
    };
    const Tensor chosen = mean_log_prob(kChosenSegment);
    const Tensor rejected = mean_log_prob(kRejectedSegment);
    // Training takes the mean over the step's tokens. Evaluation takes each pair's own, so that the
    // size of its batches does not matter.
    const Tensor tokens =
        in.step == nullptr ? sum(in_nll, {kLength}) : to_float(sum_all(in.step->fields.at(kInNll)));
    const Tensor nll = -sum_all(sum(log_probs * in_nll, {kLength}) / maximum(tokens, 1));
    const Tensor odds_losses =
        sigmoid_cross_entropy(log_odds(rejected) - log_odds(chosen), smoothing_);
    const Tensor shares = row_shares(in);
    return with_rewards(nll + sum_all(odds_losses * shares) * lambda_, chosen * lambda_,
                        rejected * lambda_, shares);
  }

 private:
  static constexpr const char* kInNll = "in_nll";

  // Near 0, 1 - exp(x) would lose its digits, so its series takes over.
  static Tensor log_odds(const Tensor& log_prob) {
    const Tensor x = minimum(log_prob, kHighestLogProb);
    const Tensor series = -x * (1 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24))));
    return x - log(select(less(-0.1, x), series, 1 - exp(x)));
  }

  double lambda_;
  double smoothing_;
};

}  // namespace weft
