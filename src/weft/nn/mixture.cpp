#include "weft/nn/mixture.h"

#include "weft/nn/layers.h"

namespace weft {
namespace {

op::Experts operation_of(const Scope& scope, int64_t length, const Sequence& sequence,
                         const MixtureOptions& options) {
  // A longer step holds one request, and room for its worst case would be mostly waste.
  constexpr int64_t kLongestSharedStep = 512;
  op::Experts op = {{}, options.unit, options.weighs_inputs};
  op.is_batch_invariant = sequence.cache && length <= kLongestSharedStep;
  if (!sequence.cache && options.router.capacity_factor > 0)
    op.capacity = expert_capacity(length, options.router);
  // Integers would need scales that all devices agree on, in rounds that only some of them run.
  if (const auto& rounding = scope.precision().products;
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
  Tensor output = keepable(keepable(mixed, "moe_mlpwo"), "mlpwo");
  if (!options.has_bias) return output;

  const Tensor by_expert =
      sum(select(equal(choices.experts, iota(each.dim) + 1), choices.weights, 0),
          choices.experts.shape().without({kBatch, kLength}).axes());
  return output + as_residual(dot(convert(by_expert, x.dtype()), bias("wo_bias", embed), kExperts));
}

}  // namespace weft
