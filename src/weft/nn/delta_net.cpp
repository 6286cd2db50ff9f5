#include "weft/nn/delta_net.h"

#include <cmath>

#include "weft/graph/collectives.h"
#include "weft/nn/delta_rule.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

constexpr Axis kChannels{"channels"};
constexpr Axis kTaps{"taps"};
constexpr Axis kGroup{"group"};

Tensor softplus(const Tensor& x) {
  const Tensor larger = stop_gradient(maximum(x, 0));
  return larger + log(exp(x - larger) + exp(-larger));
}

class DeltaNet {
 public:
  DeltaNet(const Scope& scope, const Sequence& sequence, const DeltaNetOptions& options,
           int64_t embed)
      : scope_(scope),
        sequence_(sequence),
        options_(options),
        embed_{kEmbed(embed), "embed_gdn|embed"},
        group_(options.value_heads / options.key_heads),
        heads_(kHeads(options.value_heads)) {}

  Tensor operator()(const Tensor& x) const {
    const int64_t keys = options_.key_features;
    const int64_t values = group_ * options_.value_features;
    scope_.count(
        {.per_token = static_cast<double>(4 * heads_.size * keys * options_.value_features)});
    const Tensors wide = project("in_proj_qkvz", x, {keys, keys, values, values});
    const Tensors narrow = project("in_proj_ba", x, {group_, group_});
    const Tensors taps = convolution_taps({keys, keys, values});

    DeltaRuleInputs in = {
        .query = as_key(convolved("query", wide[0], taps[0])) * (1 / std::sqrt(keys)),
        .key = as_key(convolved("key", wide[1], taps[1])),
        .value = by_value_head(convolved("value", wide[2], taps[2]),
                               {kValueDim(options_.value_features)}),
        .log_decay = log_decay(widened(by_value_head(narrow[1], {}))),
        .strength = sigmoid(widened(by_value_head(narrow[0], {}))),
        .positions = sequence_.places.positions};
    if (sequence_.cache) {
      const Tensor is_real = less(iota(x.shape().dim(kLength)), sequence_.cache->count);
      for (Tensor* gate : {&in.log_decay, &in.strength}) *gate = select(is_real, *gate, 0);
    }

    const Tensor mixed = norm(scope_ / "norm" / "rms_norm", as_heads(recur(in), kHeads),
                              {options_.norm_epsilon}, kValueDim);
    const Tensor gated =
        gated_activation(Gate::kSilu, by_value_head(wide[3], {kValueDim(options_.value_features)}),
                         convert(mixed, x.dtype()));
    const Tensor joined = merge_axes(gated, {kHeads, kValueDim}, kChannels);
    const Dim channels = joined.shape().dim(kChannels);
    return keepable(as_residual(dense(scope_ / "out_proj", joined, {{channels, "gdn_head|mlp"}},
                                      {embed_}, Initializer::truncated_normal(channels.size))),
                    "out_proj");
  }

 private:
  Tensor by_key_head(const Tensor& x) const {
    return split_axis(
        x, kChannels,
        {kKvHeads(options_.key_heads), kChannels(x.shape().size(kChannels) / options_.key_heads)});
  }

  Tensor by_value_head(const Tensor& x, const Shape& features) const {
    return merge_axes(split_axis(x, kChannels, Shape{kGroup(group_)} + features),
                      {kKvHeads, kGroup}, kHeads);
  }

  // Each key head has its parts side by side.
  Tensors project(const std::string& name, const Tensor& x,
                  const std::vector<int64_t>& sizes) const {
    int64_t total = 0;
    for (const int64_t size : sizes) total += options_.key_heads * size;
    const Tensor y = dense(scope_ / name, x, {embed_}, {{kChannels(total), "gdn_head|mlp"}},
                           Initializer::truncated_normal(embed_.dim.size));
    return cut(keepable(as_heads(by_key_head(as_heads(y, kChannels)), kKvHeads), "qkv_proj"),
               kChannels, sizes);
  }

