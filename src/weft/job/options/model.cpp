#include "weft/job/options/model.h"

#include "weft/config/key_table.h"
#include "weft/config/support.h"
#include "weft/io/json.h"
#include "weft/job/options/row_work.h"
#include "weft/models/accounting.h"
#include "weft/models/hf/huggingface.h"
#include "weft/models/keys.h"

namespace weft {
namespace {

// The six of constant_bound_config, or none.
std::vector<double> constant_bounds(const Config& config) {
  const Json& bounds = config.value("constant_bound_config");
  return bounds.is_array() ? bounds.get<std::vector<double>>() : std::vector<double>();
}

}  // namespace

std::optional<MatmulRounding> matmul_rounding(const Config& config) {
  using F = NumberFormat;
  const std::string& name = config.text("quantization");
  const bool is_delayed = constant_bounds(config).empty();
  if (name.empty()) return std::nullopt;
  if (name == "int8") return MatmulRounding{F::kInt8, F::kInt8};
  if (name == "int4") return MatmulRounding{F::kInt4, F::kInt4};
  if (name == "fp8_full") return MatmulRounding{F::kE4M3, F::kE5M2};
  if (name == "fp8_e5m2") return MatmulRounding{F::kE5M2, F::kE5M2};
  if (name == "fp8_e4m3" || (name == "fp8" && config.flag("use_qwix_quantization")))
    return MatmulRounding{F::kE4M3, F::kE4M3};
  if (name == "fp8" || name == "fp8_gpu") return MatmulRounding{F::kE4M3, F::kE5M2, is_delayed};
  if (name == "nanoo_fp8" || name == "fp8_nanoo")
    return MatmulRounding{F::kAmdE4M3, F::kAmdE5M2, is_delayed};
  return std::nullopt;  // No job accepts the others.
}

DType dtype_of(const Config& config, const std::string& key, const Target& target) {
  const std::string& name = config.text(config.text(key).empty() ? "weight_dtype" : key);
  return target.has_bfloat16 && name == "bfloat16" ? DType::kBFloat16 : DType::kFloat32;
}

ModelOptions model_options(const Config& config, const Target& target) {
  ModelKeys keys(config);
  ModelOptions model = read_model(keys);
  model.precision = {dtype_of(config, "weight_dtype", target), dtype_of(config, "dtype", target),
                     matmul_rounding(config), constant_bounds(config)};
  if (!config.flag("logits_dot_in_fp32")) model.logits_operands = model.precision.activations;
  return model;
}

Json huggingface_config(const Config& config, const std::string& model_type) {
  ModelKeys keys(config);
  return huggingface_config(keys, model_type);
}

void check_length(const Config& config) {
  const int64_t positions = config.integer("trainable_position_size");
  if (positions > 0 && config.integer("max_target_length") > positions)
    fail("{}: the model has learned only {} positions, by {}; lower max_target_length",
         config.cite("max_target_length"), positions, config.cite("trainable_position_size"));
}

void check_keys_are_used(Config& config) {
  ModelKeys keys(config);
  const ModelOptions model = read_model(keys);
  Problems problems;
  for (const Key* key : keys.changed(false)) {
    const Layer layer = config.origin(key->name).layer;
    if (layer == Layer::kPreset || layer == Layer::kCheckpoint) continue;
    if (key->role == KeyRole::kModel) {
      problems.add("{}", config.cite(key->name));
    } else {
      const bool is_dropless = key->name == "capacity_factor" && model.has_experts();
      config.warn(config.cite(key->name) + " has no effect " +
                  (is_dropless ? "without sparse_matmul=false" : "on this model"));
    }
  }
  problems.raise_if_any(fmt::format(
      "decoder_block={} makes no use of these, with its other keys as they are; remove them, "
      "or see docs/models.md for a family that does",
      model.block));
}

void derive_accounting(Config& config) {
  if (!is_model_supported(config)) return;
  // An adapter that is restored may yet give the rank.
  const bool is_open = config.flag("lora.enable_lora") &&
                       config.real("lora.lora_rank") * config.real("lora.lora_alpha") == 0;
  const ModelOptions options = is_open ? model_options(config) : tuned_model_options(config);
  const double rows =
      config.real("per_device_batch_size") * config.real("gradient_accumulation_steps");
  config.derive("num_parameters", count_parameters(options));
  config.derive(
      "per_device_tflops",
      training_teraflops(options, rows, config.integer("max_target_length"), row_work(config))
          .total());
}

}  // namespace weft
