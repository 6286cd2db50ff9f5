#include "weft/train/auxiliary_losses.h"

namespace weft {
namespace {

bool is_of_group(const std::string& name, const char* group) {
  return name.starts_with(group + std::string("/"));
}

// 1 where the target `depth` places on is scored, and in the same document.
Tensor further_weights(const BatchTensors& batch, int64_t depth) {
  return later_in_document(less(0, batch.weights), batch.places.segments, depth);
}

Tensor likeliest(const Tensor& logits) {
  constexpr Axis kBest{"best"};
  return split_axis(top_k(logits, kVocab, kBest(1)), kBest, {});
}

Tensor prediction_loss(const LossInputs& in, double scale) {
  const auto& [out, frozen, batch, step, vocab_tiles, run_frozen] = in;
  Tensor targets = scalar(0, DType::kInt32);
  for (int64_t depth = 1; depth <= std::ssize(out.further); ++depth)
    targets = targets + sum_all(further_weights(*step, depth));
  const Tensor weight = scale / to_float(maximum(targets, 1));

  Tensor total = scalar(0);
  for (int64_t depth = 1; depth <= std::ssize(out.further); ++depth) {
    total = total + cross_entropy(out.further[depth - 1], out.projection, kEmbed,
                                  later_in_document(batch.targets, batch.places.segments, depth),
                                  to_float(further_weights(batch, depth)) * weight,
                                  {0, vocab_tiles, out.soft_cap})
                        .loss;
  }
  return total;
}

}  // namespace

void AuxiliaryLosses::add_to(NamedTensors& terms, const LossInputs& in) const {
  const auto add = [&](const std::string& name, const Tensor& term) {
    Tensor& total = terms[name];
    total = total ? total + term : term;
  };
  Tensor balance = scalar(0);
  int64_t balanced_layers = 0;
  for (const auto& [name, report] : in.model.variables.reports) {
    if (is_of_group(name, kLoadReport)) add(name, sum(report, {kBatch}));
    if (is_of_group(name, kDroppedReport)) add(metric::kDroppedTokens, sum_all(report));
    if (!is_of_group(name, kBalanceReport)) continue;
    balance = balance + sum_all(report);
    balanced_layers += report.shape().without({kBatch}).elements();
  }
  if (balanced_layers > 0) {
    // A row of nothing but padding has no balance.
    add(metric::kBalanceLoss, balance *
                                  (load_balance_weight / static_cast<double>(balanced_layers)) /
                                  to_float(maximum(in.step->filled_rows(), 1)));
    add(metric::kLoss, terms[metric::kBalanceLoss]);
  }
  if (!in.model.further.empty()) {
    add(metric::kPredictionLoss, prediction_loss(in, prediction_weight));
    add(metric::kLoss, terms[metric::kPredictionLoss]);
  }
}

NamedTensors AuxiliaryLosses::finalize(NamedTensors& sums, const Parameters& parameters) const {
  Tensor worst;
  for (const auto& [name, load] : sums) {
    if (!is_of_group(name, kLoadReport)) continue;
    const Tensor ratios = load / maximum(mean(load, kExperts), 1e-9);
    worst = maximum(worst ? worst : scalar(1), max(ratios, ratios.shape().axes()));
  }
  if (worst) sums[metric::kExpertImbalance] = worst;
  NamedTensors biases;
  for (const Parameter& bias : parameters) {
    if (bias.use.kind != WeightUse::Kind::kSteering || bias.is_frozen() || router_bias_rate == 0)
      continue;
    // Whole numbers, so that an expert with just its share stays where it is on any device.
    const Tensor& load = sums.at(bias.buffer(kLoadReport));
    const Tensor own = load * static_cast<double>(load.shape().size(kExperts));
    const Tensor all = sum(load, {kExperts});
    const Tensor moved = bias.value + to_float(less(own, all) - less(all, own)) * router_bias_rate;
    biases[bias.buffer()] = bias.unless_frozen(moved, bias.value);
  }
  std::erase_if(sums, [](const auto& entry) { return is_of_group(entry.first, kLoadReport); });
  return biases;
}

void AuxiliaryLosses::add_acceptance(NamedTensors& sums, const LossInputs& in) const {
  if (evaluated_depth == 0) return;
  const DecoderOutputs& out = in.model;
  const Tensor is_guess = further_weights(in.batch, evaluated_depth);
  const Tensor own = later_in_document(likeliest(out.logits(out.hidden)), in.batch.places.segments,
                                       evaluated_depth);
  sums[metric::kGuesses] = sum_all(is_guess);
  sums[metric::kAcceptedGuesses] =
      sum_all(is_guess * equal(own, likeliest(out.logits(out.further[evaluated_depth - 1]))));
}

}  // namespace weft
