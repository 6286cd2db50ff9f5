#include "weft/graph/gradient_rules.h"

#include <numbers>

#include "weft/base/error.h"
#include "weft/graph/collectives.h"
#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/graph/plain.h"
#include "weft/graph/quantized.h"
#include "weft/graph/ragged_exchange.h"

namespace weft {
namespace {

// Gives the cotangents of an operation's operands from that of its one result.
class Pullback {
 public:
  Pullback(const Tensors& inputs, const Tensor& result, const Tensor& cotangent)
      : in_(inputs), y_(result), g_(cotangent) {}

  Tensors operator()(const op::Elementwise& op) const {
    const Tensor& a = in_.front();
    const Tensor& b = in_.back();
    switch (op.fn) {
      case Fn::kExp:
        return {g_ * y_};
      case Fn::kLog:
        return {g_ / a};
      case Fn::kSqrt:
        return {g_ * 0.5 / y_};
      case Fn::kTanh:
        return {g_ * (1 - y_ * y_)};
      case Fn::kSigmoid:
        return {g_ * y_ * (1 - y_)};
      case Fn::kSin:
        return {g_ * cos(a)};
      case Fn::kCos:
        return {-g_ * sin(a)};
      case Fn::kErfInv:
        return {g_ * (0.5 / std::numbers::inv_sqrtpi) * exp(y_ * y_)};
      case Fn::kDivide:
        return {g_ / b, -g_ * y_ / b};
      case Fn::kPower:
        return {g_ * b * power(a, b - 1), g_ * y_ * log(a)};
      case Fn::kAdd:
        return {g_, g_};
      case Fn::kSubtract:
        return {g_, -g_};
      case Fn::kMultiply:
        return {g_ * b, g_ * a};
      case Fn::kMaximum:  // A tie goes to the second operand, so relu has slope 0 at 0.
        return route(less(b, a));
      case Fn::kMinimum:
        return route(less(a, b));
      case Fn::kSelect:
        return {Tensor(), select(a, g_, 0), select(a, 0, g_)};
      case Fn::kRound:
      case Fn::kBinade:
      case Fn::kLess:
      case Fn::kEqual:
      case Fn::kQuotient:
      case Fn::kToFloat:
        break;
    }
    return {};
  }

  Tensors operator()(const op::Broadcast& op) const {
    return {sum(g_, op.shape.without(in_[0].shape().axes()).axes())};
  }

  Tensors operator()(const op::Reshape& /*op*/) const {
    return emit(op::Reshape{in_[0].shape()}, {g_});
  }

  Tensors operator()(const op::Dot& op) const {
    return {dot_cotangent(op, in_[0], in_[1]), dot_cotangent(op, in_[1], in_[0])};
  }

  Tensors operator()(const op::RunningSum& op) const {
    return emit(op::RunningSum{op.axis, !op.reverse}, {g_});
  }

  Tensors operator()(const op::TopK& /*op*/) const { return {}; }

  Tensors operator()(const op::Reduce& op) const {
    if (op.kind == op::Reduce::Kind::kSum) return {g_};
    const Tensor is_largest = to_float(equal(in_[0], y_));
    return {is_largest * (g_ / sum(is_largest, op.axes))};
  }

  Tensors operator()(const op::Gather& op) const {
    return emit(op::ScatterAdd{op.is_unique}, {zeros(in_[0].type()), in_[1], g_});
  }

  Tensors operator()(const op::ScatterAdd& op) const {
    return {g_, Tensor(), emit(op::Gather{op.is_unique}, {g_, in_[1]})[0]};
  }

  Tensors operator()(const op::Slice& op) const {
    return {update_slice(zeros(in_[0].type()), op.window.axis, g_, in_[1])};
  }

  Tensors operator()(const op::UpdateSlice& op) const {
    return {update_slice(g_, op.axis, zeros(in_[1].type()), in_[2]),
            slice(g_, in_[1].shape().dim(op.axis), in_[2])};
  }

