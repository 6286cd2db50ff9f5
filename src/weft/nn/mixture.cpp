#include "weft/nn/mixture.h"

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

// With a capacity factor, the most tokens of a row that an expert takes.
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
  const Tensor chosen =
      checkpoint_name(top_k(ranking, kExperts, kPicks(options.picks)), kAlwaysKept);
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

op::Experts operation_of(const Scope& scope, int64_t length, const Sequence& sequence,
                         const MixtureOptions& options) {
  // A longer row holds one request, and room for its worst case would be mostly waste.
  constexpr int64_t kLongestSharedStep = 512;
  op::Experts op = {{}, options.unit, options.weighs_inputs};
  op.is_batch_invariant = sequence.cache && length <= kLongestSharedStep;
  if (!sequence.cache && options.router.capacity_factor > 0)
    op.capacity = expert_capacity(length, options.router);
  // Integers would need scales that all devices agree on, in rounds that only some of them run.
  if (const auto& rounding = scope.precision().matmuls;
      rounding && options.rounds_to_fp8 && !is_integer(rounding->operands))
    op.rounding = {rounding->operands, rounding->gradient};
  return op;
}

}  // namespace

Tensor mixture_of_experts(const Scope& scope, const Tensor& x, const Sequence& sequence,
                          const MixtureOptions& options) {
  const AttributedTo named = scope.naming();
  const char* of_embed = "embed_moe|embed_no_exp";
  const WeightDim each = {kExperts(options.router.experts),
                          options.shards_experts_on_fsdp ? of_embed : "exp"};
  const WeightDim embed = {x.shape().dim(kEmbed), options.shards_experts_on_fsdp ? "" : of_embed};
  const WeightDim width = {kMlp(options.width), "mlp_moe|mlp"};
  const double share =
      static_cast<double>(options.router.picks) / static_cast<double>(each.dim.size);
  // MaxText takes the experts times the outputs for the fan-in.
  const auto kernel = [&](const char* name, const WeightDim& from, const WeightDim& to) {
    return scope.parameter(name, {each, from, to},
                           Initializer::truncated_normal(each.dim.size * to.dim.size),
                           {WeightUse::Kind::kMatrix, {from.dim.axis}, {to.dim.axis}, share});
  };
  const auto bias = [&](const char* name, const WeightDim& of) {
    return options.has_bias ? scope.parameter(name, {each, of}, Initializer::zeros()) : Tensor();
  };

  const ExpertChoices choices = route(scope / "gate", x, sequence, options.router);
  const ExpertWeights weights = {kernel("wi_0", embed, width), kernel("wi_1", embed, width),
                                 kernel("wo", width, embed), bias("wi_0_bias", width),
                                 bias("wi_1_bias", width)};
  const Tensor mixed = as_residual(experts(
      x, choices, weights, operation_of(scope, x.shape().size(kLength), sequence, options)));
  Tensor output = checkpoint_name(checkpoint_name(mixed, "moe_mlpwo"), "mlpwo");
  if (!options.has_bias) return output;

  const Tensor by_expert =
      sum(select(equal(choices.experts, iota(each.dim) + 1), choices.weights, 0),
          choices.experts.shape().without({kBatch, kLength}).axes());
  return output + as_residual(dot(convert(by_expert, x.dtype()), bias("wo_bias", embed), kExperts));
}

}  // namespace weft
