#include "weft/nn/self_attention.h"

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/graph/ops.h"
#include "weft/nn/rope.h"

namespace weft {
namespace {

constexpr Axis kBlocks{"blocks"};
constexpr Axis kPickedBlocks{"picks"};
constexpr Axis kQueryGroup{"group"};
constexpr double kHidden = -1e9;
constexpr int64_t kFeatureUnit = 8;  // cuDNN takes multiples of this.

// For MoBA: gives the queries and keys one more feature for each block, whose matmuls hide what
// is not picked. So any attention kernel can do the rest.
//
// A block is known by the stretch of the row in which it starts. A document's blocks then have
// consecutive numbers, and only a block that its document's end cuts short can share one: with the
// next document's first. No query picks such a block, since none comes after it.
void hide_unpicked_blocks(const Scope& scope, Tensor& query, Tensor& key, const Sequence& sequence,
                          const MobaOptions& options) {
  scope.declare({.needs_token_order = true});
  const Dim keys = key.shape().dim(kKvLength);
  const int64_t count = ceil_div(keys.size, options.block);
  if (count <= options.picks) return;
  const Tensor block = iota(kBlocks(round_up(count, kFeatureUnit)));
  const Tensor key_start =
      maximum(iota(keys) - remainder(key_places(sequence).positions, options.block), 0);
  const Tensor is_in_block = equal(quotient(key_start, options.block), block);
  const Tensor is_member =
      is_in_block * equal(key_start, max(is_in_block * key_start, {kKvLength}));
  // The operands are float32, since XLA's CPU plugin cannot run this matmul's layout in bfloat16.
  const Tensor sums = wide_dot(to_float(is_member), widened(stop_gradient(key)), {kKvLength});

  const Tensor& positions = sequence.places.positions;
  const Tensor index = sequence.cache ? positions : iota(query.shape().dim(kLength));
  const Tensor first = quotient(maximum(index - positions, 0), options.block);
  const Tensor own =
      quotient(maximum(index - remainder(positions, options.block), 0), options.block);
  const Shape grouped = {key.shape().dim(kKvHeads),
                         kQueryGroup(query.shape().size(kHeads) / key.shape().size(kKvHeads))};
  const Tensor scores =
      merge_axes(dot(split_axis(stop_gradient(query), kHeads, grouped), sums, kHeadDim),
                 grouped.axes(), kHeads);
  const Tensor is_earlier = less(block, own) * logical_not(less(block, first));
  const Tensor ranked =
      select(equal(block, own), -kSeesNothing, select(is_earlier, scores, kSeesNothing));
  const Tensor is_picked =
      max(equal(top_k(ranked, kBlocks, kPickedBlocks(options.picks)), block), {kPickedBlocks});

  const auto extended = [](const Tensor& x, const Tensor& more) {
    return concatenate({x, rename(convert(more, x.dtype()), kBlocks, kHeadDim)}, kHeadDim);
  };
  query = extended(query, select(is_picked, 0, kHidden));
  key = extended(key, to_float(is_in_block));
}

constexpr Axis kAllFeatures{"all_features"};

struct SelfAttention {
  Tensor operator()(const Tensor& x) const {
    const Projections projected = options.fuses_projections ? project_at_once(x) : project_each(x);
    Tensor query = scaled(projected.query, options.scale.value_or(1));
    if (options.tunes_temperature && !options.rotates) query = scaled(query, temperature());
    const Tensor key = update_kv_cache(scope, "cached_key", projected.key, cached, Cached::kKeys);
    const Tensor value =
        update_kv_cache(scope, "cached_value", projected.value, cached, Cached::kValues);
    Attended attended = attend(query, key, value);
    if (sequence.images && is_causal()) attended = merged(attended, attend_ahead(query, projected));
    return project_out(as_heads(with_sinks(attended), kHeads), projected.gate);
  }

  struct Projections {
    Tensor query;
    Tensor key;
    Tensor value;
    Tensor gate;
  };

