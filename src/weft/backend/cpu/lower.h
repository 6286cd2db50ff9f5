#pragma once

#include <optional>
#include <vector>

#include "weft/backend/cpu/kernel.h"
#include "weft/graph/function.h"

namespace weft::cpu {

// One call of a kernel. Its operands are never aliases.
struct Step {
  CompiledKernel kernel;
  Tensors operands;
  Tensors results;
  int scratch_until = 0;  // A later step, if the kernel's work lasts until then.
};

// Whether it adds two values, element by element.
bool is_sum(const Node& node);

// Whether it converts bfloat16 to float32, which changes no value.
bool is_widening(const Node& node);

// The values that one of `nodes` alone reads.
TensorSet used_once(const Tensors& nodes, const Tensors& outputs);

// The steps that compute a legalized function, in order.
std::vector<Step> lower(const Function& function);

// Whether each element of the result can be computed by itself.
bool is_pointwise(const Node& node);

// One pass over memory that computes `result` and, on the way, the pointwise values behind it that
// nothing else reads. Each operation still rounds by itself, so fusing changes no bit.
Step fuse_pointwise(const Tensor& result, const TensorSet& used_once);

// Steps that read an operand's words, and so spare the operation that would make floats of them.
std::optional<Step> fuse_packed_weights(const Node& node);
std::optional<Step> fuse_paged_attention(const Node& node);
// A matmul that reads the rows that its right operand gathers, and so spares their copies.
std::optional<Step> fuse_gathered_rows(const Node& node);
// Two of those in turn, which are added to a value: what each row's LoRA adapter does.
std::optional<Step> fuse_low_rank_sum(const Node& node);

// Emits an operation with the Converts that its kernel needs, and without those that it can spare.
Tensors in_kernel_types(const Node& node, Tensors inputs);

// What `value` was converted from, in its shape; or none. The second gives only an input.
Tensor before_conversion(const Tensor& value);
Tensor unconverted_input(const Tensor& value);

// Where a loop's stack is converted from an input, each step converts its own slice instead.
Function with_conversions_in_loops(const Function& function);

// A bfloat16 matmul rounds float32 weights as it packs them. The result is only for make_kernel().
Node reading_float32_weights(Node node);

// Turns each collective into a start and, just before its result is needed, a wait. The kernels
// between them run while the data travels.
std::vector<Step> overlap_communication(std::vector<Step> steps);

// Where a loop's stack is only added to an input, the loop adds each part as it makes it. Gradients
// then accumulate in place, and one pass's never exist whole.
Function with_sums_in_loops(const Function& function);

}  // namespace weft::cpu
