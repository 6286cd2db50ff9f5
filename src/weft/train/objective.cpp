#include "weft/train/objective.h"

namespace weft {
namespace {

bool is_of_group(const std::string& name, const char* group) {
  return name.starts_with(group + std::string("/"));
}

// 1 where the target `depth` places on is scored, and in the same document.
Tensor further_weights(const BatchTensors& batch, int64_t depth) {
  return later_in_document(less(0, batch.weights), batch.places.segments, depth);
}

Tensor filled_rows(const BatchTensors& batch) {
  return sum_all(max(logical_not(equal(batch.places.segments, 0)), {kLength}));
}

// A row of nothing but padding has no balance, and no pair.
Tensor rows_with_tokens(const BatchTensors& batch) {
  return to_float(maximum(filled_rows(batch), 1));
}

Tensor likeliest(const Tensor& logits) {
  constexpr Axis kBest{"best"};
  return split_axis(top_k(logits, kVocab, kBest(1)), kBest, {});
}

}  // namespace

Objective::Objective(const Config& config, const ModelOptions& model)
    : cross_entropy_{static_cast<float>(config.real("z_loss_multiplier")),
                     config.integer("num_vocab_tiling"), model.logits_soft_cap},
      balance_weight_(config.real("load_balance_loss_weight")),
      bias_rate_(config.real("routed_bias_update_rate")),
      prediction_weight_(config.real("mtp_loss_scaling_factor")),
      evaluated_depth_(config.integer("mtp_eval_target_module")) {
  if (config.flag("use_dpo")) preference_.emplace(config);
  if (evaluated_depth_ > model.prediction_layers)
    fail("{}: there are only {}", config.cite("mtp_eval_target_module"),
         config.cite("mtp_num_layers"));
}

NamedTensors Objective::language_terms(const DecoderOutputs& out, const BatchTensors& batch) const {
  const CrossEntropyLoss loss = cross_entropy(out.hidden, out.projection, kEmbed, batch.targets,
                                              batch.weights, cross_entropy_);
  return {{kLoss, loss.loss}, {"metrics/z_loss", loss.z_loss}};
}

NamedTensors Objective::preference_terms(const DecoderOutputs& out, const DecoderOutputs& reference,
                                         const BatchTensors& batch, const Tensor& weight) const {
  const Preference::Sums sums = preference_.value()(out, reference, batch, weight, cross_entropy_);
  return {{kLoss, sums.loss},
          {"metrics/reward_accuracy", sums.right},
          {"metrics/reward_margin", sums.margin}};
}

Tensor Objective::count(const BatchTensors& batch, const Tensor& scored_tokens) const {
  return preference_ ? filled_rows(batch) : scored_tokens;
}

Tensor Objective::prediction_loss(const DecoderOutputs& out, const BatchTensors& batch,
                                  const BatchTensors& step) const {
  Tensor targets = scalar(0, DType::kInt32);
  for (int64_t depth = 1; depth <= std::ssize(out.further); ++depth)
    targets = targets + sum_all(further_weights(step, depth));
  const Tensor weight = prediction_weight_ / to_float(maximum(targets, 1));

  Tensor total = scalar(0);
  for (int64_t depth = 1; depth <= std::ssize(out.further); ++depth) {
    total = total + cross_entropy(out.further[depth - 1], out.projection, kEmbed,
                                  later_in_document(batch.targets, batch.places.segments, depth),
                                  to_float(further_weights(batch, depth)) * weight,
                                  {0, cross_entropy_.min_tiles, cross_entropy_.soft_cap})
                        .loss;
  }
  return total;
}

NamedTensors Objective::training_terms(const DecoderOutputs& out, const BatchTensors& batch,
                                       const BatchTensors& step,
                                       const std::optional<DecoderOutputs>& reference) const {
  const AttributedTo named("loss");
  NamedTensors terms = reference
                           ? preference_terms(out, *reference, batch, 1 / rows_with_tokens(step))
                           : language_terms(out, batch);
  const auto add = [&](const std::string& name, const Tensor& term) {
    Tensor& total = terms[name];
    total = total ? total + term : term;
  };
  Tensor balance = scalar(0);
  int64_t balanced_layers = 0;
  for (const auto& [name, report] : out.variables.reports) {
    if (is_of_group(name, kLoadReport)) add(name, sum(report, {kBatch}));
    if (is_of_group(name, kDroppedReport)) add("metrics/dropped_tokens", sum_all(report));
    if (!is_of_group(name, kBalanceReport)) continue;
    balance = balance + sum_all(report);
    balanced_layers += report.shape().without({kBatch}).elements();
  }
  if (balanced_layers > 0) {
    add("metrics/balance_loss", balance * (balance_weight_ / static_cast<double>(balanced_layers)) /
                                    rows_with_tokens(step));
    add(kLoss, terms["metrics/balance_loss"]);
  }
  if (!out.further.empty()) {
    add("metrics/prediction_loss", prediction_loss(out, batch, step));
    add(kLoss, terms["metrics/prediction_loss"]);
  }
  return terms;
}

NamedTensors Objective::conclusions(const NamedTensors& sums, const Parameters& parameters) const {
  NamedTensors outputs;
  const auto mean_load = [](const Tensor& load) { return mean(load, kExperts); };
  for (const auto& [name, total] : sums) {
    if (!is_of_group(name, kLoadReport)) {
      outputs[name] = total;
      continue;
    }
    const Tensor ratios = total / maximum(mean_load(total), 1e-9);
    Tensor& worst = outputs["metrics/expert_imbalance"];
    worst = maximum(worst ? worst : scalar(1), max(ratios, ratios.shape().axes()));
  }
  for (const Parameter& bias : parameters) {
    if (bias.use.kind != WeightUse::Kind::kSteering || bias.is_frozen() || bias_rate_ == 0)
      continue;
    // Whole numbers, so that an expert with just its share stays where it is on any device.
    const Tensor& load = sums.at(bias.buffer(kLoadReport));
    const Tensor own = load * static_cast<double>(load.shape().size(kExperts));
    const Tensor all = sum(load, {kExperts});
    const Tensor moved = bias.value + to_float(less(own, all) - less(all, own)) * bias_rate_;
    outputs[bias.buffer()] = bias.unless_frozen(moved, bias.value);
  }
  return outputs;
}

NamedTensors Objective::evaluation_metrics(const DecoderOutputs& out, const BatchTensors& batch,
                                           const std::optional<DecoderOutputs>& reference) const {
  if (reference) return preference_terms(out, *reference, batch, scalar(1));
  NamedTensors metrics = language_terms(out, batch);
  if (evaluated_depth_ == 0) return metrics;
  const Tensor is_guess = further_weights(batch, evaluated_depth_);
  const Tensor own =
      later_in_document(likeliest(out.logits(out.hidden)), batch.places.segments, evaluated_depth_);
  metrics["metrics/guesses"] = sum_all(is_guess);
  metrics["metrics/accepted_guesses"] =
      sum_all(is_guess * equal(own, likeliest(out.logits(out.further[evaluated_depth_ - 1]))));
  return metrics;
}

}  // namespace weft