  Tensor project(const std::string& name, const Tensor& x, const WeightShape& to, int64_t fan_in,
                 WeightUse use = {.kind = WeightUse::Kind::kHeadMatrix, .multiplied = 1}) const {
    const Tensor y =
        as_heads(dense(scope / name, x, {embed}, to, Initializer::normal(fan_in), std::move(use)),
                 to[to.size() - 2].dim.axis);
    return options.has_bias ? biased(scope / name, y, to) : y;
  }

  Projections project_each(const Tensor& x) const {
    const WeightDim heads = {kHeads(options.heads), "q_heads|heads"};
    const WeightShape of_keys = {{kKvHeads(options.kv_heads), "kv_heads"}, features};
    const int64_t width = embed.dim.size;
    Projections result;
    if (options.gates_output) {
      // MaxText's count of work leaves the gate out.
      const Tensors halves =
          cut(project("query", x, {heads, {kHeadDim(2 * options.head_dim), "kv"}}, width,
                      {.kind = WeightUse::Kind::kHeadMatrix, .multiplied = 0.5}),
              kHeadDim, {options.head_dim, options.head_dim});
      result.query = halves[0];
      result.gate = checkpoint_name(halves[1], "query_proj");
    } else {
      result.query =
          project("query", x, {heads, features}, options.scale ? width : width * options.head_dim);
    }
    result.query = positioned("query", result.query, kHeads);
    result.key = positioned("key", project("key", x, of_keys, width), kKvHeads);
    result.value = checkpoint_name(project("value", x, of_keys, width), "value_proj");
    return result;
  }

  Projections project_at_once(const Tensor& x) const {
    constexpr Axis kRoles{"roles"};
    const Tensor all =
        project("qkv_proj", x, {{kRoles(3), "qkv"}, {kHeads(options.heads), "heads"}, features},
                embed.dim.size, {WeightUse::Kind::kMatrix, {}, {kHeadDim}, 1});
    Tensors parts = cut(all, kRoles, {1, 1, 1});
    for (Tensor& part : parts) part = split_axis(part, kRoles, {});
    return {positioned("query", parts[0], kHeads),
            positioned("key", rename(parts[1], kHeads, kKvHeads), kKvHeads),
            checkpoint_name(rename(parts[2], kHeads, kKvHeads), "value_proj")};
  }

  // Normalizes and rotates a query or a key. A norm's gradient needs what went into it, so that is
  // what a remat policy may keep.
  Tensor positioned(const std::string& name, Tensor x, Axis heads) const {
    const Scope own = scope / (name + "_norm");
    const Shape of_head = x.shape().ordered({heads, kHeadDim});
    if (options.qk_norm == QkNorm::kPerHead) {
      x = norm(own, checkpoint_name(x, name + "_proj"), options.norm, kHeadDim);
    } else if (options.qk_norm == QkNorm::kAcrossHeads) {
      x = merge_axes(checkpoint_name(x, name + "_proj"), of_head.axes(), kAllFeatures);
      x = as_heads(split_axis(norm(own, x, options.norm, kAllFeatures), kAllFeatures, of_head),
                   heads);
    }
    if (options.rotates) {
      const bool is_local = options.pattern.window > 0 && sequence.local_rotary.cos;
      x = rotated(x, heads, is_local ? sequence.local_rotary : sequence.rotary);
    }
    if (options.qk_norm == QkNorm::kPerHead || options.qk_norm == QkNorm::kAcrossHeads) return x;
    x = checkpoint_name(x, name + "_proj");
    if (options.qk_norm == QkNorm::kNone || !options.rotates) return x;
    return rms_norm(x, broadcast_to(scalar(1), {features.dim}), options.norm.epsilon);
  }

  Tensor temperature() const {
    constexpr int64_t kStep = 8192;
    return log(to_float(quotient(sequence.places.positions + 1, kStep) + 1)) * 0.1 + 1;
  }

