// Which attention kernel a job and its devices allow.
#include "weft/backend/xla/cudnn/attention.h"
#include "weft/backend/xla/traits.h"

namespace weft::xla {
namespace {

// Why cuDNN can do none of this job's attention; empty if it may.
std::string obstacle_to_cudnn(const FusedAttention& wanted, const DeviceTraits& devices) {
  if (devices.platform != "cuda") return "it needs an NVIDIA GPU";
  if (!wanted.is_bfloat16) return "it needs dtype=bfloat16";
  if (wanted.has_images) return "it is causal, and attention within an image is not";
  if (!wanted.is_causal) return "it is causal, and attention_type=full is not";
  if (devices.compute_capability < 8) return "it needs an A100 or later";
  if (devices.has_cudnn) return "";
  return "without a card, compiling it takes cuDNN and the driver's libcuda.so.1 (as in "
         "cuda-compat)";
}

}  // namespace

AttentionMethod choose_attention(const CompileOptions& options, const DeviceTraits& devices) {
  if (!options.fused_attention || devices.platform == "cpu") return {};
  const FusedAttention& wanted = *options.fused_attention;
  if (devices.platform == "tpu") {
    return {.kernel = AttentionKernel::kMosaic,
            .query_block = wanted.query_block,
            .key_block = wanted.key_block,
            .is_exact = wanted.is_exact};
  }
  if (std::string obstacle = obstacle_to_cudnn(wanted, devices); !obstacle.empty())
    return {.obstacle = std::move(obstacle)};
  return {.kernel = AttentionKernel::kCudnn,
          .max_documents = wanted.max_documents,
          .compute_capability = devices.compute_capability,
          .has_padding = wanted.has_padding};
}

bool needs_document_bound(const CompileOptions& options, int64_t head_dim,
                          const DeviceTraits& devices) {
  const AttentionMethod method = choose_attention(options, devices);
  return method.kernel == AttentionKernel::kCudnn && method.max_documents == 0 &&
         cudnn_takes_documents(head_dim, head_dim, devices.compute_capability);
}

}  // namespace weft::xla
