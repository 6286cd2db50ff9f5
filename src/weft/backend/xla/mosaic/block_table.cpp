#include "weft/backend/xla/mosaic/block_table.h"

#include <limits>

#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

constexpr double kHuge = std::numeric_limits<int32_t>::max();

Tensor largest(const Tensor& among, const Tensor& x, Axis axis) {
  return max(select(among, x, -kHuge), {axis});
}
Tensor smallest(const Tensor& among, const Tensor& x, Axis axis) {
  return -largest(among, -x, axis);
}

}  // namespace

// Tokens are ordered by document and then by position. The first key must not follow the last
// query, and the last key's document must not precede the first query's.
Tensor may_see(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys, Axis within,
               const AttentionPattern& pattern) {
  const Tensor last_document = largest(queries.segments, queries.segments, within);
  const Tensor last_position =
      largest(equal(queries.segments, last_document), queries.positions, within);
  const Tensor first_document = smallest(keys.segments, keys.segments, within);
  const Tensor first_position =
      smallest(equal(keys.segments, first_document), keys.positions, within);
  const Tensor is_future =
      select(equal(first_document, last_document), less(last_position, first_position),
             less(last_document, first_document));
  const Tensor newest_keys = largest(keys.segments, keys.segments, within);
  const Tensor oldest_queries = smallest(queries.segments, queries.segments, within);
  Tensor is_past = less(newest_keys, oldest_queries);
  if (pattern.is_local()) {
    const Tensor reach = smallest(equal(queries.segments, oldest_queries),
                                  earliest_visible(pattern, queries.positions), within);
    is_past = is_past +
              equal(newest_keys, oldest_queries) *
                  less(largest(equal(keys.segments, newest_keys), keys.positions, within), reach);
  }
  return logical_not(is_future + is_past);
}

Tensor sees_all(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys, Axis within,
                const AttentionPattern& pattern) {
  const auto most = [&](const Tensor& x) { return max(x, {within}); };
  const auto least = [&](const Tensor& x) { return -max(-x, {within}); };
  // Padding has the segment id 0, and sees nothing.
  const auto only_segment = [&](const Tensor& segments) {
    return most(segments) * equal(least(segments), most(segments));
  };
  const Tensor segment = only_segment(queries.segments);
  Tensor is_masked = logical_not(segment) +
                     logical_not(equal(segment, only_segment(keys.segments))) +
                     less(least(queries.positions), most(keys.positions));
  if (pattern.is_local())
    is_masked =
        is_masked + less(least(keys.positions), most(earliest_visible(pattern, queries.positions)));
  return logical_not(is_masked);
}

Tensor blocks_to_fetch(const Tensor& is_needed, Axis steps) {
  constexpr Axis kCandidates{"candidates"};
  const Dim dim = is_needed.shape().dim(steps);
  const Tensor needed = rename(is_needed, steps, kCandidates);
  const Tensor candidates = iota(kCandidates(dim.size));
  const Tensor next =
      smallest(needed * logical_not(less(candidates, iota(dim))), candidates, kCandidates);
  return minimum(next, max(needed * candidates, {kCandidates}));
}

}  // namespace weft::xla
