#pragma once

#include <functional>
#include <optional>

#include "weft/base/dtype.h"
#include "weft/base/number_format.h"
#include "weft/checkpoint/formats/gguf_types.h"
#include "weft/config/load.h"

namespace weft {

enum class ModelFormat {
  kWeft,
  kHuggingFace,
  kGguf,
  kOrbax,
  kPeft,  // The adapter alone. The others have it added into the weights.
};

struct ConversionOptions {
  std::string destination;
  ModelFormat format = ModelFormat::kWeft;
  std::optional<DType> dtype;  // Otherwise stored_dtype decides; for Orbax it is float32.
  int64_t block_bytes = 96 << 20;
  int64_t shard_bytes = 5'000'000'000;
  NumberFormat weights = NumberFormat::kFloat32;  // Of Weft's own: this, int8 or int4.
  // The moments of a matrix's inputs, by its name; or none. They are asked for in the source's
  // order.
  std::function<std::vector<float>(const std::string&)> moments;
  std::optional<GgufType> gguf_type;  // Otherwise float16, or bfloat16 if a weight needs it.
};

// Writes the weights, model keys and tokenizer of load_parameters_path to a new folder or file, a
// block of a tensor at a time. Returns the number of parameters.
int64_t convert_checkpoint(const Config& config, const ConversionOptions& options);

// The same for the checkpoint at `source`, whose keys `sources` add to. Quantized weights are
// calibrated on so many tokens; by default, only those of four bits are.
int64_t run_conversion(ConfigSources sources, const std::string& source, ConversionOptions options,
                       std::optional<int64_t> calibration_tokens);

}  // namespace weft
