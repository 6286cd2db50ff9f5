// Which attention kernel a job's keys and devices allow.
#include <nlohmann/json.hpp>

#include "weft/backend/configured.h"
#include "weft/backend/xla/cudnn/attention.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"

namespace weft {
namespace {

using Kernel = xla::AttentionMethod::Kernel;

bool is_packed(const Config& config) {
  return config.flag("packing") && !config.flag("use_dpo") &&
         config.text("dataset_type") != "synthetic" && config.integer("max_segments_per_seq") != 1;
}

// Why cuDNN cannot do this run's attention; empty if it can.
std::string cudnn_obstacle(const Config& config, const xla::DeviceTraits& devices) {
  if (devices.platform != "cuda") return "it needs an NVIDIA GPU";
  if (config.text("dtype") != "bfloat16") return "it needs dtype=bfloat16";
  if (reads_images(config)) return "it is causal, and attention within an image is not";
  if (config.text("attention_type") == "full")
    return "it is causal, and attention_type=full is not";
  if (devices.compute_capability < 8) return "it needs an A100 or later";
  if (devices.has_cudnn) return "";
  return "without a card, compiling it takes cuDNN and the driver's libcuda.so.1 (as in "
         "cuda-compat)";
}

}  // namespace

bool needs_document_bound(const Config& config, const xla::DeviceTraits& devices) {
  const int64_t head_dim = config.integer("head_dim");
  return config.text("attention") != "dot_product" && is_packed(config) &&
         cudnn_obstacle(config, devices).empty() &&
         xla::cudnn_takes_documents(head_dim, head_dim, devices.compute_capability);
}

xla::AttentionMethod choose_attention(const Config& config, const xla::DeviceTraits& devices,
                                      Job job) {
  if (config.text("attention") == "dot_product" || job == Job::kDecode || job == Job::kEvaluate)
    return {};
  if (devices.platform == "tpu") {
    // Large blocks take fewer steps, but on a short row much of them lies above the diagonal.
    const int64_t usual = config.integer("max_target_length") >= 8192 ? 1024 : 512;
    const auto block = [&](const char* key) {
      return config.is_set(key) ? config.integer(key) : usual;
    };
    return {.kernel = Kernel::kMosaic,
            .query_block = block("sa_block_q"),
            .key_block = block("sa_block_kv"),
            .is_exact = multiplies_exactly(config)};
  }
  if (devices.platform == "cpu" || job != Job::kTrain) return {};
  if (std::string obstacle = cudnn_obstacle(config, devices); !obstacle.empty())
    return {.obstacle = std::move(obstacle)};
  const int64_t documents = is_packed(config) ? std::min(config.integer("max_segments_per_seq"),
                                                         config.integer("max_target_length"))
                                              : sequences_in_row(config);
  return {.kernel = Kernel::kCudnn,
          .max_documents = std::max<int64_t>(documents, 0),
          .compute_capability = devices.compute_capability,
          .has_padding = config.text("dataset_type") != "synthetic"};
}

}  // namespace weft
