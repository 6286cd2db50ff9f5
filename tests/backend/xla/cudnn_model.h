// A model of XLA's calls of cuDNN in primitives, written from the graphs that XLA and cuDNN's
// frontend build. It knows a call only by its target, settings and operands. Whatever cuDNN need
// not write is NaN, and so is everything if the call's tables are unsound.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>

#include "support/scatter_add.h"
#include "weft/base/error.h"
#include "weft/graph/function.h"
#include "weft/graph/ops.h"
#include "weft/io/json.h"

namespace weft::testing {

class CudnnModel {
 public:
  CudnnModel(const Node& node, const Tensors& in)
      : node_(node),
        kernel_(std::get<op::Kernel>(node.op)),
        settings_(parse_json(kernel_.settings).at("cudnn_fmha_backend_config")),
        in_(in),
        is_backward_(kernel_.target.ends_with("Backward")),
        mask_(settings_.at("mask_type")),
        per_row_(settings_.at("max_seg_per_batch")),
        sequences_(kSequences(size(0, 0) * per_row_)) {
    size_t next = is_backward_ ? 5 : 3;
    if (kernel_.target.find("ScaleBias") != std::string::npos) bias_ = in.at(next++);
    if (is_backward_) context_ = in.at(next++);
    const bool has_lengths = mask_.starts_with("PADDING") || per_row_ > 1;
    for (const int i : {0, 1}) {
      sides_[i].place = (i == 0 ? kQueries : kKeys)(size(i, 1));
      sides_[i].lengths = has_lengths ? laid_out(in.at(next++), {sequences_})
                                      : iota(sequences_) * 0 + number(size(i, 1));
    }
    for (const int i : {0, 1}) locate(i, per_row_ > 1 ? in.at(next++) : Tensor());
    require(next == in.size(), "it has too many operands");
    require(settings_.at("intermediate_tensor_shape").at("dimensions") ==
                Json({size(0, 0), size(0, 2), size(0, 1), size(1, 1)}),
            "its scores have another shape");
    require(size(0, 3) % 8 == 0 && size(2, 3) % 8 == 0, "its features are not a multiple of 8");
    require(per_row_ == 1 || size(2, 3) == size(1, 3),
            "its values need other offsets than its keys");
    require(size(0, 1) > 1 || size(1, 1) > 1, "it has one query and one key");
    require(!kernel_.score_function || (mask_ == "NO_MASK" && !has_lengths &&
                                        !settings_.contains("sliding_window_length")),
            "it has a score function and a mask");
  }

  Tensors results() const {
    const Dim key_heads = kKeyHeads(size(1, 2));
    const Shape heads = {key_heads, kGroup(size(0, 2) / key_heads.size)};
    const Tensor query = read(in_[0], 0, heads);
    const Tensor key = read(in_[1], 1, {key_heads});
    const Tensor value = read(in_[2], 1, {key_heads});
    const Tensor raw = dot(query, key, kFeatures) * settings_.at("fmha_scale").get<double>();
    Tensor scores = kernel_.score_function ? applied(forward_function(), {raw}) : raw;
    if (bias_) {
      const Shape pairs = {sides_[0].place, sides_[1].place};
      scores = scores + laid_out(bias_, Shape{sequences_} +
                                            (bias_.shape()[1].size == 1 ? Shape() : heads) + pairs);
    }
    const Tensor is_seen = visibility();
    scores = select(is_seen, scores, -1e30);
    const Shape statistics = Shape{sequences_} + heads + Shape{sides_[0].place};
    if (!is_backward_) {
      const Tensor peak = max(scores, {kKeys});
      const Tensor total = sum(exp(scores - peak), {kKeys});
      const Tensor sees_any = max(is_seen, {kKeys}) * is_sound_;
      const Tensor context = dot(exp(scores - peak) / total, value, kKeys);
      return {written(0, select(sees_any, context, NAN), 0, heads),
              laid_out(broadcast_to(select(sees_any, peak + log(total), NAN), statistics),
                       kernel_.results[1].shape)};
    }
    const Tensor pull = read(in_[4], 0, heads);
    const Tensor shares = exp(scores - laid_out(in_[3], statistics));
    Tensor slopes =
        shares * (dot(pull, value, kFeatures) - sum(pull * read(context_, 0, heads), {kFeatures}));
    if (kernel_.score_function) slopes = applied(*kernel_.score_function, {slopes, raw});
    return {written(0, dot(slopes, key, kKeys), 0, heads),
            written(1, dot(slopes, query, {kGroup, kQueries}), 1, {key_heads}),
            written(2, dot(shares, pull, {kGroup, kQueries}), 1, {key_heads})};
  }

 private:
  static constexpr Axis kSequences{"model_sequences"};
  static constexpr Axis kQueries{"model_queries"};
  static constexpr Axis kKeys{"model_keys"};
  static constexpr Axis kKeyHeads{"model_key_heads"};
  static constexpr Axis kGroup{"model_group"};
  static constexpr Axis kFeatures{"model_features"};
  static constexpr Axis kTokens{"model_tokens"};

