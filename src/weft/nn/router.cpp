#include "weft/nn/router.h"

#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

using Bias = RouterOptions::Bias;
using Score = RouterOptions::Score;
using Weighting = RouterOptions::Weighting;

constexpr Axis kPicks{"picks"};

// The values at those indices, by a comparison that every device does faster than a gather.
Tensor picked(const Tensor& x, Axis axis, const Tensor& indices) {
  const Shape all = indices.shape() + Shape{x.shape().dim(axis)};
  return sum(select(broadcast_to(equal(indices, iota(all.back())), all), x, 0), {axis});
}

Tensor within_best_groups(const Tensor& scores, const RouterOptions& options) {
  constexpr Axis kGroups{"expert_groups"};
  const Shape parts = {kGroups(options.groups), kExperts(options.experts / options.groups)};
  const Tensor grouped = split_axis(scores, kExperts, parts);
  const Tensor leaders =
      top_k(grouped, kExperts, kPicks(std::min(options.group_leaders, parts[1].size)));
  const Tensor best = top_k(sum(picked(grouped, kExperts, leaders), {kPicks}), kGroups,
                            kPicks(options.group_picks));
  const Tensor is_open = max(equal(best, iota(parts[0])), {kPicks});
  return merge_axes(select(is_open, grouped, -INFINITY), parts.axes(), kExperts);
}

Tensor weights_of(const Tensor& scores, Weighting weighting) {
  constexpr double kTiny = 1e-20;
  if (weighting == Weighting::kSoftmax) return softmax(scores, kPicks);
  if (weighting == Weighting::kShare) return scores / (sum(scores, {kPicks}) + kTiny);
  return weighting == Weighting::kSigmoid ? sigmoid(scores) : scores;
}

// Padding takes no part in it.
Tensor balance(const Tensor& scores, const Tensor& is_chosen, const Tensor& is_real,
               const RouterOptions& options) {
  const Tensor tokens = to_float(maximum(sum(is_real, {kLength}), 1));
  const Tensor load = to_float(sum(is_chosen * is_real, {kLength}));
  const Tensor favour = sum(select(is_real, softmax(scores, kExperts), 0), {kLength});
  return sum(load * favour, {kExperts}) / (tokens * tokens) *
         (static_cast<double>(options.experts) / static_cast<double>(options.picks));
}

}  // namespace

int64_t expert_capacity(int64_t length, const RouterOptions& options) {
  const auto share = static_cast<double>(ceil_div(length * options.picks, options.experts));
  return static_cast<int64_t>(
      std::min(share * options.capacity_factor, static_cast<double>(length)));
}

ExpertChoices route(const Scope& scope, const Tensor& x, const Sequence& sequence,
                    const RouterOptions& options) {
  const Dim embed = x.shape().dim(kEmbed);
  const WeightDim experts = {kExperts(options.experts), ""};
  const Tensor kernel = scope.parameter("kernel", {{embed, options.embed_name}, experts},
                                        Initializer::truncated_normal(embed.size),
                                        {WeightUse::Kind::kRouter, {kEmbed}, {kExperts}, 1});
  Tensor scores = as_tokens(wide_dot(x, kernel, {kEmbed}));
  if (options.score != Score::kLogit)
    scores = options.score == Score::kSigmoid ? sigmoid(scores) : softmax(scores, kExperts);
  if (options.bias == Bias::kTrained) scores = biased(scope, scores, {experts});

  Tensor ranking = stop_gradient(scores);
  if (options.bias == Bias::kSteering)
    ranking = ranking + scope.parameter("bias", {experts}, Initializer::zeros(),
                                        {WeightUse::Kind::kSteering});
  if (options.group_picks < options.groups) ranking = within_best_groups(ranking, options);
  // A choice that was made again might fall otherwise, beside values that were kept.
  const Tensor chosen = keepable(top_k(ranking, kExperts, kPicks(options.picks)), kAlwaysKept);
  const Tensor weights =
      weights_of(picked(scores, kExperts, chosen), options.weighting) * options.scale;
  if (sequence.cache) return {chosen + 1, weights};

  const Tensor is_real = logical_not(equal(sequence.places.segments, 0));
  Tensor numbers = options.routes_padding ? chosen + 1 : select(is_real, chosen + 1, 0);
  const Tensor is_chosen = sum(equal(numbers, iota(experts.dim) + 1), {kPicks});
  scope.report(kLoadReport, "bias", to_float(sum(is_chosen, {kLength})));
  if (options.reports_balance)
    scope.report(kBalanceReport, "", balance(scores, is_chosen, is_real, options));
  if (options.capacity_factor > 0) {
    scope.declare({.needs_token_order = true});  // The later tokens are the ones dropped.
    const Tensor place = picked(running_sum(is_chosen, kLength), kExperts, chosen);
    const Tensor is_dropped =
        less(static_cast<double>(expert_capacity(x.shape().size(kLength), options)), place);
    scope.report(kDroppedReport, "", to_float(sum(is_dropped * is_real, {kLength, kPicks})));
    numbers = select(is_dropped, 0, numbers);
  }
  return {numbers, weights};
}

}  // namespace weft
