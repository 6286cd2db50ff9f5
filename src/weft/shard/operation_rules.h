#pragma once

#include "weft/shard/partitioner.h"

namespace weft {

// Binds the results of the node that `first` is the first result of. Its operands are bound.
void partition_node(Partitioner& partitioner, const Tensor& first);

// Makes a deferred value in `layout`.
Tensor pointwise_part(Partitioner& partitioner, const Tensor& whole, const Layout& layout);

void partition_attention(Partitioner& partitioner, const Tensor& first);
void partition_experts(Partitioner& partitioner, const Tensor& first);
void partition_loop(Partitioner& outer, const Tensor& first);
void partition_pipeline(Partitioner& partitioner, const Tensor& first);

}  // namespace weft