  Tensors operator()(const op::Join& op) const {
    op::Cut cut = {op.axis};
    for (const Tensor& part : in_) cut.parts.push_back(part.shape()[g_.shape().index_of(op.axis)]);
    return emit(cut, {g_});
  }

  Tensors operator()(const op::Label& /*op*/) const { return {g_}; }
  Tensors operator()(const op::Convert& /*op*/) const { return {g_}; }
  Tensors operator()(const op::Transfer& op) const { return emit(op::Transfer{!op.to_host}, {g_}); }

  // The cotangent of a value that devices share is itself shared, and whole.
  Tensors operator()(const op::Vary& op) const { return {all_reduce(g_, op.group)}; }

  Tensors operator()(const op::Split& op) const {
    return {all_gather(g_, in_[0].shape().dim(op.axis), op.group)};
  }

  Tensors operator()(const op::Collective& op) const {
    if (in_.size() > 1) fail("collectives are merged only after differentiation");
    const op::Collective::Route& route = op.routes[0];
    switch (op.kind) {
      case op::Collective::Kind::kAllGather:
        return {split_among(g_, route.joined.axis, op.group)};
      case op::Collective::Kind::kReduceScatter:
        return {all_gather(g_, in_[0].shape().dim(route.split), op.group)};
      case op::Collective::Kind::kAllToAll:
        return {all_to_all(g_, in_[0].shape().dim(route.split), route.joined.axis, op.group)};
      case op::Collective::Kind::kPermute:
        return {permute(g_, -op.shift, op.group)};
      case op::Collective::Kind::kAllReduce:
        break;
    }
    return {g_};
  }

  Tensors operator()(const op::RaggedAllToAll& op) const {
    return {ragged_all_to_all(g_, runs_of(in_).reversed(),
                              {op.group, in_[0].shape()[0].size, op.longest_run})};
  }

  Tensors operator()(const op::Regroup& op) const { return emit(op, {g_, in_[2], in_[1]}); }

  Tensors operator()(const op::GroupedDot& op) const {
    const bool is_transposed = in_[1].shape()[1] != in_[0].shape()[1];
    return {emit(op, {g_, in_[1], in_[2]})[0],
            emit(op::GroupedOuter{{}, op.fill},
                 {is_transposed ? g_ : in_[0], is_transposed ? in_[0] : g_, in_[2]})[0]};
  }

  Tensors operator()(const op::RmsNorm& op) const {
    return emit(op::RmsNormGrad{{}, op}, {in_[0], in_[1], g_});
  }

  // A rotation's transpose is its inverse.
  Tensors operator()(const op::Rotary& op) const {
    return emit(op::Rotary{{}, op.interleaved, !op.inverse}, {g_, in_[1], in_[2]});
  }

  Tensors operator()(const op::GatedActivation& op) const {
    return emit(op::GatedActivationGrad{{}, op}, {in_[0], in_[1], g_});
  }

 private:
  Tensors route(const Tensor& to_first) const {
    return {select(to_first, g_, 0), select(to_first, 0, g_)};
  }

  // Of the two operand orders, prefers the one that needs no transposition afterwards.
  Tensor dot_cotangent(const op::Dot& op, const Tensor& operand, const Tensor& other) const {
    const op::Dot product = {other.shape().without(operand.shape().axes()).axes(), false,
                             op.is_exact};
    const Tensor cotangent = convert(g_, other.dtype());
    const Tensor direct = emit(product, {cotangent, other})[0];
    return direct.shape() == operand.shape() ? direct : emit(product, {other, cotangent})[0];
  }

  const Tensors& in_;
  const Tensor& y_;
  const Tensor& g_;
};

class Linearizer {
 public:
  Linearizer(const Tensors& inputs, const std::vector<bool>& wanted)
      : in_(inputs), wanted_(wanted) {}

  template <typename Kind>
  Linearized operator()(const Kind& op) const {
    if constexpr (std::is_invocable_v<Pullback, Kind>) {
      if (std::is_same_v<Kind, op::Rotary> && (wanted_[1] || wanted_[2])) return through_plain(op);
      const Tensors results = emit(op, in_);
      return {results, [op, inputs = in_, results](const Tensors& cotangents) {
                return Pullback(inputs, results[0], cotangents[0])(op);
              }};
    } else if constexpr (std::is_base_of_v<op::Composite, Kind>) {
      return through_plain(op);
    } else {
      fail("{} has no gradient", Kind::kName);
    }
  }

