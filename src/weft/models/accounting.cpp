#include "weft/models/accounting.h"

#include "weft/models/decoder.h"

namespace weft {

namespace {

// Counted as areas, so that a row's pairs are half of its length squared.
double visible_pairs(int64_t length, const AttentionPattern& pattern) {
  const auto triangle = [](int64_t side) {
    return 0.5 * static_cast<double>(side) * static_cast<double>(side);
  };
  if (pattern.window > 0)
    return triangle(length) - triangle(length - std::min(length, pattern.window));
  if (pattern.chunk == 0) return triangle(length);
  const int64_t chunks = length / pattern.chunk;
  return static_cast<double>(chunks) * triangle(pattern.chunk) + triangle(length % pattern.chunk);
}

// In multiply-adds for each row, over all passes. No gradient enters an encoder that is all frozen.
Teraflops vision_work(const VisionOptions& vision, const Parameters& parameters) {
  const bool learns = std::ranges::any_of(parameters, [](const Parameter& one) {
    return is_of_vision_encoder(one.name) && !one.is_frozen();
  });
  const auto patches = static_cast<double>(vision.geometry.patches());
  double weights = 0;
  for (const Parameter& one : parameters) {
    if (!one.name.starts_with(kVisionPrefix)) continue;
    const bool is_pooled =
        !is_of_vision_encoder(one.name) || one.name.find("pixel_shuffle") != std::string::npos;
    weights += (!one.is_frozen() ? 3
                : learns         ? 2
                                 : 1) *
               one.use.multiplied * static_cast<double>(one.value.shape().elements()) *
               (is_pooled ? static_cast<double>(vision.geometry.tokens()) : patches);
  }
  const auto tiles = static_cast<double>(vision.geometry.tiles_in_row);
  return {tiles * weights, tiles * (learns ? 3 : 1) * 2 * patches * patches *
                               static_cast<double>(vision.width * vision.layers)};
}

}  // namespace

int64_t count_parameters(const ModelOptions& options) {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_of(options))
    count += parameter.is_trained() ? parameter.value.shape().elements() : 0;
  return count;
}

int64_t count_optimized_parameters(const ModelOptions& options) {
  int64_t count = 0;
  for (const Parameter& one : parameters_of(options)) {
    if (one.is_trained())
      count += one.layer_shape().elements() *
               (one.layers.elements() - std::ranges::count(one.frozen_layers, true));
  }
  return count;
}

WorkRates WorkRates::of(const ModelOptions& options, int64_t length, const RowWork& row) {
  constexpr double kPerMultiplyAdd = 2e-12;
  // The backward pass does two multiply-adds for each of the forward's, and a reference one more.
  const double passes =
      (options.tuning.keeps_reference ? 4 : 3) + static_cast<double>(row.further_passes);
  const Variables variables = variables_of(options);
  WorkRates rates = {};
  double multiplied = 0;
  for (const Parameter& one : variables.parameters) {
    if (one.name.starts_with(kVisionPrefix)) continue;
    const double work =
        (one.is_frozen() ? passes - 1 : passes) * static_cast<double>(one.value.shape().elements());
    // Of the embedding and the output weights, tied or not, only one is multiplied.
    if (one.name == (options.tied ? "token_embedder.embedding" : "decoder.logits_dense.kernel")) {
      rates.per_scored_token = kPerMultiplyAdd * work;
    } else {
      multiplied += one.use.multiplied * work;
    }
  }
  double mixing = 0;
  for (const MixingWork& work : variables.mixing) {
    mixing += passes * work.per_token;
    auto alike = std::ranges::find_if(rates.per_pair, [&](const auto& other) {
      return other.first.window == work.pattern.window && other.first.chunk == work.pattern.chunk;
    });
    if (alike == rates.per_pair.end()) alike = rates.per_pair.insert(alike, {work.pattern, 0});
    alike->second += kPerMultiplyAdd * passes * work.per_pair;
  }
  const Teraflops vision =
      options.vision ? vision_work(*options.vision, variables.parameters) : Teraflops{0, 0};
  const double scale = kPerMultiplyAdd * static_cast<double>(row.sequences);
  rates.per_row = {scale * (static_cast<double>(length) * multiplied + vision.weights),
                   scale * (static_cast<double>(length) * mixing + vision.attention)};
  return rates;
}

double WorkRates::attention_within(int64_t tokens) const {
  double work = 0;
  for (const auto& [pattern, rate] : per_pair) work += rate * visible_pairs(tokens, pattern);
  return work;
}

Teraflops training_teraflops(const ModelOptions& options, double rows, int64_t length,
                             const RowWork& row) {
  const WorkRates rates = WorkRates::of(options, length, row);
  const auto sequences = static_cast<double>(row.sequences);
  return {rows * (rates.per_row.weights +
                  sequences * static_cast<double>(length) * rates.per_scored_token),
          rows * (rates.per_row.attention + sequences * rates.attention_within(length))};
}

}  // namespace weft
