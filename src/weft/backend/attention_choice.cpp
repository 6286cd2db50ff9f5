// Which attention kernel a job's keys and devices allow.
#include <nlohmann/json.hpp>

#include "weft/backend/configured.h"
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
  const double capability = devices.compute_capability;
  const int64_t head_dim = config.integer("head_dim");
  if (config.text("dtype") != "bfloat16") return "it needs dtype=bfloat16";
  if (reads_images(config)) return "it is causal, and attention within an image is not";
  if (config.text("attention_type") == "full")
    return "it is causal, and attention_type=full is not";
  if (capability < (is_packed(config) || config.flag("use_dpo") ? 9 : 8))
    return "it needs an H100 or later for packed rows, and else an A100";
  if (head_dim % 8 != 0 || head_dim > (capability < 9 ? 128 : 256))
    return "it does not take this head_dim";
  // That size also counts an `expert` axis that splits the rows.
  if (config.integer("context_parallel_size") > 1 ||
      config.value("ici_mesh").contains("context_autoregressive") ||
      config.value("dcn_mesh").contains("context_autoregressive"))
    return "context parallelism splits the rows";
  if (devices.has_cudnn) return "";
  return "without a card, compiling it takes cuDNN and the driver's libcuda.so.1 (as in "
         "cuda-compat)";
}

}  // namespace

bool needs_document_bound(const Config& config, const xla::DeviceTraits& devices) {
  return devices.platform == "cuda" && config.text("attention") != "dot_product" &&
         is_packed(config) && cudnn_obstacle(config, devices).empty();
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
  if (devices.platform != "cuda" || job != Job::kTrain) return {};
  const int64_t documents = is_packed(config) ? std::min(config.integer("max_segments_per_seq"),
                                                         config.integer("max_target_length"))
                                              : sequences_in_row(config);
  std::string obstacle = cudnn_obstacle(config, devices);
  if (obstacle.empty() && documents <= 0) obstacle = "max_segments_per_seq sets no bound";
  if (!obstacle.empty()) return {.obstacle = obstacle};
  return {.kernel = Kernel::kCudnn, .max_documents = documents};
}

}  // namespace weft
