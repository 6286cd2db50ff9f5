#include "weft/backend/xla/block_pairs.h"

#include <algorithm>

#include "weft/backend/xla/mosaic/block_table.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

constexpr Axis kRowBlocks{"row_blocks"};
constexpr Axis kTokenBlocks{"token_blocks"};
constexpr Axis kBlocksOfQueries{"blocks_of_queries"};
constexpr Axis kBlocksOfKeys{"blocks_of_keys"};
constexpr Axis kSideBlocks{"side_blocks"};
constexpr Axis kBlockPairs{"block_pairs"};

// The size of as many parts as `largest` would give, with the least padding.
int64_t evened_block(int64_t whole, int64_t largest, int64_t multiple) {
  return std::min(whole, round_up(ceil_div(whole, ceil_div(whole, largest)), multiple));
}

}  // namespace

// On a GPU the host reads the count back before each step, so a step must be long beside that.
std::optional<AttentionBlocks> skippable_blocks(const Shape& query, const Shape& key,
                                                const AttentionPattern& pattern) {
  constexpr int64_t kLeastScores = int64_t{1} << 24;
  constexpr int64_t kAmpleScores = int64_t{1} << 25;
  constexpr int64_t kLanes = 128;
  constexpr int64_t kBlocksInReach = 16;  // The masked halves of the diagonal then add little.
  const int64_t rows = query[0].size;
  const int64_t queries = query[1].size;
  const int64_t heads = query[2].size;
  const int64_t keys = key[1].size;
  // The blocks of keys set the order of a query's sums. With a KV cache the batch must not.
  const int64_t matrices = heads * (queries == keys ? rows : 1);
  int64_t reach = keys;
  for (const int64_t bound : {pattern.window, pattern.chunk})
    reach = bound > 0 ? std::min(reach, bound) : reach;

  int64_t side = 512;
  while (matrices * side * side < kLeastScores ||
         (side * kBlocksInReach <= reach && 4 * heads * side * side <= kMaxScores))
    side *= 2;
  if (keys < 2 * side) return std::nullopt;
  AttentionBlocks blocks = {.keys = evened_block(keys, side, kLanes)};
  while (side > kLanes && heads * side * blocks.keys > kMaxScores) side /= 2;
  blocks.queries = evened_block(queries, side, kLanes);
  // The fewer rows share a step, the more of each one's own masked blocks are skipped.
  blocks.rows = evened_block(rows, ceil_div(kAmpleScores, heads * blocks.queries * blocks.keys), 1);
  return blocks;
}

BlockPairs::Side::Side(Dim rows, Dim tokens, int64_t block_rows, int64_t block_tokens)
    : whole_{rows, tokens},
      counts_{kRowBlocks(ceil_div(rows.size, block_rows)),
              kTokenBlocks(ceil_div(tokens.size, block_tokens))},
      block_{rows.axis(block_rows), tokens.axis(block_tokens)} {}

Tensor BlockPairs::Side::in_blocks(const Tensor& x, const Axes& innermost) const {
  Tensor parts = x;
  for (const int i : {0, 1}) {
    const Axis axis = whole_[i].axis;
    parts = split_axis(resized(parts, axis(counts_[i].size * block_[i].size)), axis,
                       {counts_[i], block_[i]});
  }
  const Shape block = parts.shape().without(counts_.axes());
  return merge_axes(
      broadcast_to(parts, counts_ + block.without(innermost) + block.ordered(innermost)),
      counts_.axes(), kSideBlocks);
}

Tensor BlockPairs::Side::joined(const Tensor& blocks) const {
  Tensor x = split_axis(blocks, kSideBlocks, counts_);
  const Shape others = x.shape().without((counts_ + block_).axes());
  x = broadcast_to(x, Shape{counts_[0], block_[0], counts_[1], block_[1]} + others);
  for (const int i : {0, 1})
    x = resized(merge_axes(x, {counts_[i].axis, whole_[i].axis}, whole_[i].axis), whole_[i]);
  return x;
}

Tensor BlockPairs::Side::current(const Tensor& blocks) const {
  return pick(blocks, kSideBlocks, index_);
}

Tensor BlockPairs::Side::with_current(const Tensor& blocks, const Tensor& block) const {
  return update_slice(blocks, kSideBlocks, block, index_);
}

BlockPairs::BlockPairs(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys,
                       const AttentionPattern& pattern, const AttentionBlocks& blocks)
    : pattern_(pattern),
      queries_(queries.segments.shape()[0], queries.segments.shape()[1], blocks.rows,
               blocks.queries),
      keys_(keys.segments.shape()[0], keys.segments.shape()[1], blocks.rows, blocks.keys),
      query_places_{queries_.in_blocks(queries.segments), queries_.in_blocks(queries.positions)},
      key_places_{keys_.in_blocks(keys.segments), keys_.in_blocks(keys.positions)} {}

Loop& BlockPairs::start() {
  const Axis within = queries_.whole_[1].axis;
  const auto by_block = [&](const Side& side, const SegmentsAndPositions& places, Axis blocks) {
    const auto arranged = [&](const Tensor& x) {
      return split_axis(rename(x, side.whole_[1].axis, within), kSideBlocks,
                        {side.counts_[0], blocks(side.counts_[1].size)});
    };
    return SegmentsAndPositions{arranged(places.segments), arranged(places.positions)};
  };
  const Tensor is_needed =
      merge_axes(max(may_see(by_block(queries_, query_places_, kBlocksOfQueries),
                             by_block(keys_, key_places_, kBlocksOfKeys), within, pattern_),
                     {queries_.whole_[0].axis}),
                 {kRowBlocks, kBlocksOfQueries, kBlocksOfKeys}, kBlockPairs);
  const Tensor needed_first = sort_order(logical_not(is_needed));
  const Tensor count = sum_all(is_needed);

  Loop& loop = loop_.emplace(is_needed.shape()[0]);
  loop.run_only(count, usual_pairs());
  const Tensor pair = loop.slice(needed_first);
  const int64_t key_blocks = keys_.counts_[1].size;
  queries_.index_ = quotient(pair, key_blocks);
  keys_.index_ =
      quotient(queries_.index_, queries_.counts_[1].size) * static_cast<double>(key_blocks) +
      remainder(pair, key_blocks);
  is_visible_ =
      sees({queries_.current(query_places_.segments), queries_.current(query_places_.positions)},
           {keys_.current(key_places_.segments), keys_.current(key_places_.positions)}, pattern_);
  return loop;
}

// With fewer queries than keys, as under context parallelism or with a KV cache, a block of queries
// is as likely to lie anywhere among them.
double BlockPairs::usual_pairs() const {
  const int64_t length = keys_.whole_[1].size;
  const int64_t queries = queries_.block_[1].size;
  const int64_t keys = keys_.block_[1].size;
  int64_t pairs = 0;
  for (int64_t first = 0; first < length; first += queries) {
    const int64_t last = std::min(first + queries, length) - 1;
    pairs += last / keys - std::max<int64_t>(pattern_.earliest(first), 0) / keys + 1;
  }
  return static_cast<double>(pairs * queries_.counts_.elements()) /
         static_cast<double>(ceil_div(length, queries));
}

}  // namespace weft::xla
