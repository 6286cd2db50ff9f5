#pragma once

#include <vector>

#include "weft/graph/program.h"

namespace weft::xla {

struct AttentionMethod {
  enum class Kernel { kNone, kCudnn, kMosaic };
  Kernel kernel = Kernel::kNone;  // Shapes that it cannot take get blocked attention.
  int64_t max_documents = 0;      // In a row, for cuDNN.
  int64_t query_block = 512;      // For Mosaic.
  int64_t key_block = 512;
  bool is_exact = false;  // Mosaic multiplies float32 in full, not in bfloat16.
};

// The types of an attention's query and key.
struct AttentionTypes {
  TensorType query;
  TensorType key;
  bool operator==(const AttentionTypes&) const = default;
};

struct Lowered {
  Program program;
  std::vector<AttentionTypes> kernel_uses;
};

// Replaces each composite with the primitives or the kernel that suit XLA.
Lowered lower(const Program& program, const AttentionMethod& method);

// The pieces of that. Each attention takes the operands of Attention or AttentionGrad, and gives
// the results of the same.
Tensors blocked_attention(const Tensors& operands);
Tensors cudnn_attention(const Tensors& operands, int64_t max_documents);
Tensors mosaic_attention(const Tensors& operands, const AttentionMethod& method);
bool suits_mosaic(const AttentionTypes& types, const AttentionMethod& method);

inline bool is_attention_gradient(const Tensors& operands) { return operands.size() > 7; }

}  // namespace weft::xla
