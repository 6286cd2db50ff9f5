#include "weft/models/quantization.h"

#include "weft/io/json.h"

namespace weft {

std::vector<double> constant_bounds(const Config& config) {
  const Json& bounds = config.value("constant_bound_config");
  return bounds.is_array() ? bounds.get<std::vector<double>>() : std::vector<double>();
}

std::optional<ProductRounding> product_rounding(const Config& config) {
  using F = NumberFormat;
  const std::string& name = config.text("quantization");
  const bool is_delayed = constant_bounds(config).empty();
  if (name.empty()) return std::nullopt;
  if (name == "int8") return ProductRounding{F::kInt8, F::kInt8};
  if (name == "int4") return ProductRounding{F::kInt4, F::kInt4};
  if (name == "fp8_full") return ProductRounding{F::kE4M3, F::kE5M2};
  if (name == "fp8_e5m2") return ProductRounding{F::kE5M2, F::kE5M2};
  if (name == "fp8_e4m3" || (name == "fp8" && config.flag("use_qwix_quantization")))
    return ProductRounding{F::kE4M3, F::kE4M3};
  if (name == "fp8" || name == "fp8_gpu") return ProductRounding{F::kE4M3, F::kE5M2, is_delayed};
  if (name == "nanoo_fp8" || name == "fp8_nanoo")
    return ProductRounding{F::kAmdE4M3, F::kAmdE5M2, is_delayed};
  return std::nullopt;  // No job accepts the others.
}

}  // namespace weft
