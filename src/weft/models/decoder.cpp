#include "weft/models/decoder.h"

#include <cmath>
#include <utility>

#include "weft/models/family.h"
#include "weft/nn/adapters.h"

namespace weft {
namespace {

constexpr WeightUse::Kind kTable = WeightUse::Kind::kTable;

class Decoder {
 public:
  Decoder(const ModelOptions& model, const DecoderInputs& inputs, Variables& variables)
      : model_(model),
        inputs_(inputs),
        traits_(variables.traits),
        root_(variables, inputs.dropout, model.precision, model.tuning.adapters),
        scope_(root_ / "decoder"),
        embed_{kEmbed(model.embed), "embed_vocab|embed"},
        vocab_{kVocab(model.vocab), "vocab"},
        sequence_{inputs.places, {}, inputs.cache} {
    const Scope embedder =
        (root_ / "token_embedder")
            .computing_in(model.tied ? model.logits_operands : model.precision.activations);
    embedding_ = embedder.parameter("embedding", {vocab_, embed_}, Initializer::normal(1),
                                    {kTable, {kEmbed}});
    embedding_adapter_ = LayerAdapter::of(embedder, "embedding", embedding_, {vocab_}, {embed_});
    if (model.learned_positions > 0) {
      positions_ = (scope_ / "position_embedder")
                       .parameter("embedding", {{kVocab(model.learned_positions), "vocab"}, embed_},
                                  Initializer::normal(1), {kTable});
    }
    if (inputs.images) sequence_.images = places_in_images(*inputs.images, model.vision.value());
    if (!model.attention.rotates) return;
    sequence_.rotary = rotary_table(inputs.places.positions, model.rotated_features, model.rope);
    if (model.local_rope)
      sequence_.local_rotary =
          rotary_table(inputs.places.positions, model.rotated_features, *model.local_rope);
  }

  void trace(DecoderOutputs& out) const {
    if (const std::optional<PredictionInputs>& only = inputs_.prediction) {
      out.state = only->state;
      out.hidden = predict_further(only->depth, out.state);
    } else {
      out.state = through_layers(out.variables.parameters);
      out.hidden = before_logits(scope_, norm(scope_ / "decoder_norm", out.state, model_.norm()));
    }
    const Scope head = (scope_ / "logits_dense").computing_in(model_.logits_operands);
    out.projection = model_.tied ? embedding_
                                 : head.parameter("kernel", {embed_, vocab_},
                                                  Initializer::truncated_normal(model_.embed),
                                                  {kTable, {kEmbed}});
    const std::optional<LayerAdapter> adapter =
        model_.tied ? embedding_adapter_
                    : LayerAdapter::of(head, "kernel", out.projection, {embed_}, {vocab_});
    out.soft_cap = model_.logits_soft_cap;
    Tensor x = out.state;
    for (int64_t depth = 1; depth <= model_.prediction_layers && !inputs_.cache; ++depth)
      out.further.push_back(predict_further(depth, x));
    if (!adapter) return;
    out.projection = adapter->head_weights();
    out.hidden = adapter->head_inputs(out.hidden);
    for (Tensor& hidden : out.further) hidden = adapter->head_inputs(hidden);
  }

 private:
  Tensor through_layers(Parameters& parameters) const {
    Tensor x = embedded(scope_, inputs_.tokens, inputs_.places.positions);
    if (inputs_.images) x = seeing(x, parameters);
    for (size_t done = 0; done < model_.layers.size();) {
      const std::string& name = model_.layers[done].stack;
      const int64_t count = std::ssize(model_.layers_of(name));
      x = scope_.stack(name, {count, name == model_.stack_name ? model_.pipeline : Shape()},
                       inputs_.remat, x, cycle_of(name));
      done += count;
    }
    return as_residual(x);
  }

  Tensor embedded(const Scope& scope, const Tensor& tokens, const Tensor& positions) const {
    const AttributedTo named("token_embedder");
    const Tensor table = convert(embedding_, model_.precision.activations);
    Tensor x = as_residual(take(table, kVocab, tokens));
    if (embedding_adapter_) x = as_residual(embedding_adapter_->looked_up(tokens, x));
    x = scope.dropout("embedded", x);
    return positions_ ? x + as_residual(take(positions_, kVocab, positions)) : x;
  }

  // Of what the tower declares, only its weights are the model's.
  Tensor seeing(const Tensor& x, Parameters& parameters) const {
    Variables own = {.given = inputs_.weights};
    const Dropout of_adapters = {0, inputs_.dropout.key, inputs_.dropout.adapter_rate};
    Tensor seen = with_images({own, of_adapters, model_.precision, model_.tuning.adapters}, x,
                              inputs_.images.value(), model_.vision.value(), inputs_.remat);
    std::ranges::move(own.parameters, std::back_inserter(parameters));
    return seen;
  }

  // Layers that keep the model's RoPE share its tables.
  Sequence sequence_for(const ModelOptions& own) const {
    Sequence sequence = sequence_;
    const RopeOptions& rope = own.rope_for(own.attention);
    const bool is_usual = sequence.rotary.cos && rope == model_.rope_for(own.attention) &&
                          own.rotated_features == model_.rotated_features;
    if (own.attention.rotates && !is_usual)
      sequence.rotary = sequence.local_rotary =
          rotary_table(inputs_.places.positions, own.rotated_features, rope);
    return sequence;
  }

