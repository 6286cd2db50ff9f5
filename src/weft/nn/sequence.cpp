#include "weft/nn/sequence.h"

#include "weft/graph/ops.h"
#include "weft/graph/packed.h"
#include "weft/graph/quantized.h"

namespace weft {
namespace {

constexpr Axis kWords{"words"};
constexpr Axis kBatchSlots{"batch_slots"};

Tensor from_on(const Tensor& first, const Tensor& indices) {
  return select(less(indices, 0), -1, indices + first);
}

// Split as the queries are.
Tensor by_row(const Tensor& x) {
  return with_logical_axes(x, {{kBatch, "activation_batch_attn|activation_batch"}});
}

Quantized to_store(const Tensor& x, const CacheOptions& options) {
  if (!is_scaled(options.format)) return {x, scalar(1)};
  return quantized(x, options.scales_each_head ? Axes{kHeadDim} : Axes{kKvHeads, kHeadDim},
                   options.format);
}

}  // namespace

Sequence as_cached(Sequence sequence, const AttentionPattern& pattern) {
  if (!sequence.cache) return sequence;
  KvCache& cache = *sequence.cache;
  const AttentionPattern& kept = cache.options.window;
  if (!cache.window || pattern.window != kept.window || pattern.chunk != kept.chunk)
    return sequence;
  const WindowPages& window = *cache.window;
  sequence.places.positions = sequence.places.positions - window.starts;
  cache.lengths = cache.lengths - window.starts;
  cache.pages = window.pages;
  cache.slots = window.slots;
  cache.options.pages = cache.options.window_pages;
  cache.pool_axis = kWindowPages;
  return sequence;
}

Tensor update_kv_cache(const Scope& scope, const std::string& name, const Tensor& fresh,
                       const Sequence& sequence, Cached role) {
  if (!sequence.cache) return rename(fresh, kLength, kKvLength);
  const KvCache& cache = *sequence.cache;
  const CacheOptions& options = cache.options;
  const Shape shape = fresh.shape().ordered({kBatch, kLength, kKvHeads, kHeadDim});
  const CacheLayout layout = {options.format, shape[3].size, role == Cached::kKeys};
  const Quantized stored = to_store(widened(fresh), options);
  const DType floats =
      options.format == NumberFormat::kBFloat16 ? DType::kBFloat16 : DType::kFloat32;
  Tensor all;
  scope.update_pool(
      name, options.holds_floats ? floats : DType::kInt32,
      {{cache.pool_axis(options.pages), ""},
       {kPageTokens(options.page_tokens), ""},
       {shape[2], "cache_heads"},
       {kWords(options.holds_floats ? layout.features : layout.words()), ""}},
      [&](const Tensor& pool, const Tensor& first_page) {
        Tensor written =
            emit(op::CacheWrite{{}, layout},
                 {pool, broadcast_to(stored.codes, shape),
                  broadcast_to(stored.scale, shape.without({kHeadDim})),
                  from_on(first_page * static_cast<double>(options.page_tokens), cache.slots)})[0];
        // Only a window has pages that are gone, and they read as zeros.
        const Tensor pages = cache.pool_axis == kWindowPages ? from_on(first_page, cache.pages)
                                                             : cache.pages + first_page;
        all = emit(op::CacheRead{{}, layout, kKvLength, kHeadDim, fresh.dtype()},
                   {written, by_row(pages), cache.lengths})[0];
        return written;
      });
  return all;
}

void update_recurrent_state(const Scope& scope, const std::string& name, const TensorType& type,
                            const Sequence& sequence,
                            const std::function<Tensor(const Tensor&)>& update) {
  scope.declare({.is_recurrent = true});
  if (!sequence.cache) {
    update(zeros(type));
    return;
  }
  const KvCache& cache = *sequence.cache;
  WeightShape shape = {{kBatchSlots(cache.options.batch_slots), ""}};
  for (const Dim& dim : type.shape.without({kBatch})) shape.push_back({dim, ""});
  scope.update_pool(name, type.dtype, shape, [&](const Tensor& pool, const Tensor& first_slot) {
    const Tensor batch_slots = from_on(first_slot, cache.batch_slots);
    const Tensor is_under_way = less(cache.count, cache.lengths);
    const Tensor before = take(pool, kBatchSlots, select(is_under_way, batch_slots, -1));
    return scatter(pool, batch_slots, update(broadcast_to(before, type.shape)));
  });
}

// Slots not yet written lie in the future, so the causal mask hides them.
SegmentsAndPositions key_places(const Sequence& sequence) {
  if (const std::optional<KvCache>& cache = sequence.cache) {
    return {scalar(1, DType::kInt32),
            iota(kKvLength(cache->pages.shape().size(kRowPages) * cache->options.page_tokens))};
  }
  return {rename(sequence.places.segments, kLength, kKvLength),
          rename(sequence.places.positions, kLength, kKvLength)};
}

}  // namespace weft
