#include "weft/nn/latent_attention.h"

#include "weft/nn/layers.h"

namespace weft {
namespace {

constexpr Axis kLatent{"latent"};

class LatentAttention {
 public:
  LatentAttention(const Scope& scope, const Sequence& sequence,
                  const LatentAttentionOptions& options, int64_t embed)
      : scope_(scope),
        sequence_(sequence),
        options_(options),
        embed_{kEmbed(embed), "embed_attn|embed"} {}

  Tensor operator()(const Tensor& x) const {
    const int64_t key_features = options_.plain_features + options_.rotated_features;
    scope_.count({.per_pair = static_cast<double>(options_.heads *
                                                  (key_features + options_.value_features))});
    Tensors query = cut(scaled(project_query(x, key_features), options_.scale), kHeadDim,
                        {options_.plain_features, options_.rotated_features});
    query[1] = rotary(query[1], kHeads, kHeadDim, sequence_.rotary);

    const Tensors narrow =
        cut(project_down("wkv_a", x, "kv", options_.latent_rank + options_.rotated_features),
            kLatent, {options_.latent_rank, options_.rotated_features});
    const Tensor latent = checkpoint_name(
        norm(scope_ / "kv_norm", narrow[0], {options_.norm_epsilon}, kLatent), "mla_kv");
    const Tensor shared_key = rotary(as_one_head(narrow[1]), kKvHeads, kHeadDim, sequence_.rotary);
    const Tensor context = sequence_.cache
                               ? attend_to_latents(query, latent, shared_key, expand({}))
                               : attend_by_head(query, shared_key, expand(latent));

    const WeightShape from = {{kHeads(options_.heads), "heads"},
                              {kHeadDim(options_.value_features), "kv"}};
    return checkpoint_name(
        as_residual(dense(scope_ / "out", as_heads(context, kHeads), from, {embed_},
                          Initializer::normal(options_.heads * options_.value_features))),
        "out_proj");
  }

 private:
  static Tensor as_one_head(const Tensor& x) {
    return split_axis(x, kLatent, {kKvHeads(1), kHeadDim(x.shape().size(kLatent))});
  }

  Tensor project_down(const std::string& name, const Tensor& x, const std::string& role,
                      int64_t rank) const {
    const Tensor y = dense(scope_ / name, x, {embed_}, {{kLatent(rank), role + "_lora_up_proj"}},
                           Initializer::normal(embed_.dim.size));
    return checkpoint_name(as_tokens(y), role == "q" ? "query_wa_proj" : "kv_wa_proj");
  }

  Tensor project_query(const Tensor& x, int64_t features) const {
    const auto project = [&](const std::string& name, const Tensor& source, const WeightDim& from) {
      return checkpoint_name(
          as_heads(dense(scope_ / name, source, {from},
                         {{kHeads(options_.heads), "q_heads|heads"}, {kHeadDim(features), "kv"}},
                         Initializer::normal(from.dim.size),
                         WeightUse{.kind = WeightUse::Kind::kHeadMatrix, .multiplied = 1}),
                   kHeads),
          "query_proj");
    };
    if (options_.query_rank == 0) return project("query", x, embed_);
    const Tensor narrow = project_down("wq_a", x, "q", options_.query_rank);
    const Tensor normed = norm(scope_ / "q_norm", narrow, {options_.norm_epsilon}, kLatent);
    return project("wq_b", checkpoint_name(normed, "mla_q"),
                   {kLatent(options_.query_rank), "q_lora"});
  }

  // The keys and values that `latent` makes; or without it, the matrix that would make them.
  Tensor expand(const Tensor& latent) const {
    const Scope scope = scope_ / "wkv_b";
    const AttributedTo named = scope.naming();
    const WeightShape from = {{kLatent(options_.latent_rank), "kv_lora"}};
    const WeightShape to = {
        {kKvHeads(options_.heads), "kv_heads"},
        {kHeadDim(options_.plain_features + options_.value_features), "kv_head_dim"}};
    const Initializer initializer = Initializer::normal(options_.latent_rank);
    const WeightUse use = {.kind = WeightUse::Kind::kHeadMatrix, .multiplied = 1};
    if (latent && scope.drops_adapter_inputs())
      return dense(scope, latent, from, to, initializer, use);
    const Tensor up = adapted_kernel(scope, from, to, initializer, use);
    return latent ? rounded_dot(scope, latent, up, {kLatent}) : up;
  }

  Tensor attend(const Tensors& query, const Tensor& keys, const Tensor& values) const {
    return attention(concatenate(query, kHeadDim), keys, values, sequence_.places,
                     key_places(sequence_), kAttentionAxes);
  }

  Tensor attend_by_head(const Tensors& query, const Tensor& shared_key,
                        const Tensor& expanded) const {
    const Tensors both = cut(as_heads(expanded, kKvHeads), kHeadDim,
                             {options_.plain_features, options_.value_features});
    const Tensor key = concatenate(
        {checkpoint_name(both[0], "key_proj"), split_axis(shared_key, kKvHeads, {})}, kHeadDim);
    const Tensor value = checkpoint_name(both[1], "value_proj");
    Tensor context =
        attend(query, rename(key, kLength, kKvLength), rename(value, kLength, kKvLength));
    if (!options_.keeps_padding_alive) return context;
    return select(sequence_.places.segments, context, rename(value, kKvHeads, kHeads));
  }

  // The matrix that would make the keys goes into the queries, and the values' comes after.
  Tensor attend_to_latents(const Tensors& query, const Tensor& latent, const Tensor& shared_key,
                           const Tensor& up) const {
    const Tensors both = cut(rename(up, kKvHeads, kHeads), kHeadDim,
                             {options_.plain_features, options_.value_features});
    const Tensor absorbed =
        move_last(rename(dot(query[0], both[0], kHeadDim), kLatent, kHeadDim), {kHeads, kHeadDim});
    const Tensor cached = update_kv_cache(scope_, "cached_latent",
                                          concatenate({as_one_head(latent), shared_key}, kHeadDim),
                                          sequence_, Cached::kValues);
    const Tensor mixed =
        slice(attend({absorbed, query[1]}, cached, cached), kHeadDim(options_.latent_rank), 0);
    return dot(rename(mixed, kHeadDim, kLatent), both[1], kLatent);
  }

  const Scope& scope_;
  const Sequence& sequence_;
  const LatentAttentionOptions& options_;
  WeightDim embed_;
};

}  // namespace

Tensor latent_attention(const Scope& scope, const Tensor& x, const Sequence& sequence,
                        const LatentAttentionOptions& options) {
  const AttributedTo named = scope.naming();
  return LatentAttention(scope, sequence, options, x.shape().size(kEmbed))(x);
}

}  // namespace weft
