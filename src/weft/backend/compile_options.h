#pragma once

#include <cstdint>
#include <optional>

namespace weft {

// What a back end must know of a job to pick a fused attention kernel for it.
struct FusedAttention {
  // For TPUs.
  int64_t query_block = 512;
  int64_t key_block = 512;
  bool is_exact = false;  // Multiplies float32 in full, not in bfloat16.

  // For cuDNN.
  bool is_bfloat16 = true;
  bool has_images = false;
  bool is_causal = true;
  int64_t max_documents = 0;  // In a row. 0 if there is no bound.
  bool has_padding = true;    // Whether any row with a loss may end in padding.
};

// What may differ between the programs of one back end. The defaults suit decoding.
struct CompileOptions {
  // Without it, and where the devices have no kernel, attention takes its plain form.
  std::optional<FusedAttention> fused_attention;
  // The CPU back end computes in bfloat16, if every process has the instructions for that.
  bool allows_bfloat16_matmuls = false;
};

}  // namespace weft
