#include "weft/nn/self_attention.h"

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

constexpr AttentionAxes kAxes = {kBatch, kLength, kHeads, kKvLength, kKvHeads, kHeadDim};

Tensor as_keys(const Tensor& x) { return rename(x, kLength, kKvLength); }

// MaxText's versions have different names for the same axes.
Tensor as_heads(const Tensor& x, Axis heads) {
  return with_logical_axes(
      x, {{kBatch, "activation_batch_attn|activation_batch"},
          {kLength, "activation_length_attn|activation_attn_length|activation_length"},
          {heads, "activation_" + std::string(heads.name)}});
}

Tensor attend_with_cache(const Scope& scope, const Tensor& query, const Tensor& key,
                         const Tensor& value, const TokenPlaces& places, const KvCache& cache) {
  const Dim slots = kKvLength(cache.capacity);
  const auto remember = [&](const std::string& name, const Tensor& fresh) {
    return scope.update_state(
        name, {fresh.dtype(), fresh.shape().replaced(kKvLength, {slots})},
        [&](const Tensor& old) { return update_slice(old, kKvLength, fresh, cache.start); });
  };
  const Tensor keys = remember("cached_key", key);
  const Tensor values = remember("cached_value", value);
  // Slots not yet written lie in the future, so the causal mask hides them.
  return attention(query, keys, values, places, {scalar(1, DType::kInt32), iota(slots)}, kAxes);
}

}  // namespace

Tensor self_attention(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const AttentionOptions& options) {
  const WeightDim embed = {x.shape().dim(kEmbed), "embed_attn|embed"};
  const WeightDim features = {kHeadDim(options.head_dim), "kv"};
  const WeightDim kv_heads = {kKvHeads(options.kv_heads), "kv_heads"};
  const auto project = [&](const std::string& name, const WeightDim& heads, int64_t fan_in) {
    const Axis axis = heads.dim.axis;
    const Tensor y = as_heads(
        dense(scope / name, x, {embed}, {heads, features}, Initializer::normal(fan_in)), axis);
    return keepable(name == "value" ? y : rotary(y, axis, kHeadDim, sequence.rotary),
                    name + "_proj");
  };
  // Scores are not scaled: 1 / sqrt(head_dim) is in the first query weights instead.
  const Tensor query =
      project("query", {kHeads(options.heads), "q_heads|heads"}, embed.dim.size * options.head_dim);
  const Tensor key = as_keys(project("key", kv_heads, embed.dim.size));
  const Tensor value = as_keys(project("value", kv_heads, embed.dim.size));

  const TokenPlaces& places = sequence.places;
  const Tensor context =
      sequence.cache ? attend_with_cache(scope, query, key, value, places, *sequence.cache)
                     : attention(query, key, value, places,
                                 {as_keys(places.segments), as_keys(places.positions)}, kAxes);
  const Tensor output =
      dense(scope / "out", as_heads(context, kHeads), {{kHeads(options.heads), "heads"}, features},
            {embed}, Initializer::normal(options.heads * options.head_dim));
  return keepable(as_residual(output), "out_proj");
}

}  // namespace weft
