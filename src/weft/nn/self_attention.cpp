#include "weft/nn/self_attention.h"

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

constexpr AttentionAxes kAxes = {kBatch, kLength, kHeads, kKvLength, kKvHeads, kHeadDim};

Tensor as_keys(const Tensor& x) { return rename(x, kLength, kKvLength); }

Tensor as_projection(const Tensor& x, Axis heads, const std::string& remat_name) {
  const std::string logical = "activation_" + std::string(heads.name);
  return keepable(
      with_logical_axes(
          x, {{kBatch, "activation_batch"}, {kLength, "activation_length"}, {heads, logical}}),
      remat_name);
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
  const Dim embed = x.shape().dim(kEmbed);
  const Dim features = kHeadDim(options.head_dim);
  const auto project = [&](const std::string& name, Dim heads, int64_t fan_in) {
    const Tensor y =
        dense(scope / name, x, {kEmbed}, {heads, features}, Initializer::normal(fan_in));
    return as_projection(name == "value" ? y : rotary(y, heads.axis, kHeadDim, sequence.rotary),
                         heads.axis, name + "_proj");
  };
  // Scores are not scaled: 1 / sqrt(head_dim) is in the first query weights instead.
  const Tensor query = project("query", kHeads(options.heads), embed.size * options.head_dim);
  const Tensor key = as_keys(project("key", kKvHeads(options.kv_heads), embed.size));
  const Tensor value = as_keys(project("value", kKvHeads(options.kv_heads), embed.size));

  const TokenPlaces& places = sequence.places;
  const Tensor context =
      sequence.cache ? attend_with_cache(scope, query, key, value, places, *sequence.cache)
                     : attention(query, key, value, places,
                                 {as_keys(places.segments), as_keys(places.positions)}, kAxes);
  return keepable(dense(scope / "out", context, {kHeads, kHeadDim}, {embed},
                        Initializer::normal(options.heads * options.head_dim)),
                  "out_proj");
}

}  // namespace weft
