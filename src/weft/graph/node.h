#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/graph/activation.h"
#include "weft/graph/attention_pattern.h"
#include "weft/graph/device_group.h"
#include "weft/graph/elementwise.h"
#include "weft/graph/packed_layout.h"
#include "weft/graph/provenance.h"
#include "weft/graph/remat.h"
#include "weft/graph/tensor.h"

namespace weft {

struct Function;

// Operations are plain data. Each pass (types, gradients, a back end) visits the variant below,
// so the compiler names every pass that a new operation is missing from.
namespace op {

// Primitives: every back end implements each of them.

// A value that the caller supplies. A program's inputs have names; a loop body's have none.
struct Input {
  static constexpr std::string_view kName = "input";
  TensorType type;
  std::string name;
  bool is_on_host = false;  // It can then only be sliced, updated or transferred.
};

// Row-major values, which doubles hold exactly for either type.
struct Constant {
  static constexpr std::string_view kName = "constant";
  TensorType type;
  std::vector<double> values;
};

// 0, 1, 2, ... as int32.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Dim dim;
};

// Operands have one shape.
struct Elementwise {
  static constexpr std::string_view kName = "elementwise";
  Fn fn;
};

// From one float type to another.
struct Convert {
  static constexpr std::string_view kName = "convert";
  DType dtype;
};

// Repeats the operand along new axes and puts the axes in a new order.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;
};

// The same elements in the same order, under other axes.
struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;
};

// Sums a product over `axes`. The result has the other shared axes, then the left operand's own,
// then the right's. Like every sum, it is made in float32.
struct Dot {
  static constexpr std::string_view kName = "dot";
  Axes axes;
  bool gives_float32 = false;    // Rather than the operands' type.
  bool is_exact = false;         // No device may round float32 operands first.
  bool has_fixed_order = false;  // On the CPU, no sum's order depends on the number of rows.
  // Narrow formats that hold the operands' values exactly, for a device that multiplies in them.
  NumberFormat left = NumberFormat::kFloat32;
  NumberFormat right = NumberFormat::kFloat32;
};

struct Reduce {
  static constexpr std::string_view kName = "reduce";
  // kLogSumExp is of finite floats, in one pass. It appears only while XLA's back end lowers.
  enum class Kind { kSum, kMax, kLogSumExp };
  Kind kind;
  Axes axes;
};

// Each element plus all before it along `axis`, or with `reverse` all after it.
struct RunningSum {
  static constexpr std::string_view kName = "running_sum";
  Axis axis;
  bool reverse;
};

// The indices of the largest floats along the last axis, largest first. A tie goes to the earlier.
struct TopK {
  static constexpr std::string_view kName = "top_k";
  Dim picks;
};

// The indices that put a vector of int32 in rising order. Equal values keep their order.
struct SortOrder {
  static constexpr std::string_view kName = "sort_order";
};

// (table, indices): picks along the table's first axis. An index out of range gives zeros.
struct Gather {
  static constexpr std::string_view kName = "gather";
  // No row is picked twice, even by other steps of a loop, so its gradient sums nothing.
  bool is_unique = false;
};

// (table, indices, updates): adds each update to the row that Gather would pick, in order.
struct ScatterAdd {
  static constexpr std::string_view kName = "scatter_add";
  bool is_unique = false;  // As for Gather.
};

// The same, but each update takes the row's place. No two indices in range are equal.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
};

// float32[..., a word's fields] -> int32[...]. The format holds the values, or is bfloat16.
struct Encode {
  static constexpr std::string_view kName = "encode";
  NumberFormat format;
};

// The reverse.
struct Decode {
  static constexpr std::string_view kName = "decode";
  NumberFormat format;
  Axis fields;
};

// (x, start): `window.size` elements along an axis. The start is clamped so that they fit.
struct Slice {
  static constexpr std::string_view kName = "slice";
  Dim window;
};

// (x, update, start): x with the part that Slice would give replaced.
struct UpdateSlice {
  static constexpr std::string_view kName = "update_slice";
  Axis axis;
};

// Lays the operands end to end along `axis` of the first; the others may call it otherwise.
struct Join {
  static constexpr std::string_view kName = "join";
  Axis axis;
};

// The reverse: a result for each of `parts`.
struct Cut {
  static constexpr std::string_view kName = "cut";
  Axis axis;
  std::vector<Dim> parts;
};

// (key, int32 scalar): a new random key.
struct FoldIn {
  static constexpr std::string_view kName = "fold_in";
};

