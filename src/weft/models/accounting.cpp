#include "weft/models/accounting.h"

#include "weft/config/support.h"
#include "weft/io/json.h"
#include "weft/models/decoder.h"
#include "weft/nn/axes.h"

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

}  // namespace

int64_t count_parameters(const ModelOptions& options) {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_of(options))
    count += parameter.is_trained() ? parameter.value.shape().elements() : 0;
  return count;
}

Teraflops training_teraflops(const ModelOptions& options, double rows, int64_t length) {
  // A multiply-add is two operations, and the backward pass does two for each of the forward's.
  constexpr double kPerMultiplyAdd = 6e-12;
  // Of the embedding and the output weights, tied or not, only one is multiplied.
  auto multiplied = static_cast<double>(options.vocab * options.embed);
  const Variables variables = variables_of(options);
  for (const Parameter& parameter : variables.parameters)
    multiplied +=
        parameter.use.multiplied * static_cast<double>(parameter.value.shape().elements());
  double mixing = 0;
  for (const MixingWork& work : variables.mixing)
    mixing += work.per_token * static_cast<double>(length) +
              work.per_pair * visible_pairs(length, work.pattern);
  return {kPerMultiplyAdd * rows * static_cast<double>(length) * multiplied,
          kPerMultiplyAdd * rows * mixing};
}

void derive_accounting(Config& config) {
  if (!is_model_supported(config)) return;
  const ModelOptions options = ModelOptions::from(config);
  const double rows =
      config.real("per_device_batch_size") * config.real("gradient_accumulation_steps");
  config.derive("num_parameters", count_parameters(options));
  config.derive("per_device_tflops",
                training_teraflops(options, rows, config.integer("max_target_length")).total());
}

}  // namespace weft
