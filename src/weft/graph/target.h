#pragma once

#include <cstdint>

namespace weft {

// What a program's builder must know of the back end that will run it. The defaults are the CPU's.
struct Target {
  bool has_bfloat16 = false;
  // The devices have memory of their own, and can keep values in the host's.
  bool has_host_memory = false;
  // It gains from all-gathering each layer's weights a layer ahead; and from merging collectives
  // into buckets. XLA does both by itself.
  bool prefetches_gathers = true;
  bool buckets_collectives = true;
  // Its compiler overlaps nothing between a loop's steps, so a layer's collectives must be moved
  // to the layers beside it.
  bool needs_layer_overlap = false;
  // It follows scan_layers=false; and may be faster for it, since its loops copy what they stack.
  bool can_unroll_layers = false;
  bool gains_from_unrolling = false;
  // It gains from one matmul for a layer's query, key and value, and one for its MLP's inputs.
  bool merges_projections = false;
  // It gains from normalizing each part of a split row where it lies, for one more small
  // all-reduce.
  bool splits_norms = false;
  // Running a program only queues it.
  bool is_asynchronous = false;
  // If positive, attention needs rows of at most this many documents, in order, before any padding.
  int64_t max_documents = 0;
  // Its devices can exchange runs of rows whose lengths are known only at run time.
  bool has_ragged_all_to_all = false;
  // The fewest columns that such rows are known to work with.
  int64_t least_ragged_columns = 1;
  // Every device must run a collective as often as every other, even those of other groups.
  bool needs_collectives_in_lockstep = false;
  // It has a kernel for GroupedDot and GroupedOuter. Otherwise experts run as batched matmuls.
  bool has_grouped_matmul = true;
  // It has kernels for weights in panels and for a cache in pages, and compiles in no time.
  bool has_decoding_kernels = true;
  // Its matmuls take rows in tiles, and may sum those of a short last tile in another order.
  bool needs_whole_row_tiles = false;
  // Its compiler takes a reduction that carries a running maximum and a sum together.
  bool has_online_softmax = false;
};

}  // namespace weft
