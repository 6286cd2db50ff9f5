#include "weft/train/preference.h"

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {

// A token's share of the gradient depends on its whole pair. So a first pass over the logits finds
// each pair's slope, and the gradient is then that of a cross-entropy with the slopes for weights.
Preference::Sums Preference::operator()(const DecoderOutputs& out, const DecoderOutputs& reference,
                                        const BatchTensors& batch, const Tensor& weight,
                                        const CrossEntropyOptions& options) const {
  const Tensor is_scored = less(0, batch.weights);
  const Tensor signs =
      to_float(is_scored * select(equal(batch.places.segments, 1), scalar(1, DType::kInt32), -1));
  const auto surprise = [&](const DecoderOutputs& of) {
    return cross_entropy_by_token(of.hidden, of.projection, kEmbed, batch.targets, signs, options);
  };
  const Tensor margins = sum(surprise(reference) - surprise(out), {kLength}) * beta_;
  const Tensor shares = to_float(max(is_scored, {kLength})) * weight;
  const Tensor losses =
      maximum(-margins, 0) + log(1 + exp(minimum(margins, -margins))) + margins * smoothing_;

  const Tensor slopes = (sigmoid(-margins) - smoothing_) * shares * beta_;
  const Tensor pull =
      cross_entropy(out.hidden, out.projection, kEmbed, batch.targets, signs * slopes, options)
          .loss;
  return {sum_all(losses * shares) + (pull - stop_gradient(pull)),
          sum_all(to_float(less(0, margins)) * shares), sum_all(margins * shares)};
}

}  // namespace weft
