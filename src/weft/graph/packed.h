#pragma once

#include "weft/graph/function.h"

// The plain definitions of what holds its numbers in words: packed weights, and a KV cache.
namespace weft {

inline constexpr Axis kPackedWords{"packed_words"};

Tensor plain_unpack(const op::Unpack& op, const Tensor& words);
// Its inverse, for a layout without groups. `along_depth` holds the other parts of each column.
Tensor packed_words(const op::Unpack& op, const Tensor& weights, const DeviceGroup& along_depth);
Tensor plain_cache_write(const op::CacheWrite& op, const Tensors& operands);
Tensor plain_cache_read(const op::CacheRead& op, const Tensors& operands);

// Whether it is attention to keys and values just as a KV cache gives them, so that a kernel can
// leave them in their pages.
bool attends_to_pages(const Node& node);

// The table, with each update in place of the row of its first axis that the index picks.
Tensor scatter(const Tensor& table, const Tensor& indices, const Tensor& updates);

}  // namespace weft
