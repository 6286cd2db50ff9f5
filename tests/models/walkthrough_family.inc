#include "weft/models/family.h"

namespace weft {
namespace {

void configure(ModelKeys& keys, ModelOptions& model) {
  scale_scores(model);
  if (keys.flag("use_qk_norm")) model.attention.qk_norm = QkNorm::kPerHead;
  model.cycle = {{.is_recurrent = true}, {.is_recurrent = false}};
}

Tensor recurrence(const Scope& scope, const Tensor& x, const Sequence& sequence) {
  const WeightDim embed = {x.shape().dim(kEmbed), "embed"};
  const WeightDim width = {kMlp(embed.dim.size), "mlp"};
  const Initializer initializer = Initializer::truncated_normal(embed.dim.size);
  const Tensor value = as_mlp_hidden(dense(scope / "value", x, {embed}, {width}, initializer));
  const Tensor logit = as_mlp_hidden(dense(scope / "gate", x, {embed}, {width}, initializer));
  const Tensor gate = sigmoid(widened(logit));

  // A document starts at position 0, with no state. Padding has segment 0, and changes nothing.
  const auto& [segments, positions] = sequence.places;
  const Tensor kept = select(segments, select(positions, gate, 0), 1);
  const Tensor added = select(segments, (1 - gate) * widened(value), 0);

  Tensor states;
  const TensorType type = {DType::kFloat32, {x.shape().dim(kBatch), width.dim}};
  update_recurrent_state(scope, "state", type, sequence, [&](const Tensor& before) {
    Loop loop(x.shape().dim(kLength));
    const Tensor state = loop.carry(before);
    const Tensor next = state * loop.slice(kept) + loop.slice(added);
    loop.set_next(state, next);
    loop.collect(next);
    loop.finish();
    states = as_mlp_hidden(convert(move_last(loop.stacked(next), {kLength, kMlp}), x.dtype()));
    return loop.last(state);
  });
  return as_residual(dense(scope / "out", states, {width}, {embed}, initializer));
}

Tensor layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
             const ModelOptions& model) {
  const Tensor normed = norm(scope / "mixer_norm", x, model.norm());
  const Tensor mixed =
      x + (model.kind.is_recurrent
               ? recurrence(scope / "recurrence", normed, sequence)
               : self_attention(scope / "self_attention", normed, sequence, model.attention));
  return mixed + mlp(scope / "mlp", norm(scope / "mlp_norm", mixed, model.norm()), model.mlp);
}

void edit_layers(ModelKeys& /*keys*/, ModelOptions& model) {
  for (LayerSpec& spec : model.layers) {
    if (spec.kind.is_recurrent) spec.mlp.width *= 2;
  }
}

}  // namespace

Families tandem_families() { return {{"tandem", configure, layer, {}, edit_layers}}; }

}  // namespace weft