  // One softmax over the keys of both.
  static Attended merged(const Attended& a, const Attended& b) {
    const Tensor share = sigmoid(b.logsumexp - a.logsumexp);
    const Tensor context = widened(a.context) * (1 - share) + widened(b.context) * share;
    return {convert(context, a.context.dtype()),
            maximum(a.logsumexp, b.logsumexp) - log(maximum(share, 1 - share))};
  }

  // To the later tokens of the same image, which no window hides.
  Attended attend_ahead(const Tensor& query, const Projections& fresh) const {
    const auto& [images, left] = *sequence.images;
    const auto as_keys = [](const Tensor& x) { return rename(x, kLength, kKvLength); };
    return attention(query, as_keys(fresh.key), as_keys(fresh.value), {images, left - 1},
                     {as_keys(images), as_keys(left)}, kAttentionAxes,
                     AttentionPattern{.soft_cap = options.pattern.soft_cap});
  }

  bool is_causal() const { return !options.is_bidirectional || options.pattern.is_local(); }

  // The causal mask hides no token from another at the same position.
  Attended attend_both_ways(const Tensor& query, const Tensor& key, const Tensor& value) const {
    if (sequence.cache)
      fail(
          "attention_type=full sees later tokens, so it has no KV cache; set "
          "attention_type=global");
    scope.count({.per_pair = static_cast<double>(4 * options.heads * options.head_dim)});
    const auto at_once = [](const SegmentsAndPositions& places) {
      return SegmentsAndPositions{places.segments, places.positions * 0};
    };
    return attention(query, key, value, at_once(sequence.places), at_once(key_places(sequence)),
                     kAttentionAxes, options.pattern);
  }

  Attended attend(Tensor query, Tensor key, const Tensor& value) const {
    if (!is_causal()) return attend_both_ways(query, key, value);
    AttentionPattern pattern = options.pattern;
    scope.count({.per_pair = static_cast<double>(2 * options.heads * options.head_dim),
                 .pattern = pattern});
    // A bound that no row reaches would only rule out some kernels.
    for (int64_t* bound : {&pattern.window, &pattern.chunk}) {
      if (*bound >= key.shape().size(kKvLength)) *bound = 0;
    }
    if (options.moba.block > 0) hide_unpicked_blocks(scope, query, key, sequence, options.moba);
    return attention(query, key, value, cached.places, key_places(cached), kAttentionAxes, pattern);
  }

  Tensor with_sinks(const Attended& attended) const {
    const auto& [context, logsumexp] = attended;
    if (!options.has_sinks) return context;
    const Tensor sinks =
        scope.parameter("sinks", {{kHeads(options.heads), ""}}, Initializer::zeros());
    return scaled(context, sigmoid(logsumexp - sinks));
  }

  Tensor project_out(Tensor context, const Tensor& gate) const {
    WeightShape from = {{kHeads(options.heads), "heads"}, features};
    const int64_t fan_in = options.heads * options.head_dim;
    if (gate) {
      context =
          merge_axes(scaled(context, sigmoid(widened(gate))), {kHeads, kHeadDim}, kAllFeatures);
      from = {{kAllFeatures(fan_in), "heads"}};
    }
    const Tensor output = checkpoint_name(
        as_residual(dense(scope / "out", context, from, {embed}, Initializer::normal(fan_in))),
        "out_proj");
    return options.has_output_bias ? biased(scope / "out", output, {embed}) : output;
  }

  const Scope& scope;
  const Sequence& sequence;
  const AttentionOptions& options;
  WeightDim embed;
  WeightDim features = {kHeadDim(options.head_dim), "kv"};
  Sequence cached = as_cached(sequence, options.pattern);
};

}  // namespace

Tensor self_attention(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const AttentionOptions& options) {
  const AttributedTo named = scope.naming();
  return SelfAttention{scope, sequence, options, {x.shape().dim(kEmbed), "embed_attn|embed"}}(x);
}

}  // namespace weft
