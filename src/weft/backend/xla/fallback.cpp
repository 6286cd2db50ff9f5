#include "weft/backend/xla/lower.h"

#include <fmt/format.h>

#include "weft/backend/xla/cudnn/attention.h"

namespace weft::xla {

std::string fallback_notice(const AttentionTypes& types, const AttentionMethod& method) {
  std::string reason = method.obstacle;
  if (method.kernel == AttentionKernel::kCudnn) reason = cudnn_obstacle(types, method);
  if (method.kernel == AttentionKernel::kMosaic && !suits_mosaic(types, method))
    reason = fmt::format(
        "it takes at least 128 queries of at most 1024 features, in a bounded number of blocks, "
        "and a device has {} x {} queries of {}",
        types.query.shape[0].size, types.query.shape[1].size, types.query.shape[3].size);
  if (reason.empty()) return "";
  // A kernel's time is that of its seven matmuls. The plain form also passes each score through the
  // memory several times.
  constexpr double kBytesForScore = 64;  // About what `weft simulate` finds.
  constexpr double kFlopsForByte = 256;  // Roughly, on any recent accelerator.
  const auto flops = static_cast<double>(8 * types.key.shape[3].size + 6 * types.value_features);
  return fmt::format(
      "attention takes its plain form, not {}: {}. Expect it to take roughly {:.0f} times as long",
      method.kernel == AttentionKernel::kMosaic ? "the TPU's kernel" : "cuDNN's", reason,
      1 + kBytesForScore * kFlopsForByte / flops);
}

}  // namespace weft::xla