// (key, an int32 start along each axis): a window of a whole tensor of values in (0, 1). Each is a
// function of the key and of its index in the whole, counted from `first_index`.
struct RandomUniform {
  static constexpr std::string_view kName = "random_uniform";
  Shape window;
  Shape whole;
  int64_t first_index;
};

// The identity. Gives a value a name that a remat policy may keep, or logical axis names.
struct Label {
  static constexpr std::string_view kName = "label";
  std::string remat_name;
  Strings logical_axes;
};

// The identity. Moves a value to the host's memory, where it can only be stored, or back.
struct Transfer {
  static constexpr std::string_view kName = "transfer";
  bool to_host;
};

// The identity on each operand. No result is there until every operand is, and a compiler cannot
// tell that a result equals its operand. It appears only after sharding and differentiation.
struct Barrier {
  static constexpr std::string_view kName = "barrier";
};

// A call of one back end's own kernel. It appears only while that back end lowers a program.
struct Kernel {
  static constexpr std::string_view kName = "kernel";
  std::string target;
  std::string settings;
  std::vector<TensorType> results;
  std::vector<Axes> memory_orders;  // Of the first results, outermost first, if not their own.
  bool needs_workspace = false;
  std::shared_ptr<const Function> score_function;  // What an attention kernel applies to scores.
  // Only estimates use these: the scores that it usually computes, and its workspace's size.
  double usual_scores = 0;
  int64_t workspace_bytes = 0;
};

struct StopGradient {
  static constexpr std::string_view kName = "stop_gradient";
};

// Runs `body` once for each index of `steps`. Operands are constants, then carried values, then
// stacks that are sliced along `steps`; results are the carried values, then stacks.
struct Scan {
  static constexpr std::string_view kName = "scan";
  std::shared_ptr<const Function> body;
  Dim steps;
  int constants;
  int carries;
  bool reverse;
  RematPolicy remat;
  // If the steps may run as a pipeline: their repeats, stages, and steps in a stage.
  Shape stages;
  // If set, the loop is counted: its first constant says how many of the steps run, and it has no
  // stacks among its results. This is how many usually do, and only estimates use it.
  std::optional<double> usual_steps;
  // A step makes large carried values while it still reads their old ones. XLA is then given two
  // steps at a time, which take turns with two buffers, or else it would copy them at every step.
  bool is_double_buffered = false;
};

// The device's index in its group, as int32.
struct DeviceIndex {
  static constexpr std::string_view kName = "device_index";
  DeviceGroup group;
};

// The identity, where a value that a group's devices share starts to be used differently by each.
// Its gradient is a sum over the group.
struct Vary {
  static constexpr std::string_view kName = "vary";
  DeviceGroup group;
};

// Keeps the device's part along `axis` of a value that the group shares. Parts are equal in size,
// so the last may end in zeros.
struct Split {
  static constexpr std::string_view kName = "split";
  DeviceGroup group;
  Axis axis;
};

// Moves data within each group. Several operands travel together, and each has its own result.
// Sums add the members in order, so every device gets the same bits.
struct Collective {
  static constexpr std::string_view kName = "collective";
  enum class Kind {
    kAllReduce,
    kAllGather,      // Joins the members' parts.
    kReduceScatter,  // Sums, and splits as Split does.
    kAllToAll,       // Joins along one axis and splits along another.
    kPermute,        // Each member sends to the one `shift` places on, around a ring.
  };
  struct Route {
    Dim joined;  // With its whole size, which drops the padding.
    Axis split;
  };
  Kind kind;
  DeviceGroup group;
  std::vector<Route> routes;
  int64_t shift;

  bool joins() const { return kind == Kind::kAllGather || kind == Kind::kAllToAll; }
  bool splits() const { return kind == Kind::kReduceScatter || kind == Kind::kAllToAll; }
  bool sums() const { return kind == Kind::kAllReduce || kind == Kind::kReduceScatter; }
};

// Each member sends each member a run of its rows. What no run fills is zeros. The operands are the
// rows; by member, the start and the length of the run for it, where that run lands, and the length
// of the run from it; and the three tables of ragged_exchange.h. Only a back end whose Target says
// so gets this operation.
struct RaggedAllToAll {
  static constexpr std::string_view kName = "ragged_all_to_all";
  DeviceGroup group;
  int64_t result_rows;
  int64_t longest_run;
};

// Composites: each has a plain definition in primitives, and a back end may have a kernel for it.
// composites.h gives their meanings. A *Grad takes the forward operands, then the cotangent.
// They compute in float32, whatever the float types of their operands.
struct Composite {};

// (x, scale), over x's last axis.
struct RmsNorm : Composite {
  static constexpr std::string_view kName = "rms_norm";
  float epsilon;
};

