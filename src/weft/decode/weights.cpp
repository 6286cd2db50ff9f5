#include "weft/decode/weights.h"

#include "weft/base/error.h"
#include "weft/quant/quantize.h"

namespace weft {
namespace {

NumberFormat configured_format(const Config& config) {
  const std::string name = config.is_null("quantization") ? "" : config.text("quantization");
  if (name == "int8") return NumberFormat::kInt8;
  if (name == "int4") return NumberFormat::kInt4;
  if (!name.empty()) {
    fail("{}: that is for training; decode with int8, int4 or no quantization",
         config.cite("quantization"));
  }
  return config.text("weight_dtype") == "bfloat16" ? NumberFormat::kBFloat16
                                                   : NumberFormat::kFloat32;
}

}  // namespace

DecodingWeights::DecodingWeights(const Config& config, const Sharding& sharding,
                                 const Parameters& parameters, const Checkpoint& checkpoint)
    : placement_(sharding, parameters) {
  const bool is_quantized = checkpoint.is_quantized();
  if (config.flag("checkpoint_is_quantized") && !is_quantized) {
    fail("{}, but {} was not quantized by Weft; load the original weights with quantization=int8",
         config.cite("checkpoint_is_quantized"), checkpoint.path());
  }
  const NumberFormat wanted = configured_format(config);
  matrices_ = {sharding, layouts(), parameters, [&](const Parameter& parameter) {
                 const std::optional<StoredQuantization> stored =
                     checkpoint.quantization_of(parameter.layer_name(0));
                 const NumberFormat format =
                     stored ? stored->format
                            : format_for(parameter, is_quantized ? NumberFormat::kFloat32 : wanted);
                 if (bits_of(format) < bits_of(narrowest_)) narrowest_ = format;
                 return std::optional(format);
               }};
}

void DecodingWeights::load(const Checkpoint& checkpoint, const std::vector<int64_t>& devices,
                           const Buffers& buffers) const {
  matrices_.load(checkpoint, placement_.parameter_slots(devices), buffers);
}

}  // namespace weft
