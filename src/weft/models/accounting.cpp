#include "weft/models/accounting.h"

#include "weft/config/support.h"
#include "weft/io/json.h"
#include "weft/models/decoder.h"
#include "weft/nn/axes.h"

namespace weft {

int64_t count_parameters(const ModelOptions& options) {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_of(options))
    count += parameter.value.shape().elements();
  return count;
}

Teraflops training_teraflops(const ModelOptions& options, double rows, int64_t length) {
  // A multiply-add is two operations, and the backward pass does two for each of the forward's.
  constexpr double kPerMultiplyAdd = 6e-12;
  // Of the embedding and the output weights, tied or not, only one is multiplied.
  int64_t multiplied = options.vocab * options.embed;
  for (const Parameter& parameter : parameters_of(options)) {
    const Shape& shape = parameter.value.shape();
    if (parameter.layer_shape().rank() > 1 && !shape.has(kVocab)) multiplied += shape.elements();
  }
  const double tokens = rows * static_cast<double>(length);
  const double per_key = options.has_attention()
                             ? static_cast<double>(options.layers.count * options.attention.heads *
                                                   options.attention.head_dim)
                             : 0;
  return {kPerMultiplyAdd * tokens * static_cast<double>(multiplied),
          kPerMultiplyAdd * tokens * static_cast<double>(length) * per_key};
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