  // Here each part has all of its heads side by side.
  Tensors convolution_taps(std::vector<int64_t> sizes) const {
    constexpr Axis kSources{"sources"};
    int64_t total = 0;
    for (int64_t& size : sizes) total += size *= options_.key_heads;
    const Tensor all =
        (scope_ / "conv1d")
            .computing_in(DType::kFloat32)
            .parameter("kernel",
                       {{kTaps(options_.taps), ""}, {kSources(1), ""}, {kChannels(total), ""}},
                       Initializer::truncated_normal(options_.taps), {.multiplied = 1});
    Tensors parts = cut(split_axis(all, kSources, {}), kChannels, sizes);
    for (Tensor& part : parts) part = by_key_head(part);
    return parts;
  }

  // `x` after the tokens before it: zeros, or those that decoding has kept.
  Tensor with_history(const std::string& name, const Tensor& x) const {
    const Dim history = kLength(options_.taps - 1);
    const TensorType type = {x.dtype(), x.shape().replaced(kLength, {history})};
    Tensor all;
    update_recurrent_state(scope_, "recent_" + name, type, sequence_, [&](const Tensor& recent) {
      all = concatenate({recent, x}, kLength);
      return sequence_.cache ? slice(all, history, sequence_.cache->count) : recent;
    });
    return all;
  }

  Tensor convolved(const std::string& name, const Tensor& x, const Tensor& taps) const {
    Tensor total = x * pick(taps, kTaps, static_cast<double>(options_.taps - 1));
    const Tensor all = options_.taps > 1 ? with_history(name, x) : x;
    for (int64_t distance = 1; distance < options_.taps; ++distance) {
      const auto tap = static_cast<double>(options_.taps - 1 - distance);
      const Tensor earlier = slice(all, x.shape().dim(kLength), tap);
      total = total +
              select(less(sequence_.places.positions, static_cast<double>(distance)), 0, earlier) *
                  pick(taps, kTaps, tap);
    }
    return activate(Gate::kSilu, total);
  }

  Tensor as_key(const Tensor& x) const {
    constexpr double kEpsilon = 1e-6;
    Tensor key = rename(x, kChannels, kHeadDim);
    if (options_.normalizes_keys) key = key / sqrt(sum(key * key, {kHeadDim}) + kEpsilon);
    const Shape shared = {kKvHeads(options_.key_heads), kGroup(group_)};
    return merge_axes(broadcast_to(key, key.shape().replaced(kKvHeads, shared)), shared.axes(),
                      kHeads);
  }

  Tensor log_decay(const Tensor& x) const {
    constexpr double kFastestRate = 16;
    const Tensor rate = exp(scope_.parameter("A_log", {{heads_, ""}},
                                             {Initializer::Kind::kLogOfUniform, kFastestRate}));
    return softplus(x + scope_.parameter("dt_bias", {{heads_, ""}}, Initializer::ones())) * -rate;
  }

  Tensor recur(const DeltaRuleInputs& in) const {
    const TensorType state = {DType::kFloat32,
                              {in.key.shape().dim(kBatch), heads_, kHeadDim(options_.key_features),
                               kValueDim(options_.value_features)}};
    DeltaRuleResult result;
    update_recurrent_state(scope_, "recurrent", state, sequence_, [&](const Tensor& before) {
      result = gated_delta_rule(in, before, options_.chunk);
      return result.state;
    });
    return result.output;
  }

  const Scope& scope_;
  const Sequence& sequence_;
  const DeltaNetOptions& options_;
  WeightDim embed_;
  int64_t group_;
  Dim heads_;
};

}  // namespace

Tensor gated_delta_net(const Scope& scope, const Tensor& x, const Sequence& sequence,
                       const DeltaNetOptions& options) {
  const AttributedTo named = scope.naming();
  return DeltaNet(scope, sequence, options, x.shape().size(kEmbed))(x);
}

}  // namespace weft
