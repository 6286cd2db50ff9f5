#pragma once

#include <vector>

#include "weft/shard/layout.h"

namespace weft {

// A device's value, which is still to be summed over some mesh axes.
struct OwedSum {
  Tensor part;
  MeshMask partial = 0;
  DType dtype;  // The type in which it would have travelled.
};

// `totals` are sums that a loop accumulates. This builds them anew without the all-reduces that
// could just as well follow the loop, at whatever depth they stand, and says what each then owes.
// `layouts` are those of the program's inputs.
std::vector<OwedSum> with_deferred_all_reduces(const Tensors& totals, const BufferLayouts& layouts,
                                               const Mesh& mesh);

}  // namespace weft
