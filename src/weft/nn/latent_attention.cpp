#include "weft/nn/latent_attention.h"

#include "weft/graph/collectives.h"
#include "weft/nn/layers.h"
#include "weft/nn/mixed_adapters.h"

namespace weft {
namespace {

constexpr Axis kLatent{"latent"};

struct LatentAttention {
  Tensor operator()(const Tensor& x) const {
    const int64_t key_features = options.plain_features + options.rotated_features;
    scope.count(
        {.per_pair = static_cast<double>(options.heads * (key_features + options.value_features))});
    Tensors query = cut(scaled(project_query(x, key_features), options.scale), kHeadDim,
                        {options.plain_features, options.rotated_features});
    query[1] = rotary(query[1], kHeads, kHeadDim, sequence.rotary);

    const Tensors narrow =
        cut(project_down("wkv_a", x, "kv", options.latent_rank + options.rotated_features), kLatent,
            {options.latent_rank, options.rotated_features});
    const Tensor latent = checkpoint_name(
        norm(scope / "kv_norm", narrow[0], {options.norm_epsilon}, kLatent), "mla_kv");
    const Tensor shared_key = rotary(as_one_head(narrow[1]), kKvHeads, kHeadDim, sequence.rotary);
    const Tensor context = sequence.cache ? attend_to_latents(query, latent, shared_key, expand({}))
                                          : attend_by_head(query, shared_key, expand(latent));

    const WeightShape from = {{kHeads(options.heads), "heads"},
                              {kHeadDim(options.value_features), "kv"}};
    return checkpoint_name(
        as_residual(dense(scope / "out", as_heads(context, kHeads), from, {embed},
                          Initializer::normal(options.heads * options.value_features))),
        "out_proj");
  }

  static Tensor as_one_head(const Tensor& x) {
    return split_axis(x, kLatent, {kKvHeads(1), kHeadDim(x.shape().size(kLatent))});
  }

  Tensor project_down(const std::string& name, const Tensor& x, const std::string& role,
                      int64_t rank) const {
    const Tensor y = dense(scope / name, x, {embed}, {{kLatent(rank), role + "_lora_up_proj"}},
                           Initializer::normal(embed.dim.size));
    return checkpoint_name(as_tokens(y), role == "q" ? "query_wa_proj" : "kv_wa_proj");
  }

  Tensor project_query(const Tensor& x, int64_t features) const {
    const auto project = [&](const std::string& name, const Tensor& source, const WeightDim& from) {
      return checkpoint_name(
          as_heads(dense(scope / name, source, {from},
                         {{kHeads(options.heads), "q_heads|heads"}, {kHeadDim(features), "kv"}},
                         Initializer::normal(from.dim.size),
                         WeightUse{.kind = WeightUse::Kind::kHeadMatrix, .multiplied = 1}),
                   kHeads),
          "query_proj");
    };
    if (options.query_rank == 0) return project("query", x, embed);
    const Tensor narrow = project_down("wq_a", x, "q", options.query_rank);
    const Tensor normed = norm(scope / "q_norm", narrow, {options.norm_epsilon}, kLatent);
    return project("wq_b", checkpoint_name(normed, "mla_q"),
                   {kLatent(options.query_rank), "q_lora"});
  }

  // The keys and values that `latent` makes; or without it, the matrix that would make them.
  Tensor expand(const Tensor& latent) const {
    const Scope own = scope / "wkv_b";
    const AttributedTo named = own.naming();
    const WeightShape from = {{kLatent(options.latent_rank), "kv_lora"}};
    const WeightShape to = {
        {kKvHeads(options.heads), "kv_heads"},
        {kHeadDim(options.plain_features + options.value_features), "kv_head_dim"}};
    const Initializer initializer = Initializer::normal(options.latent_rank);
    const WeightUse use = {.kind = WeightUse::Kind::kHeadMatrix, .multiplied = 1};
    if (latent && own.drops_adapter_inputs()) return dense(own, latent, from, to, initializer, use);
    const Tensor up = adapted_kernel(own, from, to, initializer, use);
    return latent ? rounded_dot(own, latent, up, {kLatent}) : up;
  }

  Tensor attend(const Tensors& query, const Tensor& keys, const Tensor& values) const {
    return attention(concatenate(query, kHeadDim), keys, values, sequence.places,
                     key_places(sequence), kAttentionAxes);
  }

  Tensor attend_by_head(const Tensors& query, const Tensor& shared_key,
                        const Tensor& expanded) const {
    const Tensors both = cut(as_heads(expanded, kKvHeads), kHeadDim,
                             {options.plain_features, options.value_features});
    const Tensor key = concatenate(
        {checkpoint_name(both[0], "key_proj"), split_axis(shared_key, kKvHeads, {})}, kHeadDim);
    const Tensor value = checkpoint_name(both[1], "value_proj");
    Tensor context =
        attend(query, rename(key, kLength, kKvLength), rename(value, kLength, kKvLength));
    if (!options.keeps_padding_alive) return context;
    return select(sequence.places.segments, context, rename(value, kKvHeads, kHeads));
  }

  // The matrix that would make the keys goes into the queries, and the values' comes after.
  Tensor attend_to_latents(const Tensors& query, const Tensor& latent, const Tensor& shared_key,
                           const Tensor& up) const {
    const Tensors both = cut(rename(up, kKvHeads, kHeads), kHeadDim,
                             {options.plain_features, options.value_features});
    const std::optional<RowAdapters> adapters = RowAdapters::of(scope / "wkv_b");
    const Dim expanded = up.shape().dim(kHeadDim);
    Tensor absorbed = dot(query[0], both[0], kHeadDim);
    if (adapters)
      absorbed = absorbed + adapters->added_by_head(resized(query[0], expanded), kHeads, kHeadDim,
                                                    kLatent(options.latent_rank), true);
    absorbed = move_last(rename(absorbed, kLatent, kHeadDim), {kHeads, kHeadDim});
    const Tensor cached = update_kv_cache(scope, "cached_latent",
                                          concatenate({as_one_head(latent), shared_key}, kHeadDim),
                                          sequence, Cached::kValues);
    const Tensor mixed =
        slice(attend({absorbed, query[1]}, cached, cached), kHeadDim(options.latent_rank), 0);
    Tensor context = dot(rename(mixed, kHeadDim, kLatent), both[1], kLatent);
    if (!adapters) return context;
    return context + slice(adapters->added_by_head(mixed, kHeads, kHeadDim, expanded, false),
                           kHeadDim(options.value_features),
                           static_cast<double>(options.plain_features));
  }

  const Scope& scope;
  const Sequence& sequence;
  const LatentAttentionOptions& options;
  WeightDim embed;
};

}  // namespace

Tensor latent_attention(const Scope& scope, const Tensor& x, const Sequence& sequence,
                        const LatentAttentionOptions& options) {
  const AttributedTo named = scope.naming();
  return LatentAttention{scope, sequence, options, {x.shape().dim(kEmbed), "embed_attn|embed"}}(x);
}

}  // namespace weft