  Linearized operator()(const op::Scan& op) const {
    if (!op.usual_steps) return linearize_scan(op, in_, wanted_);
    // The constants' gradients come later, from add_counted_gradients().
    return {emit(op, in_), [constants = op.constants](Tensors cotangents) {
              cotangents.insert(cotangents.begin(), constants, Tensor());
              return cotangents;
            }};
  }

  Linearized operator()(const op::QuantizedDot& op) const {
    return linearize_quantized_dot(op, in_);
  }

  Linearized operator()(const op::Cut& op) const {
    const Tensors results = emit(op, in_);
    return {results, [op, results](Tensors cotangents) {
              for (size_t i = 0; i < results.size(); ++i) {
                if (!cotangents[i]) cotangents[i] = zeros(results[i].type());
              }
              const Axis first = op.parts[0].axis;
              return Tensors{rename(emit(op::Join{first}, cotangents)[0], first, op.axis)};
            }};
  }

  Linearized operator()(const op::Attention& op) const {
    Tensors results = emit(op, in_);
    for (Tensor& result : results) result = checkpoint_name(result, kAttentionContext);
    return {
        results, [op, inputs = in_, results](const Tensors& cotangents) {
          Tensors operands = inputs;
          operands.insert(
              operands.end(),
              {results[0], results[1], cotangents[0] ? cotangents[0] : zeros(results[0].type())});
          if (cotangents[1]) operands.push_back(cotangents[1]);
          return emit(op::AttentionGrad{{}, op.ring, op.pattern, op.split}, std::move(operands));
        }};
  }

  Linearized operator()(const op::CrossEntropy& op) const {
    if (op.with_gradients || wanted_[3]) return through_plain(op);
    op::CrossEntropy fused = op;
    fused.with_gradients = true;
    fused.skips_projection = !wanted_[1];
    fused.is_by_token = false;
    if (op.is_by_token) {
      // A token's weight is known only once its cotangent is, so the logits are computed again.
      return {emit(op, in_), [fused, in = in_](const Tensors& cotangents) {
                const Tensors results = emit(fused, {in[0], in[1], in[2], in[3] * cotangents[0]});
                return Tensors(results.begin() + 2, results.end());
              }};
    }
    // The gradients come from the forward pass, while each tile of logits is at hand.
    const Tensors results = emit(fused, in_);
    return {{results[0], results[1]}, [results](const Tensors& cotangents) -> Tensors {
              if (cotangents[1]) fail("cross-entropy's z-loss has no gradient of its own");
              const Tensor scale = convert(cotangents[0], results[2].dtype());
              return {results[2] * scale, results.size() > 3 ? results[3] * scale : Tensor()};
            }};
  }

 private:
  Linearized through_plain(const Op& composite) const {
    // Labels keep the operands apart when one tensor is passed twice.
    Tensors operands = in_;
    Tensors sources;
    for (size_t i = 0; i < in_.size(); ++i) {
      if (wanted_[i]) sources.push_back(operands[i] = checkpoint_name(in_[i], ""));
    }
    const Linearized linear = linearize(plain_definition(composite, operands), sources);
    return {linear.outputs, [linear, wanted = wanted_](const Tensors& cotangents) {
              const Tensors found = linear.pullback(cotangents);
              Tensors gradients;
              auto next = found.begin();
              for (const bool is_wanted : wanted)
                gradients.push_back(is_wanted ? *next++ : Tensor());
              return gradients;
            }};
  }

  const Tensors& in_;
  const std::vector<bool>& wanted_;
};

}  // namespace

Linearized linearize_node(const Op& operation, const Tensors& inputs,
                          const std::vector<bool>& wanted) {
  return std::visit(Linearizer(inputs, wanted), operation);
}

}  // namespace weft
