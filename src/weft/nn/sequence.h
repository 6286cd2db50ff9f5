#pragma once

#include <optional>

#include "weft/graph/composites.h"
#include "weft/nn/axes.h"
#include "weft/nn/scope.h"

namespace weft {

inline constexpr Axis kPoolPages{"pages"};  // The first axis of any state that lies in pages.
inline constexpr Axis kWindowPages{"window_pages"};  // In its place, in a pool of window pages.
inline constexpr Axis kPageTokens{"page_tokens"};
inline constexpr Axis kRowPages{"row_pages"};

struct CacheOptions {
  int64_t pages;
  int64_t page_tokens;  // A multiple of kLineWords.
  int64_t batch_slots;  // The documents that may be under way at once.
  NumberFormat format = NumberFormat::kFloat32;
  bool scales_each_head = false;  // Rather than all of a token's heads together.
  bool holds_floats = false;      // Of that format, rather than words for a back end's kernels.
  // If there are any window pages, the layers with this sliding window or these chunks use them.
  int64_t window_pages = 0;
  AttentionPattern window;
};

// A row's window pages, which hold only the end of its document.
struct WindowPages {
  Tensor starts;  // By row: the position at which they start. With chunks, one starts there too.
  Tensor pages;
  Tensor slots;
};

// In decoding, each row of the batch goes on with a document whose keys and values lie in pages.
// Several rows may be of one document, since all are written before any is read. All are int32,
// and an index of -1 is none.
struct KvCache {
  CacheOptions options;
  Tensor pages;        // By row, along kRowPages.
  Tensor lengths;      // By row: the tokens in its pages, with those at hand.
  Tensor batch_slots;  // By row: where its document's other state is.
  Tensor slots;        // By token: page * page_tokens + its place in that page.
  Tensor count;        // A scalar, for recurrent layers: the real tokens of each row.
  std::optional<WindowPages> window;
  Axis pool_axis = kPoolPages;
};

// What all layers know of the tokens at hand.
struct Sequence {
  SegmentsAndPositions places;
  RotaryTable rotary;
  std::optional<KvCache> cache;
  RotaryTable local_rotary;  // For layers with a sliding window, if they have their own.
  // If an image's tokens also see its later ones: each image as a segment, with positions that
  // fall to 1. An image is never split between two steps of decoding.
  std::optional<SegmentsAndPositions> images;
};

inline constexpr AttentionAxes kAttentionAxes = {kBatch,    kLength,  kHeads,
                                                 kKvLength, kKvHeads, kHeadDim};

// The sequence as attention of that pattern finds it in the KV cache. If it has window pages, they
// take the others' place, and positions count from their start.
Sequence as_cached(Sequence sequence, const AttentionPattern& pattern);

enum class Cached { kKeys, kValues };

// Gives the keys or values of every token that those at hand may attend to, along kKvLength. In
// decoding, it first writes `fresh` to the scope's KV cache of that name.
Tensor update_kv_cache(const Scope& scope, const std::string& name, const Tensor& fresh,
                       const Sequence& sequence, Cached role);

// Calls `update` with each row's state before the tokens at hand, and declares the model recurrent.
// The state starts as zeros. In decoding, the scope keeps the result for the request's next step.
void update_recurrent_state(const Scope& scope, const std::string& name, const TensorType& type,
                            const Sequence& sequence,
                            const std::function<Tensor(const Tensor&)>& update);

SegmentsAndPositions key_places(const Sequence& sequence);

}  // namespace weft
