#include "weft/checkpoint/formats/huggingface_layout.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/models/decoder.h"

namespace weft {
namespace {

using Arrangement = TensorPair::Arrangement;
using Offsets = std::vector<int64_t>;

// Widens all but the first of some axes to the whole, and gives the range that they then cover.
std::pair<int64_t, int64_t> flatten(Box& box, const std::vector<int64_t>& shape, size_t first,
                                    size_t end) {
  int64_t inner = 1;
  for (size_t axis = first + 1; axis < end; ++axis) {
    box.origin[axis] = 0;
    inner *= box.shape[axis] = shape[axis];
  }
  return {box.origin[first] * inner, box.shape[first] * inner};
}

std::string numbered(std::string name, char mark, int64_t number) {
  const size_t at = name.find(mark);
  return at == std::string::npos ? name : name.replace(at, 1, std::to_string(number));
}

std::vector<std::pair<size_t, size_t>> spans_of(const TensorPair& pair, size_t rank) {
  const size_t first = pair.arrangement == Arrangement::kEachExpert ? 1 : 0;
  const size_t outputs = first + pair.input_axes;
  if (pair.arrangement == Arrangement::kConvolution) return {{3, 4}, {2, 3}, {0, 1}, {1, 2}};
  const bool is_in_order = pair.arrangement == Arrangement::kInputsFirst;
  if (pair.input_axes > 0) {
    if (is_in_order) return {{first, outputs}, {outputs, rank}};
    return {{outputs, rank}, {first, outputs}};
  }
  if (is_in_order) return {{0, rank}};
  std::vector<std::pair<size_t, size_t>> spans;
  for (size_t axis = 0; axis < rank; ++axis) spans.emplace_back(axis, axis + 1);
  if (pair.arrangement == Arrangement::kReversed) std::ranges::reverse(spans);
  return spans;
}

}  // namespace

TensorLayouts::TensorLayouts(TensorPair pair, std::vector<int64_t> shape, bool pairs_neighbours)
    : pair_(std::move(pair)),
      ours_{pair_.name, std::move(shape)},
      spans_(spans_of(pair_, ours_.shape.size())),
      reorders_features_(pair_.is_rotated && pairs_neighbours) {}

bool TensorLayouts::is_shared() const {
  return pair_.arrangement == Arrangement::kHalf || pair_.arrangement == Arrangement::kAlternate;
}

NamedShape TensorLayouts::theirs(int64_t expert) const {
  return {numbered(pair_.their_name, '#', expert), cover(ours_.whole()).second.shape};
}

std::optional<TensorLayouts> TensorLayouts::of_factor(bool is_up, int64_t rank) const {
  constexpr std::string_view kWeight = "weight";
  if (!ours_.name.ends_with(".kernel") || pair_.input_axes == 0 || !portions().empty() ||
      is_by_expert() || !pair_.their_name.ends_with(kWeight))
    return std::nullopt;
  const auto outputs = ours_.shape.begin() + pair_.input_axes;
  std::vector<int64_t> shape(is_up ? outputs : ours_.shape.begin(),
                             is_up ? ours_.shape.end() : outputs);
  shape.insert(is_up ? shape.begin() : shape.end(), rank);
  TensorPair factor = {ours_.name + std::string(is_up ? kAdapterUp : kAdapterDown),
                       pair_.their_name, is_up ? 1 : pair_.input_axes, is_up ? pair_.scale : 1,
                       is_up};
  factor.their_name.insert(factor.their_name.size() - kWeight.size(),
                           is_up ? "lora_B." : "lora_A.");
  return TensorLayouts(factor, shape, reorders_features_);
}

std::pair<Box, Box> TensorLayouts::cover(Box box) const {
  if (is_by_expert()) box.shape[0] = 1;
  if (reorders_features_ || is_shared()) {
    box.origin.back() = 0;
    box.shape.back() = ours_.shape.back();
  }
  Box their_box;
  for (const auto& [first, end] : spans_) {
    const auto [origin, size] = flatten(box, ours_.shape, first, end);
    their_box.origin.push_back(origin);
    their_box.shape.push_back(size);
  }
  if (is_shared()) their_box.shape.back() *= 2;
  return {box, their_box};
}

// Our elements are rows of our last span, and each row and each column has its offset in theirs.
template <typename Copy>
void TensorLayouts::for_each_element(const Box& their_box, const Copy& copy) const {
  std::map<size_t, Offsets> by_span;
  int64_t stride = 1;
  for (size_t axis = spans_.size(); axis-- > 0; stride *= their_box.shape[axis]) {
    const bool is_last = spans_[axis].second == ours_.shape.size();
    const int64_t features = ours_.shape.back();
    Offsets& offsets = by_span[spans_[axis].first];
    for (int64_t i = 0; i < (is_last && is_shared() ? features : their_box.shape[axis]); ++i) {
      const int64_t feature = i % features;
      const int64_t place =
          !is_last             ? i
          : reorders_features_ ? i - feature + feature / 2 + feature % 2 * (features / 2)
          : pair_.arrangement == Arrangement::kAlternate ? 2 * i + pair_.part
                                                         : i + pair_.part * features;
      offsets.push_back(place * stride);
    }
  }
  const Offsets columns = std::move(by_span.extract(std::prev(by_span.end())).mapped());
  Offsets rows = {0};
  for (const auto& item : by_span) {
    Offsets longer;
    for (const int64_t outer : rows) {
      for (const int64_t inner : item.second) longer.push_back(outer + inner);
    }
    rows = std::move(longer);
  }

  constexpr int64_t kTile = 16;
  const int64_t width = std::ssize(columns);
  for (int64_t first = 0; first < std::ssize(rows); first += kTile) {
    for (int64_t tile = 0; tile < width; tile += kTile) {
      for (int64_t row = first; row < std::min(std::ssize(rows), first + kTile); ++row) {
        for (int64_t column = tile; column < std::min(width, tile + kTile); ++column)
          copy(row * width + column, rows[row] + columns[column]);
      }
    }
  }
}

void TensorLayouts::read(const Box& box, FunctionRef<std::vector<float>(const Box&)> read_theirs,
                         std::span<float> ours) const {
  const auto [covering, their_box] = cover(box);
  const std::vector<float> theirs = read_theirs(their_box);
  std::vector<float> covered(covering == box ? 0 : covering.elements());
  const std::span<float> to = covering == box ? ours : covered;
  // Adding a negative zero changes no bit of anything.
  const double offset = pair_.offset == 0 ? -0.0 : pair_.offset;
  for_each_element(their_box, [&](int64_t our_place, int64_t their_place) {
    to[our_place] = static_cast<float>(theirs[their_place] * pair_.scale + offset);
  });
  if (covering != box) copy_overlap(covering, covered, box, ours);
}

void TensorLayouts::to_theirs(const Box& their_box, std::span<const float> ours,
                              std::span<float> theirs) const {
  for_each_element(their_box, [&, scale = 1 / pair_.scale](int64_t our_place, int64_t their_place) {
    theirs[their_place] = static_cast<float>((ours[our_place] - pair_.offset) * scale);
  });
}

std::map<std::string, TensorLayouts> huggingface_layouts(const ModelOptions& options,
                                                         double query_scale) {
  std::vector<TensorPair> pairs = huggingface_tensors(options);
  for (TensorPair& pair : pairs) pair.scale *= pair.is_query ? query_scale : 1;
  return layouts_of_pairs(options, pairs);
}

std::map<std::string, TensorLayouts> layouts_of_pairs(const ModelOptions& options,
                                                      const std::vector<TensorPair>& pairs) {
  std::map<std::string, TensorLayouts> layouts;
  ModelOptions without_prediction = options;
  without_prediction.prediction_layers = 0;
  for (const Parameter& parameter : parameters_of(without_prediction)) {
    const auto found = std::ranges::find(pairs, parameter.name, &TensorPair::name);
    if (found == pairs.end()) fail("Transformers has no place for {}", parameter.name);
    for (int64_t index = 0; index < parameter.layers.elements(); ++index) {
      TensorPair pair = *found;
      pair.name = parameter.layer_name(index);
      const int64_t their_layer =
          parameter.layer_number(index) * pair.layer_step + pair.first_layer;
      pair.their_name = numbered(pair.their_name, '*', their_layer);
      for (TensorPair::Portion& portion : pair.portions)
        portion.name = numbered(portion.name, '*', their_layer);
      layouts.try_emplace(pair.name, pair, parameter.layer_shape().sizes(),
                          options.rope.interleaved);
    }
  }
  return layouts;
}

}  // namespace weft