  // The queries, or the keys.
  struct Side {
    Dim place;  // In a sequence.
    Tensor lengths;
    Tensor tokens;  // Of the buffer, by sequence and place.

    Tensor is_real() const { return less(iota(place), lengths); }
  };

  static double number(int64_t count) { return static_cast<double>(count); }
  static void require(bool condition, const char* otherwise) {
    if (!condition) fail("cuDNN refuses a call: {}", otherwise);
  }

  // A kernel sees memory, and no names.
  static Tensor laid_out(const Tensor& x, const Shape& shape) {
    return emit(op::Reshape{shape}, {x})[0];
  }

  static Tensor applied(const Function& function, const Tensors& arguments) {
    const Shape& shape = arguments[0].shape();
    TensorMap bound;
    for (size_t i = 0; i < function.inputs.size(); ++i)
      bound[function.inputs[i]] = broadcast_to(arguments.at(i), shape);
    return replay(function.outputs, bound, [&](const Node& node, const Tensors& inputs) {
      return Tensors{broadcast_to(emit(node.op, inputs)[0], shape)};
    })[0];
  }

  int64_t size(int operand, int axis) const { return in_[operand].shape()[axis].size; }

  // Sequences lie in order and apart, within the buffer, with the empty ones last.
  void locate(int operand, const Tensor& offsets) {
    Side& side = sides_[operand];
    Tensor starts = iota(sequences_) * number(side.place.size);
    Tensor is_sound = less(-1, side.lengths) * less(side.lengths, number(side.place.size + 1));
    if (offsets) {
      const int64_t width = size(operand, 2) * size(operand, 3);
      const Tensor table = laid_out(offsets, {kSequences(sequences_.size + 1)});
      const Tensor own = slice(table, sequences_, 0);
      const Tensor next = slice(table, sequences_, 1);
      const double end = number(in_[operand].shape().elements());
      starts = quotient(own, width);
      is_sound = is_sound * equal(remainder(own, width), 0) * less(next, end + 1) *
                 less(own + side.lengths * number(width), next + 1) *
                 maximum(less(0, side.lengths), equal(own, end));
    }
    is_sound_ = is_sound_ * equal(sum_all(logical_not(is_sound)), 0);
    side.tokens = broadcast_to(starts + iota(side.place), {sequences_, side.place});
  }

  Tensor visibility() const {
    const Tensor lead = iota(sides_[0].place) - iota(sides_[1].place);
    Tensor is_seen = sides_[0].is_real() * sides_[1].is_real();
    if (mask_.ends_with("CAUSAL")) is_seen = is_seen * less(-1, lead);
    if (settings_.contains("sliding_window_length"))
      is_seen = is_seen * less(lead, settings_.at("sliding_window_length").get<double>());
    return is_seen;
  }

  // XLA takes it from the forward call whose second result the gradient is given.
  const Function& forward_function() const {
    if (!is_backward_) return *kernel_.score_function;
    const Tensor& statistics = node_.inputs[3];
    const auto* forward = statistics.node().as<op::Kernel>();
    require(forward != nullptr && statistics.index() == 1 && forward->score_function,
            "its forward call cannot be found");
    return *forward->score_function;
  }

  // Tokens past a sequence's end are read and multiplied too, by zeros.
  Tensor read(const Tensor& x, int side, const Shape& heads) const {
    const Shape& shape = x.shape();
    const Shape flat =
        Shape{kTokens(shape[0].size * shape[1].size)} + heads + Shape{kFeatures(shape[3].size)};
    return take(laid_out(x, flat), kTokens, sides_[side].tokens);
  }

  Tensor written(int result, const Tensor& x, int side, const Shape& heads) const {
    const Shape& declared = kernel_.results[result].shape;
    const Shape stored = declared.ordered(kernel_.memory_orders.at(result));
    require(stored == Shape{declared[0], declared[2], declared[1], declared[3]},
            "a result is not stored by token");
    const Dim tokens = kTokens(stored[0].size * stored[1].size);
    const Tensor targets = select(sides_[side].is_real(), sides_[side].tokens, -1);
    const Tensor writes = sum(equal(iota(tokens), targets), targets.shape().axes());
    const Shape flat = Shape{tokens} + heads + Shape{kFeatures(stored[3].size)};
    const Tensor sums = scatter_add(zeros({x.dtype(), flat}), kTokens, targets, x);
    return broadcast_to(
        laid_out(broadcast_to(select(equal(writes, 1) * is_sound_, sums, NAN), flat), stored),
        declared);
  }

  const Node& node_;
  const op::Kernel& kernel_;
  Json settings_;
  const Tensors& in_;
  bool is_backward_;
  std::string mask_;
  int64_t per_row_;
  Dim sequences_;
  Tensor bias_;
  Tensor context_;
  std::array<Side, 2> sides_ = {};
  Tensor is_sound_ = scalar(1, DType::kInt32);
};

}  // namespace weft::testing