struct RmsNormGrad : Composite {
  static constexpr std::string_view kName = "rms_norm_grad";
  RmsNorm forward;
};

// (x[tokens..., heads, features], cos[tokens..., pairs], sin[tokens..., pairs])
struct Rotary : Composite {
  static constexpr std::string_view kName = "rotary";
  bool interleaved;
  bool inverse;
};

// (gate, up)
struct GatedActivation : Composite {
  static constexpr std::string_view kName = "gated_activation";
  Gate gate;
};

struct GatedActivationGrad : Composite {
  static constexpr std::string_view kName = "gated_activation_grad";
  GatedActivation forward;
};

// (query[batch, length, heads, features], key and value[batch, kv_length, kv_heads, features],
//  the query's segments and positions, the key's segments and positions)
// -> (context like query, logsumexp[batch, heads, length])
// The value, and so the context, may have another number of features.
struct Attention : Composite {
  static constexpr std::string_view kName = "attention";
  DeviceGroup ring;  // If not empty, the keys of all its devices are attended to.
  AttentionPattern pattern;
  RowSplit split;  // It changes no result, and lets a kernel that masks by index be used.
};

// (Attention's operands, its two results, the context's cotangent, and perhaps the logsumexp's)
// -> query, key, value gradients
// The results may be over more keys than these, of which this then gives these keys' part.
struct AttentionGrad : Composite {
  static constexpr std::string_view kName = "attention_grad";
  DeviceGroup ring;
  AttentionPattern pattern;
  RowSplit split;
};

// (x[tokens..., embed], projection, targets[tokens...], weights[tokens...]) -> (loss, z-loss), and
// then, if `with_gradients`, the loss's gradients for x and the projection. The projection may be
// one device's part of the vocabulary; the losses are then the group's, and x's gradient a part.
struct CrossEntropy : Composite {
  static constexpr std::string_view kName = "cross_entropy";
  float z_loss;
  int64_t min_tiles;
  bool with_gradients;
  int64_t whole_vocab;
  DeviceGroup vocab_group;
  float soft_cap = 0;
  bool skips_projection = false;    // Of the gradients, there is only x's.
  bool is_by_token = false;         // The loss is not summed.
  bool has_online_softmax = false;  // As the Target says.

  int gradients() const { return !with_gradients ? 0 : skips_projection ? 1 : 2; }
};

// (table[from, ...], picks[copies, to], readers[copies, from]) -> [to, ...]: the sum over the
// copies of the rows picked. `readers` names, for each row of the table, the results that pick it,
// so the gradient is the same operation with the two swapped. An index out of range stands for
// none.
struct Regroup : Composite {
  static constexpr std::string_view kName = "regroup";
};

// (rows[rows, a], weights[groups, a and b in either order], sizes[groups]) -> [rows, b]. The rows
// come in groups, each with its own matrix. Those after the last group give zeros.
struct GroupedDot : Composite {
  static constexpr std::string_view kName = "grouped_dot";
  double fill = 1;  // The share of the rows that is likely to be in a group. Only estimates use it.
};

// (left[rows, a], right[rows, b], sizes[groups]) -> [groups, a, b], each summed over its own rows.
struct GroupedOuter : Composite {
  static constexpr std::string_view kName = "grouped_outer";
  double fill = 1;
};

// (x[batch, length, embed], choices and weights[batch, length, picks], wi_0 and
//  wi_1[experts, embed, mlp], wo[experts, mlp, embed], and perhaps two biases[experts, mlp])
// -> like x
// Choices count from 1, and 0 is none. A token's choices differ.
struct Experts : Composite {
  static constexpr std::string_view kName = "experts";
  ExpertUnit unit;
  bool weighs_inputs;  // Rather than outputs.
  // If positive, no expert is chosen by more of a row's tokens.
  int64_t capacity = 0;
  std::optional<MatmulRounding> rounding;  // To float formats, and never delayed.
  // A token's bits must not depend on the other tokens, as in decoding.
  bool is_batch_invariant = false;
};

// (x, weights, and if the rounding is delayed, the three tensors' largest sizes at earlier steps)
// A Dot of operands that are scaled and rounded; so are those of its gradients. The third operand's
// "gradient" is the largest sizes now. The groups hold the other parts of the axes.
struct QuantizedDot : Composite {
  static constexpr std::string_view kName = "quantized_dot";
  Axes axes;
  MatmulRounding rounding;
  DeviceGroup along_sum;
  DeviceGroup along_left;
  DeviceGroup along_right;
  // A float format then rounds alike whatever the scale, so the parts need not agree on theirs.
  bool scales_by_powers_of_two = false;
  // It stands for a GroupedDot, whose sizes are the third operand. That has no scales, and its
  // weights come rounded.
  std::optional<GroupedDot> grouped;
};

