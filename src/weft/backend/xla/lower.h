#pragma once

#include <vector>

#include "weft/graph/program.h"

namespace weft::xla {

enum class AttentionKernel { kNone, kCudnn, kMosaic };

struct AttentionMethod {
  // Shapes that it cannot take get blocked attention.
  AttentionKernel kernel = AttentionKernel::kNone;
  int64_t max_documents = 0;  // In a row, for cuDNN. 0 if there is no bound.
  int64_t query_block = 512;  // For Mosaic.
  int64_t key_block = 512;
  bool is_exact = false;  // Mosaic multiplies float32 in full, not in bfloat16.
  // Leaves what Mosaic would take as a composite, whose work an estimate can read.
  bool is_left_whole = false;
  std::string obstacle;  // Why there is no kernel, if the user might expect one.

  // The rest is for cuDNN.
  double compute_capability = 9;
  bool has_padding = true;           // Whether any row with a loss may end in padding.
  int64_t tile = 2048;               // The least tokens in a tile, where the mask is a bias.
  int64_t max_elements = INT32_MAX;  // In any tensor of one call, or of its workspace.

  bool operator==(const AttentionMethod&) const = default;
};

// The types of an attention's query and key.
struct AttentionTypes {
  TensorType query;
  TensorType key;
  int64_t value_features = 0;  // 0: as many as the key has.
  AttentionPattern pattern;
  RowSplit split;
  bool pulls_logsumexp = false;  // Its gradient has a cotangent for that too, as with sinks.
  bool operator==(const AttentionTypes&) const = default;
};

struct Lowered {
  Program program;
  std::vector<AttentionTypes> kernel_uses;
  Strings fallbacks;  // For the log: where attention takes its plain form, why, and at what cost.
};

// Replaces each composite with the primitives or the kernel that suit XLA.
Lowered lower(const Program& program, const AttentionMethod& method);

// The pieces of that. Each attention takes the operands of Attention or AttentionGrad, and gives
// the results of the same.
Tensors blocked_attention(const Tensors& operands, const AttentionPattern& pattern = {});
Tensors mosaic_attention(const Tensors& operands, const AttentionMethod& method,
                         const AttentionPattern& pattern = {});
bool suits_mosaic(const AttentionTypes& types, const AttentionMethod& method);
// The tokens in one of that kernel's blocks of queries or keys.
int64_t mosaic_block_size(const TensorType& type, int64_t wanted);

inline bool is_attention_gradient(const Tensors& operands) { return operands.size() > 7; }
inline bool pulls_log_totals(const Tensors& operands) { return operands.size() > 10; }

}  // namespace weft::xla
