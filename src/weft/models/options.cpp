#include "weft/models/options.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/nn/adapters.h"

namespace weft {
namespace {

AttentionOptions of_kind(AttentionOptions attention, const LayerKind& kind) {
  attention.rotates &= kind.rotates;
  if (!kind.is_local) attention.pattern.window = attention.pattern.chunk = 0;
  return attention;
}

}  // namespace

void Tuning::apply(Parameters& parameters) const {
  for (Parameter& parameter : parameters) {
    if (units.contains(parameter.name)) parameter.unit = units.at(parameter.name);
    if (parameter.is_adapter()) parameter.initializer.scale *= parameter.unit;
    std::vector<bool> is_listed(parameter.layers.elements(), trained.empty());
    for (const NamePattern& pattern : trained)
      std::transform(is_listed.begin(), is_listed.end(), pattern.matches(parameter).begin(),
                     is_listed.begin(), std::logical_or());
    const bool is_closed = freezes_vision_encoder && is_of_vision_encoder(parameter.name);
    std::vector<bool> frozen;
    for (int64_t layer = 0; layer < std::ssize(is_listed); ++layer)
      frozen.push_back(is_closed || !is_listed[layer] ||
                       (adapters && !adapters->trains(parameter, layer)));
    if (any_of(frozen) && !parameter.is_history()) parameter.frozen_layers = std::move(frozen);
  }
}

LayerSpec ModelOptions::spec_of(const LayerKind& own) const {
  const AttentionOptions attending = of_kind(attention, own);
  LayerSpec spec = {stack_name, own, attending, rope_for(attending), {}, mlp, {}, shared_width};
  if (rotated_features != attention.head_dim) spec.rotated_features = rotated_features;
  if (latent.heads > 0) spec.mixer = latent;
  if (own.is_recurrent)
    spec.mixer = delta_net.key_heads > 0 ? LayerSpec::Mixer(delta_net) : std::monostate();
  if (own.has_experts) spec.experts = mixture;
  return spec;
}

ModelOptions ModelOptions::for_layer(const LayerKind& own) const {
  ModelOptions seen = *this;
  seen.kind = own;
  seen.attention = of_kind(attention, own);
  return seen;
}

ModelOptions ModelOptions::with_spec(const LayerSpec& spec) const {
  ModelOptions seen = for_layer(spec.kind);
  seen.kind.is_recurrent = false;
  if (const auto* plain = std::get_if<AttentionOptions>(&spec.mixer)) {
    seen.attention = *plain;
    seen.rotated_features = spec.rotated_features.value_or(plain->head_dim);
  } else if (const auto* compressed = std::get_if<LatentAttentionOptions>(&spec.mixer)) {
    seen.latent = *compressed;
    seen.rotated_features = compressed->rotated_features;
  } else {
    if (const auto* net = std::get_if<DeltaNetOptions>(&spec.mixer)) seen.delta_net = *net;
    seen.kind.is_recurrent = true;
  }
  (seen.attention.pattern.window > 0 && local_rope ? *seen.local_rope : seen.rope) = spec.rope;
  seen.mlp = spec.mlp;
  seen.kind.has_experts = spec.experts.has_value();
  seen.mixture = spec.experts.value_or(mixture);
  seen.shared_width = spec.shared_width;
  return seen;
}

std::span<const LayerSpec> ModelOptions::layers_of(const std::string& stack) const {
  const auto is_in = [&](const LayerSpec& spec) { return spec.stack == stack; };
  const auto first = std::ranges::find_if(layers, is_in);
  const auto end = std::find_if_not(first, layers.end(), is_in);
  if (std::any_of(end, layers.end(), is_in))
    fail("decoder_block={} has two stacks named {}, which would share weights", block, stack);
  return {first, end};
}

int64_t ModelOptions::period_of(const std::string& stack) const {
  const std::span<const LayerSpec> own = layers_of(stack);
  const int64_t unit = stack == stack_name ? std::ssize(cycle) : 1;
  int64_t period = unit;
  while (period < std::ssize(own) && !std::equal(own.begin() + period, own.end(), own.begin()))
    period += unit;
  return period;
}

}  // namespace weft
