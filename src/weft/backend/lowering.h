#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "weft/backend/compile_options.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/attention_pattern.h"
#include "weft/graph/node.h"
#include "weft/graph/program.h"
#include "weft/graph/target.h"

// What each back end makes of a program. It needs no plugin, so a program can be priced anywhere.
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
  int64_t value_features;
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

// What decides the form of a program for some devices. No plugin is needed to know it.
struct DeviceTraits {
  std::string platform;  // cpu, cuda, rocm or tpu
  double compute_capability = 0;
  bool has_cudnn = true;
};

AttentionMethod choose_attention(const CompileOptions& options, const DeviceTraits& devices);

// Whether attention would be cuDNN's on packed rows, and lacks the bound on a row's documents that
// this needs.
bool needs_document_bound(const CompileOptions& options, int64_t head_dim,
                          const DeviceTraits& devices);

Target target_of(const std::string& platform, const AttentionMethod& attention);

// The tokens in one of the TPU kernel's blocks of queries or keys, and in one of cuDNN's.
int64_t mosaic_block_size(const TensorType& type, int64_t wanted);
inline constexpr int64_t kCudnnBlock = 128;

// Of all pairs of a query and a key, those in blocks that are not wholly masked. A row is taken to
// be one document.
inline double visited_share(int64_t length, int64_t block, const AttentionPattern& pattern) {
  block = std::max(block, length / 1024);
  const int64_t blocks = ceil_div(length, block);
  int64_t visited = 0;
  for (int64_t index = 0; index < blocks; ++index)
    visited += index + 1 - std::max<int64_t>(0, pattern.earliest(index * block)) / block;
  return static_cast<double>(visited) / static_cast<double>(blocks * blocks);
}

// What each of a mesh's axes takes of each of a torus's, the mesh's last first. `room` has
// the torus's sizes, and then a chip's cores.
std::vector<std::vector<int64_t>> torus_shares(std::vector<int64_t> room,
                                               const std::vector<int64_t>& mesh);

}  // namespace weft::xla

namespace weft::cpu {

// Reorders the operands of matmuls and reductions that the kernels cannot read where they lie.
// Afterwards a Dot's operands are batches of matrices, and a Reduce's axes are neighbours. It also
// fits the float types to the kernels.
Function legalize(const Function& function);

// The most tokens whose logits exist at once. Every tile reads the whole projection, and adds to
// its gradient if it has one, which fewer rows would not repay.
inline int64_t loss_tile_rows(const op::CrossEntropy& op, int64_t tokens) {
  const int64_t most = op.skips_projection || op.is_by_token ? 256 : 1024;
  return ceil_div(tokens, std::max(op.min_tiles, ceil_div(tokens, most)));
}

}  // namespace weft::cpu
