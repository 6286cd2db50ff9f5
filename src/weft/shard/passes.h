#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/graph/program.h"
#include "weft/shard/layout.h"

// What happens to a device's program after it is differentiated: see Partitioner::program().
namespace weft {

// The axis of a pipeline's loop.
inline constexpr Axis kTicks{"ticks"};

// Throws if an output could differ between devices that its layout says hold the same part. That
// would be a missing collective, and replicas that drift apart.
void verify_replication(const NamedTensors& outputs, const BufferLayouts& layouts,
                        const Mesh& mesh);

// Runs before differentiation instead, on the results of a loop: where its body multiplies one
// value by several weights, it does so at once.
Tensors merge_projections(const Tensors& results);

// The program with these inputs in words, under the same names. Each is unpacked a layer at a time,
// beside its reader, where a back end can fuse the two.
Program with_packed_inputs(const Program& program, const std::map<std::string, op::Unpack>& packed);

// Writes ring attention out as a loop of plain attention on keys that travel.
Function expand_rings(const Function& function);

// Makes each loop gather the next iteration's weights while it computes with this one's.
Function prefetch_gathers(const Function& function);

// Merges small collectives of one kind into one.
Function bucket_collectives(const Function& function);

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
