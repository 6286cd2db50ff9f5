#include "weft/nn/delta_net.h"

#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

constexpr Axis kValueDim{"value_dim"};

// All are float32 with kBatch and kLength, and all but the positions have kHeads.
struct DeltaRuleInputs {
  Tensor query;  // With kHeadDim, as the key.
  Tensor key;
  Tensor value;  // With kValueDim.
  Tensor log_decay;
  Tensor strength;
  Tensor positions;  // A document's tokens are in order, and its first has 0.
};

struct DeltaRuleResult {
  Tensor output;  // Like the value.
  Tensor state;   // After the last token.
};

constexpr Axis kChunks{"chunks"};
// Two tokens of a chunk.
constexpr Axis kNow{"now"};
constexpr Axis kThen{"then"};
constexpr Axis kBetween{"between"};

constexpr double kNever = -1e30;

Tensor as_earlier(const Tensor& x) { return rename(x, kNow, kThen); }

Tensor chained(const Tensor& a, const Tensor& b) {
  return exact_dot(rename(a, kThen, kBetween), rename(b, kNow, kBetween), {kBetween});
}

// The inverse of 1 + `lower`, which is zero on and above its diagonal. Each round doubles the
// blocks along the diagonal that are done; a series in its powers would lose every digit.
Tensor inverse_of_one_plus(const Tensor& lower) {
  const Tensor now = iota(lower.shape().dim(kNow));
  const Tensor then = iota(lower.shape().dim(kThen));
  const auto joining = [&](int64_t size) {
    return select(equal(quotient(now, 2 * size), quotient(then, 2 * size)) -
                      equal(quotient(now, size), quotient(then, size)),
                  lower, 0);
  };
  Tensor inverse = to_float(equal(now, then)) - joining(1);
  for (int64_t size = 2; size < now.shape().elements(); size *= 2)
    inverse = inverse - chained(chained(inverse, joining(size)), inverse);
  return inverse;
}

// Each head has a matrix, its state, which is zeros at the start of a document. At each token:
//   state *= exp(log_decay);  state += key * strength * (value - key . state);
//   output = query . state
// This does a chunk of tokens at a time, in matmuls.
DeltaRuleResult gated_delta_rule(const DeltaRuleInputs& inputs, const Tensor& state,
                                 int64_t chunk) {
  const Dim length = inputs.key.shape().dim(kLength);
  const Dim within = kNow(std::min(chunk, length.size));
  const Dim chunks = kChunks(ceil_div(length.size, within.size));
  const auto chunked = [&](const Tensor& x) {
    const Tensor parts =
        split_axis(resized(x, kLength(chunks.size * within.size)), kLength, {chunks, within});
    const Shape outer = Shape{chunks} + parts.shape().only({kBatch, kHeads}) + Shape{within};
    return broadcast_to(parts, outer + parts.shape().without(outer.axes()));
  };
  const Tensor query = chunked(inputs.query);
  const Tensor key = chunked(inputs.key);
  const Tensor strength = chunked(inputs.strength);
  const Tensor log_decay = running_sum(chunked(inputs.log_decay), kNow);
  const Tensor now = iota(within);
  // The last chunk's filling neither decays nor writes, and goes on from the last token.
  const Tensor last_position =
      pick(inputs.positions, kLength, static_cast<double>(length.size - 1));
  const Tensor beyond =
      iota(chunks) * static_cast<double>(within.size) + now - static_cast<double>(length.size - 1);
  const Tensor positions =
      select(less(0, beyond), last_position + beyond, chunked(inputs.positions));

  // What is left, at each token, of the state before the chunk and of each earlier token's writing.
  const Tensor of_state = select(less(now, positions), exp(log_decay), 0);
  const Tensor distance = now - as_earlier(now);
  const Tensor is_reached = less(-1, distance) * logical_not(less(positions, distance));
  const Tensor of_token = exp(select(is_reached, log_decay - as_earlier(log_decay), kNever));

  const Tensor overlap = dot(key, as_earlier(key), kHeadDim) * of_token * strength;
  const Tensor inverse = inverse_of_one_plus(select(less(0, distance), overlap, 0));
  const auto solved = [&](const Tensor& x) { return dot(inverse, as_earlier(x), kThen); };
  const Tensor written = solved(chunked(inputs.value) * strength);
  const Tensor erasing = solved(key * (strength * of_state));
  const Tensor reading = dot(query, as_earlier(key), kHeadDim) * of_token;
  const Tensor reading_state = query * of_state;
  const auto last = static_cast<double>(within.size - 1);
  const Tensor keeping = pick(of_state, kNow, last);
  const Tensor writing = as_earlier(key) * pick(of_token, kNow, last);

  Loop loop(chunks);
  const Tensor before = loop.carry(state);
  const Tensor change =
      as_earlier(loop.slice(written) - dot(loop.slice(erasing), before, kHeadDim));
  const Tensor output =
      dot(loop.slice(reading_state), before, kHeadDim) + dot(loop.slice(reading), change, kThen);
  const Tensor after = before * loop.slice(keeping) + dot(loop.slice(writing), change, kThen);
  loop.set_next(before,
                with_logical_axes(broadcast_to(after, before.shape()),
                                  {{kBatch, "activation_batch"}, {kHeads, "activation_heads"}}));
  loop.collect(output);
  loop.finish();

  const Tensor outputs =
      move_last(loop.stacked(output), {kBatch, kChunks, kNow, kHeads, kValueDim});
  return {resized(merge_axes(outputs, {kChunks, kNow}, kLength), length), loop.last(before)};
}