// int32[layers..., words] -> [layers..., weights' axes]
struct Unpack : Composite {
  static constexpr std::string_view kName = "unpack";
  PackedLayout layout;
  TensorType weights;
  // A matmul with them may quantize its activations to int8, or for bfloat16 weights round them.
  bool narrows_activations = false;
};

// One packed matrix's words -> those of its ScreenLayout. Only ScreenedDot's kernel reads them, so
// the plain definition is zeros.
struct Screen : Composite {
  static constexpr std::string_view kName = "screen";
  PackedLayout layout;
};

// (x[rows..., depth], one matrix's words, its screen, barred) -> float32[rows..., columns].
// `barred` has a bit for each result, with each row's in whole words. Of a row's first `ranked`
// results, only the largest that is not barred need be right. Others may be far too low.
struct ScreenedDot : Composite {
  static constexpr std::string_view kName = "screened_dot";
  Unpack matrix;
  int64_t ranked;
  float ceiling;  // Results above it are right too, since a later step may round them to a tie.
};

// (pool[pages, a page's tokens, heads, words], codes[batch, length, heads, features],
//  scales[batch, length, heads], slots[batch, length]) -> the pool, with each token at its slot.
// Slots count tokens from the pool's start, and one out of range is none. A pool of floats has the
// features in place of words.
struct CacheWrite : Composite {
  static constexpr std::string_view kName = "cache_write";
  CacheLayout layout;
};

// (pool, pages[batch, a row's pages], lengths[batch]) -> [batch, tokens, heads, features], with
// zeros past each row's length.
struct CacheRead : Composite {
  static constexpr std::string_view kName = "cache_read";
  CacheLayout layout;
  Axis tokens;
  Axis features;
  DType dtype;
};

struct SumOfSquares : Composite {
  static constexpr std::string_view kName = "sum_of_squares";
};

// (parameter, gradient, mu, nu, AdamScalars in order) -> (parameter, mu, nu, parameter's squares)
struct AdamUpdate : Composite {
  static constexpr std::string_view kName = "adam_update";
  float epsilon;
  float epsilon_root;
  float weight_decay;
};

}  // namespace op

using Op =
    std::variant<op::Input, op::Constant, op::Iota, op::Elementwise, op::Convert, op::Transfer,
                 op::Kernel, op::Broadcast, op::Reshape, op::Dot, op::Reduce, op::Gather,
                 op::ScatterAdd, op::Slice, op::UpdateSlice, op::Join, op::Cut, op::FoldIn,
                 op::RandomUniform, op::Label, op::StopGradient, op::Scan, op::DeviceIndex,
                 op::Vary, op::Split, op::Collective, op::RmsNorm, op::RmsNormGrad, op::Rotary,
                 op::GatedActivation, op::GatedActivationGrad, op::Attention, op::AttentionGrad,
                 op::CrossEntropy, op::SumOfSquares, op::AdamUpdate, op::RunningSum, op::TopK,
                 op::SortOrder, op::RaggedAllToAll, op::Regroup, op::GroupedDot, op::GroupedOuter,
                 op::Experts, op::Scatter, op::Encode, op::Decode, op::QuantizedDot, op::Unpack,
                 op::Screen, op::ScreenedDot, op::CacheWrite, op::CacheRead, op::Barrier>;

// For a rule that several operations share.
template <typename Kind, typename... Kinds>
concept OneOf = (std::is_same_v<Kind, Kinds> || ...);

std::string_view name_of(const Op& operation);
bool is_composite(const Op& operation);

// Nodes never change. A pass makes new ones, and those that no result needs simply go away.
struct Node {
  Op op;
  Tensors inputs;
  std::vector<TensorType> types;
  int64_t order;  // Rises with each node made. Programs run their nodes in this order.
  Provenance provenance = current_provenance();

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  template <typename... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(op) || ...);
  }
  bool applies(Fn fn) const { return is<op::Elementwise>() && as<op::Elementwise>()->fn == fn; }
  bool is_collective(op::Collective::Kind kind) const {
    return is<op::Collective>() && as<op::Collective>()->kind == kind;
  }
};

// Adds a node after checking its operands' types, and returns its results.
Tensors emit(Op operation, Tensors inputs, Where where = {});

// Every node made from now on has at least this order.
int64_t next_node_order();

// Rethrows a failure to build `operation` with its operands' types and the caller's line.
[[noreturn]] void fail_operation(std::string_view operation, std::string_view reason,
                                 std::span<const Tensor> operands, Where where);

}  // namespace weft