  Scope::Layer layer(const LayerSpec& spec) const {
    const ModelOptions own = model_.with_spec(spec);
    return [this, own, sequence = sequence_for(own)](const Scope& scope, const Tensor& x) {
      const ModelTraits of_others = std::exchange(traits_, {});
      const int64_t first_node = next_node_order();
      const Tensor y = family_of(own.block).layer(scope, x, sequence, own);
      // A layer that reads along the row with bare operations has declared nothing.
      if (!traits_.needs_token_order &&
          depends_on_token_order(y, first_node, sequence.cache.has_value())) {
        if (sequence.cache)
          fail(
              "decoder_block={} cannot decode: a layer finds tokens by their index in the row, and "
              "keeps nothing of earlier steps; use update_recurrent_state, or the tokens' "
              "positions",
              own.block);
        scope.declare({.is_recurrent = true});
      }
      scope.declare(of_others);
      return as_residual(y);
    };
  }

  // Each run of equal specs is traced once. A stack that is shorter than its period never reaches
  // the rest of its last run.
  std::vector<Scope::Run> cycle_of(const std::string& stack) const {
    const std::span<const LayerSpec> specs = model_.layers_of(stack);
    const int64_t period = model_.period_of(stack);
    std::vector<Scope::Run> runs;
    for (int64_t i = 0; i < period; ++i) {
      if (i == 0 || (i < std::ssize(specs) && specs[i] != specs[i - 1]))
        runs.push_back({0, layer(specs[i])});
      ++runs.back().count;
    }
    return runs;
  }

  Tensor before_logits(const Scope& scope, const Tensor& normed) const {
    Tensor x = with_logical_axes(scope.dropout("final", normed),
                                 {{kBatch, "activation_embed_and_logits_batch|activation_batch"},
                                  {kLength, "activation_length"}});
    if (model_.tied && model_.scales_tied_logits) x = widened(x) / std::sqrt(model_.embed);
    return convert(x, model_.logits_operands);
  }

  // One more layer, on the state before it and the embedding of the token `depth` places on.
  Tensor predict_further(int64_t depth, Tensor& state) const {
    constexpr Axis kBoth{"both"};
    const Scope block = root_.without_rounding() / "mtp_block" / fmt::format("mtp_layer_{}", depth);
    block.declare({.needs_token_order = true});
    const auto part = [&](const Scope& scope, const char* name) {
      return scope / fmt::format("mtp_{}_{}", depth, name);
    };
    const auto later = [&](const Tensor& x) {
      return later_in_document(x, inputs_.places.segments, depth);
    };
    const Tensor& positions = inputs_.places.positions;
    const Tensor next =
        inputs_.prediction ? embedded(block, inputs_.tokens, positions + static_cast<double>(depth))
                           : embedded(block, later(inputs_.tokens), later(positions));

    state = block.single(inputs_.remat, state, [&](const Scope& scope, const Tensor& x) {
      const Tensor both =
          concatenate({norm(part(scope, "embedding_norm"), next, model_.norm_epsilon),
                       norm(part(scope, "hidden_state_norm"), x, model_.norm_epsilon)},
                      kEmbed);
      // MaxText's count of work leaves this matmul out.
      const Tensor joined = dense(
          part(scope, "projection"), rename(both, kEmbed, kBoth),
          {{kBoth(2 * model_.embed), "embed"}}, {{embed_.dim, "activation_embed"}},
          Initializer::truncated_normal(2 * model_.embed), WeightUse{WeightUse::Kind::kMatrix});
      return layer(model_.spec_of(model_.cycle.back()))(part(scope, "transformer_layer"),
                                                        as_residual(joined));
    });
    return before_logits(block, norm(part(block, "final_norm"), state, model_.norm_epsilon));
  }

  const ModelOptions& model_;
  const DecoderInputs& inputs_;
  ModelTraits& traits_;
  Scope root_;
  Scope scope_;
  WeightDim embed_;
  WeightDim vocab_;
  Sequence sequence_;
  Tensor embedding_;
  std::optional<LayerAdapter> embedding_adapter_;
  Tensor positions_;
};

}  // namespace

Tensor DecoderOutputs::logits(const Tensor& of) const {
  return soft_capped(wide_dot(of, projection, {kEmbed}), soft_cap);
}

DecoderOutputs trace_decoder(const ModelOptions& options, const DecoderInputs& inputs) {
  const AttributedTo named("decoder");
  DecoderOutputs out = {.variables = {.given = inputs.weights}};
  Decoder(options, inputs, out.variables).trace(out);
  options.tuning.apply(out.variables.parameters);
  return out;
}

Variables variables_of(const ModelOptions& options, int64_t length) {
  const Tensor row = zeros({DType::kInt32, {kBatch(1), kLength(length)}});
  DecoderInputs inputs = {row, {row, row}};
  if (options.vision)
    inputs.images = {zeros({DType::kInt32, Shape{kBatch(1)} + options.vision->pixels(1)}), row};
  return trace_decoder(options, inputs).variables;
}

Parameters parameters_of(const ModelOptions& options) { return variables_of(options).parameters; }

ModelTraits traits_of(const ModelOptions& options, int64_t length) {
  return variables_of(options, length).traits;
}

}  // namespace weft
