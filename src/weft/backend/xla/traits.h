#pragma once

#include <string>

#include "weft/backend/compile_options.h"
#include "weft/backend/xla/lower.h"
#include "weft/graph/target.h"

namespace weft::xla {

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

inline Target target_of(const std::string& platform, const AttentionMethod& attention) {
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
