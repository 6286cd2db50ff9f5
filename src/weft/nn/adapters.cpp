#include "weft/nn/adapters.h"

#include "weft/nn/layers.h"

namespace weft {
namespace {

constexpr Axis kRank{"lora_rank"};

// Adapters are small, so every device holds them whole.
WeightShape unsharded(WeightShape shape) {
  for (WeightDim& named : shape) named.logical_name.clear();
  return shape;
}

Tensor squares_over(const Tensor& x, const Axes& axes) {
  const Tensor wide = widened(x);
  return sum(wide * wide, axes);
}

// Of each layer of a stack. One without an adapter has the rank 0.
std::vector<AdapterSize> sizes_in_stack(const Adapters& adapters, const Parameter& weight) {
  std::vector<AdapterSize> sizes(weight.layers.elements());
  for (int64_t layer = 0; layer < std::ssize(sizes); ++layer)
    sizes[layer] = found_or(adapters.sizes, weight.layer_name(layer));
  return sizes;
}

// Where layers differ, a scale of 0 hides what pads each one's factors.
Operand scale_in_stack(const Scope& scope, const std::vector<AdapterSize>& sizes, int64_t rank) {
  const AdapterSize& widest = *std::ranges::max_element(sizes, {}, &AdapterSize::rank);
  if (widest.rank == rank && std::ranges::all_of(sizes, [&](const AdapterSize& size) {
        return size.rank == 0 || size == widest;
      }))
    return widest.scale();
  std::vector<double> scales;
  for (const AdapterSize& size : sizes) {
    for (int64_t i = 0; i < rank; ++i) scales.push_back(i < size.rank ? size.scale() : 0);
  }
  return scope.by_layer({kRank(rank)}, std::move(scales));
}

}  // namespace

bool Adapters::trains(const Parameter& parameter, int64_t layer) const {
  const std::string name = parameter.layer_name(layer);
  return parameter.is_adapter() ? sizes.contains(adapted_name(name)) : whole.contains(name);
}

std::optional<LayerAdapter> LayerAdapter::of(const Scope& scope, const std::string& name,
                                             const Tensor& weight, const WeightShape& from,
                                             const WeightShape& to) {
  const Adapters* adapters = scope.adapters();
  if (adapters == nullptr) return std::nullopt;
  const Parameter place = scope.place_of(name);
  const std::vector<AdapterSize> sizes = sizes_in_stack(*adapters, place);
  const int64_t idle = std::ranges::count(sizes, AdapterSize());
  if (idle == std::ssize(sizes)) return std::nullopt;

  LayerAdapter adapter(scope, weight);
  int64_t fan_in = 1;
  for (const WeightDim& named : from) {
    adapter.inputs_.push_back(named.dim.axis);
    fan_in *= named.dim.size;
  }
  const WeightDim rank = {kRank(adapters->largest_ranks.at(place.name)), ""};
  WeightShape down = unsharded(from);
  down.push_back(rank);
  WeightShape up = unsharded(to);
  up.insert(up.begin(), rank);
  // One factor starts as zeros: as in PEFT, the second, or of an embedding the first.
  const bool is_lookup = adapter.is_embedding();
  const WeightUse::Kind kind = WeightUse::Kind::kAdapter;
  adapter.down_ =
      scope.parameter(name + std::string(kAdapterDown), down,
                      is_lookup ? Initializer::zeros() : Initializer::he_uniform(fan_in),
                      {.kind = kind, .multiplied = is_lookup ? 0.0 : 1.0});
  adapter.up_ = scope.parameter(name + std::string(kAdapterUp), up,
                                is_lookup ? Initializer::normal(1) : Initializer::zeros(),
                                {.kind = kind, .multiplied = 1});
  adapter.scale_ = scale_in_stack(scope, sizes, rank.dim.size);
  if (!adapters->has_magnitudes) return adapter;

  adapter.gain_ = scope.computing_in(DType::kFloat32)
                      .parameter(name + std::string(kAdapterMagnitude), unsharded(to),
                                 Initializer::zeros(), {kind}) /
                  adapter.column_norms();
  if (idle > 0) {
    std::vector<double> is_adapted;
    for (const AdapterSize& size : sizes) is_adapted.push_back(size.rank > 0 ? 1 : 0);
    adapter.gain_ = select(less(0, scope.by_layer({}, std::move(is_adapted))), adapter.gain_, 1);
  }
  return adapter;
}

bool LayerAdapter::is_embedding() const { return inputs_[0] == kVocab; }

// Of weight + down * up, without that sum being made. As in DoRA's paper, no gradient passes.
Tensor LayerAdapter::column_norms() const {
  constexpr Axis kOtherRank{"other_lora_rank"};
  constexpr double kLeastSquare = 1e-30;
  const Tensor weight = widened(stop_gradient(weight_));
  const Tensor down = scaled(widened(stop_gradient(down_)), scale_);
  const Tensor up = widened(stop_gradient(up_));
  const Tensor gram = dot(down, rename(down, kRank, kOtherRank), inputs_);
  const Tensor beside =
      dot(down, weight, inputs_) * 2 + exact_dot(gram, rename(up, kRank, kOtherRank), {kOtherRank});
  const Tensor squares = squares_over(weight, inputs_) + sum(beside * up, {kRank});
  return checkpoint_name(sqrt(maximum(squares, kLeastSquare)), kAlwaysKept);
}

Tensor LayerAdapter::applied(const Tensor& x, const Tensor& y, Where where) const {
  const Tensor kept = scope_.adapter_dropout(x);
  const Tensor narrow =
      checkpoint_name(scaled(dot(kept, down_, inputs_, where), scale_), kAlwaysKept);
  const Tensor added = dot(narrow, up_, kRank, where);
  if (!gain_) return y + added;
  if (!scope_.drops_adapter_inputs()) return scaled(y + added, gain_);
  // All that DoRA changes sees only the inputs that were kept.
  return y + scaled(dot(kept, weight_, inputs_, where), gain_ - 1) + scaled(added, gain_);
}

Tensor LayerAdapter::looked_up(const Tensor& tokens, const Tensor& y) const {
  const Tensor added = dot(scaled(take(down_, kVocab, tokens), scale_), up_, kRank);
  const Tensor both = y + convert(added, y.dtype());
  return gain_ ? scaled(both, gain_) : both;
}

Tensor LayerAdapter::merged() const {
  const Tensor both = weight_ + dot(scaled(down_, scale_), up_, kRank);
  return gain_ ? scaled(both, gain_) : both;
}

Tensor LayerAdapter::head_inputs(const Tensor& hidden) const {
  const Tensor x = gain_ && is_embedding() ? scaled(hidden, gain_) : hidden;
  const Tensor kept = scope_.adapter_dropout(x);
  const Tensor narrow =
      rename(scaled(dot(kept, is_embedding() ? up_ : down_, kEmbed), scale_), kRank, kEmbed);
  if (gain_ && !is_embedding() && scope_.drops_adapter_inputs())
    return concatenate({x - kept, kept, narrow}, kEmbed);
  return concatenate({x, narrow}, kEmbed);
}

Tensor LayerAdapter::head_weights() const {
  Tensor both = concatenate({weight_, rename(is_embedding() ? down_ : up_, kRank, kEmbed)}, kEmbed);
  if (!gain_ || is_embedding()) return both;
  const Tensor adapted = scaled(both, gain_);
  return scope_.drops_adapter_inputs() ? concatenate({weight_, adapted}, kEmbed) : adapted;
}

Tensor initial_magnitude(const Parameter& magnitude, const Parameter& weight, bool by_layer) {
  const Axes inputs = weight.value.shape().without(magnitude.value.shape().axes()).axes();
  if (!by_layer || weight.layers.rank() == 0 || weight.layers.has(kStages))
    return sqrt(squares_over(weight.value, inputs));
  Loop loop(kLayers(weight.layers.elements()));
  const Tensor norms = sqrt(
      squares_over(loop.slice(merge_axes(weight.value, weight.layers.axes(), kLayers)), inputs));
  loop.collect(norms);
  loop.finish();
  return split_axis(loop.stacked(norms), kLayers, weight.layers);
}

}  // namespace weft
