#pragma once

#include <optional>

#include "weft/graph/composites.h"
#include "weft/graph/loop.h"

// The loop with which plain attention skips masked blocks.
namespace weft::xla {

// No step of plain attention holds more scores than this, unless a few queries alone have more.
inline constexpr int64_t kMaxScores = int64_t{1} << 27;

// What one step takes of the batch's rows, and of their queries and keys.
struct AttentionBlocks {
  int64_t rows;
  int64_t queries;
  int64_t keys;
};

// For Attention's first two operands. Nothing if the rows are too short to gain by skipping.
std::optional<AttentionBlocks> skippable_blocks(const Shape& query, const Shape& key,
                                                const AttentionPattern& pattern);

// blocked_attention(), with these blocks.
Tensors skipping_attention(const Tensors& operands, const AttentionPattern& pattern,
                           const AttentionBlocks& blocks);

// A counted loop over the pairs of a block of queries and a block of keys in which some query may
// see some key. A block of queries meets its blocks of keys in their order in the row.
class BlockPairs {
 public:
  // The queries or the keys, in blocks. A tensor of one side has the rows' axis and its tokens'.
  class Side {
   public:
    Side(Dim rows, Dim tokens, int64_t block_rows, int64_t block_tokens);

    // With the blocks along a new first axis, and `innermost` last. Short blocks end in zeros.
    Tensor in_blocks(const Tensor& x, const Axes& innermost = {}) const;
    // The reverse, with the axes in any order.
    Tensor joined(const Tensor& blocks) const;

    // In the loop: this step's block, and the blocks with another in its place.
    Tensor current(const Tensor& blocks) const;
    Tensor with_current(const Tensor& blocks, const Tensor& block) const;

   private:
    friend class BlockPairs;

    // Of the rows and then of the tokens: the whole axis, the count of blocks, and one block.
    Shape whole_;
    Shape counts_;
    Shape block_;
    Tensor index_;
  };

  BlockPairs(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys,
             const AttentionPattern& pattern, const AttentionBlocks& blocks);

  const Side& queries() const { return queries_; }
  const Side& keys() const { return keys_; }

  // Starts the loop. Whatever is put in blocks must be so by now, or each step would do it again.
  Loop& start();
  // In the loop: whether each of this step's queries sees each of its keys.
  const Tensor& is_visible() const { return is_visible_; }

  // The steps that rows of one document each would take.
  double usual_pairs() const;

 private:
  AttentionPattern pattern_;
  Side queries_;
  Side keys_;
  SegmentsAndPositions query_places_;
  SegmentsAndPositions key_places_;
  std::optional<Loop> loop_;
  Tensor is_visible_;
};

}  // namespace weft::xla