constexpr Axis kChannels{"channels"};
constexpr Axis kTaps{"taps"};
constexpr Axis kGroup{"group"};

Tensor softplus(const Tensor& x) {
  const Tensor larger = stop_gradient(maximum(x, 0));
  return larger + log(exp(x - larger) + exp(-larger));
}

struct DeltaNet {
  Tensor operator()(const Tensor& x) const {
    const int64_t keys = options.key_features;
    const int64_t values = group * options.value_features;
    scope.count({.per_token = static_cast<double>(4 * heads.size * keys * options.value_features)});
    const Tensors wide = project("in_proj_qkvz", x, {keys, keys, values, values});
    const Tensors narrow = project("in_proj_ba", x, {group, group});
    const Tensors taps = convolution_taps({keys, keys, values});

    DeltaRuleInputs in = {
        .query = as_key(convolved("query", wide[0], taps[0])) * (1 / std::sqrt(keys)),
        .key = as_key(convolved("key", wide[1], taps[1])),
        .value = by_value_head(convolved("value", wide[2], taps[2]),
                               {kValueDim(options.value_features)}),
        .log_decay = log_decay(widened(by_value_head(narrow[1], {}))),
        .strength = sigmoid(widened(by_value_head(narrow[0], {}))),
        .positions = sequence.places.positions};
    if (sequence.cache) {
      const Tensor is_real = less(iota(x.shape().dim(kLength)), sequence.cache->count);
      for (Tensor* gate : {&in.log_decay, &in.strength}) *gate = select(is_real, *gate, 0);
    }

    const Tensor mixed = norm(scope / "norm" / "rms_norm", as_heads(recur(in), kHeads),
                              {options.norm_epsilon}, kValueDim);
    const Tensor gated =
        gated_activation(Gate::kSilu, by_value_head(wide[3], {kValueDim(options.value_features)}),
                         convert(mixed, x.dtype()));
    const Tensor joined = merge_axes(gated, {kHeads, kValueDim}, kChannels);
    const Dim channels = joined.shape().dim(kChannels);
    return checkpoint_name(
        as_residual(dense(scope / "out_proj", joined, {{channels, "gdn_head|mlp"}}, {embed},
                          Initializer::truncated_normal(channels.size))),
        "out_proj");
  }

  Tensor by_key_head(const Tensor& x) const {
    return split_axis(
        x, kChannels,
        {kKvHeads(options.key_heads), kChannels(x.shape().size(kChannels) / options.key_heads)});
  }

  Tensor by_value_head(const Tensor& x, const Shape& features) const {
    return merge_axes(split_axis(x, kChannels, Shape{kGroup(group)} + features), {kKvHeads, kGroup},
                      kHeads);
  }

