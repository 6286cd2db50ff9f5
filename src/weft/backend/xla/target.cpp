// What a job and its devices allow: the attention kernel, and the form of its programs.
#include "weft/backend/lowering.h"
#include "weft/backend/xla/cudnn/attention.h"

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

Target target_of(const std::string& platform, const AttentionMethod& attention) {
  const bool is_cudnn = attention.kernel == AttentionKernel::kCudnn;
  return {.has_bfloat16 = true,
          .has_host_memory = true,
          .prefetches_gathers = false,
          .buckets_collectives = false,
          .needs_layer_overlap = platform == "cuda" || platform == "rocm",
          .can_unroll_layers = true,
          .gains_from_unrolling = platform == "cuda" || platform == "rocm",
          .merges_projections = platform == "tpu" || platform == "cpu",
          .splits_norms = true,
          .is_asynchronous = true,
          .max_documents = is_cudnn ? attention.max_documents : 0,
          .has_ragged_all_to_all = platform == "tpu" || platform == "cuda",
          .least_ragged_columns = platform == "tpu" ? 128 : 1,
          .needs_collectives_in_lockstep = platform == "tpu",
          // Elsewhere XLA multiplies every row by every expert.
          .has_grouped_matmul = platform == "tpu",
          .has_decoding_kernels = false,
          .needs_whole_row_tiles = platform == "cpu",
          // On a CPU it would add one term at a time, and so lose the small ones.
          .has_online_softmax = platform == "cuda" || platform == "rocm"};
}

}  // namespace weft::xla
