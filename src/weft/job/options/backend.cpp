#include "weft/job/options/backend.h"

#include <algorithm>

#include "weft/backend/configured.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"

namespace weft {
namespace {

// 0 if there is no bound.
int64_t most_documents_in_row(const Config& config) {
  const int64_t bound = config.integer("max_segments_per_seq");
  const bool is_packed = config.flag("packing") && !config.flag("use_dpo") &&
                         config.text("dataset_type") != "synthetic" && bound != 1;
  return is_packed ? std::max<int64_t>(0, std::min(bound, config.integer("max_target_length")))
                   : sequences_in_row(config);
}

FusedAttention fused_attention_of(const Config& config) {
  // Large blocks take fewer steps, but on a short row much of them lies above the diagonal.
  const int64_t usual = config.integer("max_target_length") >= 8192 ? 1024 : 512;
  const auto block = [&](const char* key) {
    return config.is_set(key) ? config.integer(key) : usual;
  };
  return {.query_block = block("sa_block_q"),
          .key_block = block("sa_block_kv"),
          .is_exact = multiplies_exactly(config),
          .is_bfloat16 = config.text("dtype") == "bfloat16",
          .has_images = reads_images(config),
          .is_causal = config.text("attention_type") != "full",
          .max_documents = most_documents_in_row(config),
          .has_padding = config.text("dataset_type") != "synthetic"};
}

}  // namespace

CompileOptions training_compile_options(const Config& config) {
  CompileOptions options = {.allows_bfloat16_matmuls =
                                config.text("dtype") != "float32" && !multiplies_exactly(config)};
  if (config.text("attention") != "dot_product")
    options.fused_attention = fused_attention_of(config);
  return options;
}

}  // namespace weft