  // Each key head has its parts side by side.
  Tensors project(const std::string& name, const Tensor& x,
                  const std::vector<int64_t>& sizes) const {
    int64_t total = 0;
    for (const int64_t size : sizes) total += options.key_heads * size;
    const Tensor y = dense(scope / name, x, {embed}, {{kChannels(total), "gdn_head|mlp"}},
                           Initializer::truncated_normal(embed.dim.size));
    return cut(checkpoint_name(as_heads(by_key_head(as_heads(y, kChannels)), kKvHeads), "qkv_proj"),
               kChannels, sizes);
  }

  // Here each part has all of its heads side by side.
  Tensors convolution_taps(std::vector<int64_t> sizes) const {
    constexpr Axis kSources{"sources"};
    int64_t total = 0;
    for (int64_t& size : sizes) total += size *= options.key_heads;
    const Tensor all =
        (scope / "conv1d")
            .computing_in(DType::kFloat32)
            .parameter("kernel",
                       {{kTaps(options.taps), ""}, {kSources(1), ""}, {kChannels(total), ""}},
                       Initializer::truncated_normal(options.taps), {.multiplied = 1});
    Tensors parts = cut(split_axis(all, kSources, {}), kChannels, sizes);
    for (Tensor& part : parts) part = by_key_head(part);
    return parts;
  }

  // `x` after the tokens before it: zeros, or those that decoding has kept.
  Tensor with_history(const std::string& name, const Tensor& x) const {
    const Dim history = kLength(options.taps - 1);
    const TensorType type = {x.dtype(), x.shape().replaced(kLength, {history})};
    Tensor all;
    update_recurrent_state(scope, "recent_" + name, type, sequence, [&](const Tensor& recent) {
      all = concatenate({recent, x}, kLength);
      return sequence.cache ? slice(all, history, sequence.cache->count) : recent;
    });
    return all;
  }

  Tensor convolved(const std::string& name, const Tensor& x, const Tensor& taps) const {
    Tensor total = x * pick(taps, kTaps, static_cast<double>(options.taps - 1));
    const Tensor all = options.taps > 1 ? with_history(name, x) : x;
    for (int64_t distance = 1; distance < options.taps; ++distance) {
      const auto tap = static_cast<double>(options.taps - 1 - distance);
      const Tensor earlier = slice(all, x.shape().dim(kLength), tap);
      total = total +
              select(less(sequence.places.positions, static_cast<double>(distance)), 0, earlier) *
                  pick(taps, kTaps, tap);
    }
    return activate(Gate::kSilu, total);
  }

  Tensor as_key(const Tensor& x) const {
    constexpr double kEpsilon = 1e-6;
    Tensor key = rename(x, kChannels, kHeadDim);
    if (options.normalizes_keys) key = key / sqrt(sum(key * key, {kHeadDim}) + kEpsilon);
    const Shape shared = {kKvHeads(options.key_heads), kGroup(group)};
    return merge_axes(broadcast_to(key, key.shape().replaced(kKvHeads, shared)), shared.axes(),
                      kHeads);
  }

  Tensor log_decay(const Tensor& x) const {
    constexpr double kFastestRate = 16;
    const Tensor rate = exp(
        scope.parameter("A_log", {{heads, ""}}, {Initializer::Kind::kLogOfUniform, kFastestRate}));
    return softplus(x + scope.parameter("dt_bias", {{heads, ""}}, Initializer::ones())) * -rate;
  }

  Tensor recur(const DeltaRuleInputs& in) const {
    const TensorType state = {DType::kFloat32,
                              {in.key.shape().dim(kBatch), heads, kHeadDim(options.key_features),
                               kValueDim(options.value_features)}};
    DeltaRuleResult result;
    update_recurrent_state(scope, "recurrent", state, sequence, [&](const Tensor& before) {
      result = gated_delta_rule(in, before, options.chunk);
      return result.state;
    });
    return result.output;
  }

  const Scope& scope;
  const Sequence& sequence;
  const DeltaNetOptions& options;
  WeightDim embed;
  int64_t group = options.value_heads / options.key_heads;
  Dim heads = kHeads(options.value_heads);
};

}  // namespace

Tensor gated_delta_net(const Scope& scope, const Tensor& x, const Sequence& sequence,
                       const DeltaNetOptions& options) {
  const AttributedTo named = scope.naming();
  return DeltaNet{scope, sequence, options, {x.shape().dim(kEmbed), "embed_gdn|embed"}}(x);
}

}  // namespace weft
