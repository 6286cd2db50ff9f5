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
struct Pullback {
  Tensors operator()(const op::Elementwise& op) const {
    const Tensor& a = in.front();
    const Tensor& b = in.back();
    switch (op.fn) {
      case Fn::kExp:
        return {g * y};
      case Fn::kLog:
        return {g / a};
      case Fn::kSqrt:
        return {g * 0.5 / y};
      case Fn::kTanh:
        return {g * (1 - y * y)};
      case Fn::kSigmoid:
        return {g * y * (1 - y)};
      case Fn::kSin:
        return {g * cos(a)};
      case Fn::kCos:
        return {-g * sin(a)};
      case Fn::kErfInv:
        return {g * (0.5 / std::numbers::inv_sqrtpi) * exp(y * y)};
      case Fn::kDivide:
        return {g / b, -g * y / b};
      case Fn::kPower:
        return {g * b * power(a, b - 1), g * y * log(a)};
      case Fn::kAdd:
        return {g, g};
      case Fn::kSubtract:
        return {g, -g};
      case Fn::kMultiply:
        return {g * b, g * a};
      case Fn::kMaximum:  // A tie goes to the second operand, so relu has slope 0 at 0.
        return route(less(b, a));
      case Fn::kMinimum:
        return route(less(a, b));
      case Fn::kSelect:
        return {Tensor(), select(a, g, 0), select(a, 0, g)};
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
    return {sum(g, op.shape.without(in[0].shape().axes()).axes())};
  }

  Tensors operator()(const op::Reshape& /*op*/) const {
    return emit(op::Reshape{in[0].shape()}, {g});
  }

  Tensors operator()(const op::Dot& op) const {
    return {dot_cotangent(op, in[0], in[1]), dot_cotangent(op, in[1], in[0])};
  }

  Tensors operator()(const op::RunningSum& op) const {
    return emit(op::RunningSum{op.axis, !op.reverse}, {g});
  }

  Tensors operator()(const op::TopK& /*op*/) const { return {}; }

  Tensors operator()(const op::Reduce& op) const {
    if (op.kind == op::Reduce::Kind::kSum) return {g};
    const Tensor is_largest = to_float(equal(in[0], y));
    return {is_largest * (g / sum(is_largest, op.axes))};
  }

  Tensors operator()(const op::Gather& op) const {
    return emit(op::ScatterAdd{op.is_unique}, {zeros(in[0].type()), in[1], g});
  }

  Tensors operator()(const op::ScatterAdd& op) const {
    return {g, Tensor(), emit(op::Gather{op.is_unique}, {g, in[1]})[0]};
  }

  Tensors operator()(const op::Slice& op) const {
    return {update_slice(zeros(in[0].type()), op.window.axis, g, in[1])};
  }

  Tensors operator()(const op::UpdateSlice& op) const {
    return {update_slice(g, op.axis, zeros(in[1].type()), in[2]),
            slice(g, in[1].shape().dim(op.axis), in[2])};
  }

  Tensors operator()(const op::Join& op) const {
    op::Cut cut = {op.axis};
    for (const Tensor& part : in) cut.parts.push_back(part.shape()[g.shape().index_of(op.axis)]);
    return emit(cut, {g});
  }

  Tensors operator()(const OneOf<op::Label, op::Convert> auto& /*op*/) const { return {g}; }
  Tensors operator()(const op::Transfer& op) const { return emit(op::Transfer{!op.to_host}, {g}); }

  // The cotangent of a value that devices share is itself shared, and whole.
  Tensors operator()(const op::Vary& op) const { return {all_reduce(g, op.group)}; }

  Tensors operator()(const op::Split& op) const {
    return {all_gather(g, in[0].shape().dim(op.axis), op.group)};
  }

  Tensors operator()(const op::Collective& op) const {
    if (in.size() > 1) fail("collectives are merged only after differentiation");
    const op::Collective::Route& route = op.routes[0];
    switch (op.kind) {
      case op::Collective::Kind::kAllGather:
        return {split_among(g, route.joined.axis, op.group)};
      case op::Collective::Kind::kReduceScatter:
        return {all_gather(g, in[0].shape().dim(route.split), op.group)};
      case op::Collective::Kind::kAllToAll:
        return {all_to_all(g, in[0].shape().dim(route.split), route.joined.axis, op.group)};
      case op::Collective::Kind::kPermute:
        return {permute(g, -op.shift, op.group)};
      case op::Collective::Kind::kAllReduce:
        break;
    }
    return {g};
  }

  Tensors operator()(const op::RaggedAllToAll& op) const {
    return {ragged_all_to_all(g, runs_of(in).reversed(),
                              {op.group, in[0].shape()[0].size, op.longest_run})};
  }

  Tensors operator()(const op::Regroup& op) const { return emit(op, {g, in[2], in[1]}); }

  Tensors operator()(const op::GroupedDot& op) const {
    const bool is_transposed = in[1].shape()[1] != in[0].shape()[1];
    return {emit(op, {g, in[1], in[2]})[0],
            emit(op::GroupedOuter{{}, op.fill},
                 {is_transposed ? g : in[0], is_transposed ? in[0] : g, in[2]})[0]};
  }

  Tensors operator()(const op::RmsNorm& op) const {
    return emit(op::RmsNormGrad{{}, op}, {in[0], in[1], g});
  }

  // A rotation's transpose is its inverse.
  Tensors operator()(const op::Rotary& op) const {
    return emit(op::Rotary{{}, op.interleaved, !op.inverse}, {g, in[1], in[2]});
  }

  Tensors operator()(const op::GatedActivation& op) const {
    return emit(op::GatedActivationGrad{{}, op}, {in[0], in[1], g});
  }

  Tensors route(const Tensor& to_first) const {
    return {select(to_first, g, 0), select(to_first, 0, g)};
  }

  // Of the two operand orders, prefers the one that needs no transposition afterwards.
  Tensor dot_cotangent(const op::Dot& op, const Tensor& operand, const Tensor& other) const {
    const op::Dot product = {other.shape().without(operand.shape().axes()).axes(), false,
                             op.is_exact};
    const Tensor cotangent = convert(g, other.dtype());
    const Tensor direct = emit(product, {cotangent, other})[0];
    return direct.shape() == operand.shape() ? direct : emit(product, {other, cotangent})[0];
  }

  const Tensors& in;
  const Tensor& y;  // The result.
  const Tensor& g;  // Its cotangent.
};

struct Linearizer {
  template <typename Kind>
  Linearized operator()(const Kind& op) const {
    if constexpr (std::is_invocable_v<Pullback, Kind>) {
      if (std::is_same_v<Kind, op::Rotary> && (wanted[1] || wanted[2])) return through_plain(op);
      const Tensors results = emit(op, in);
      return {results, [op, inputs = in, results](const Tensors& cotangents) {
                return Pullback{inputs, results[0], cotangents[0]}(op);
              }};
    } else if constexpr (std::is_base_of_v<op::Composite, Kind>) {
      return through_plain(op);
    } else {
      fail("{} has no gradient", Kind::kName);
    }
  }

  Linearized operator()(const op::Scan& op) const {
    if (!op.usual_steps) return linearize_scan(op, in, wanted);
    // The constants' gradients come later, from add_counted_gradients().
    return {emit(op, in), [constants = op.constants](Tensors cotangents) {
              cotangents.insert(cotangents.begin(), constants, Tensor());
              return cotangents;
            }};
  }

  Linearized operator()(const op::QuantizedDot& op) const {
    return linearize_quantized_dot(op, in);
  }

  Linearized operator()(const op::Cut& op) const {
    const Tensors results = emit(op, in);
    return {results, [op, results](Tensors cotangents) {
              for (size_t i = 0; i < results.size(); ++i) {
                if (!cotangents[i]) cotangents[i] = zeros(results[i].type());
              }
              const Axis first = op.parts[0].axis;
              return Tensors{rename(emit(op::Join{first}, cotangents)[0], first, op.axis)};
            }};
  }

  Linearized operator()(const op::Attention& op) const {
    Tensors results = emit(op, in);
    for (Tensor& result : results) result = checkpoint_name(result, kAttentionContext);
    return {
        results, [op, inputs = in, results](const Tensors& cotangents) {
          Tensors operands = inputs;
          operands.insert(
              operands.end(),
              {results[0], results[1], cotangents[0] ? cotangents[0] : zeros(results[0].type())});
          if (cotangents[1]) operands.push_back(cotangents[1]);
          return emit(op::AttentionGrad{{}, op.ring, op.pattern, op.split}, std::move(operands));
        }};
  }

  Linearized operator()(const op::CrossEntropy& op) const {
    if (op.with_gradients || wanted[3]) return through_plain(op);
    op::CrossEntropy fused = op;
    fused.with_gradients = true;
    fused.skips_projection = !wanted[1];
    fused.is_by_token = false;
    if (op.is_by_token) {
      // A token's weight is known only once its cotangent is, so the logits are computed again.
      return {emit(op, in), [fused, given = in](const Tensors& cotangents) {
                const Tensors results =
                    emit(fused, {given[0], given[1], given[2], given[3] * cotangents[0]});
                return Tensors(results.begin() + 2, results.end());
              }};
    }
    // The gradients come from the forward pass, while each tile of logits is at hand.
    const Tensors results = emit(fused, in);
    return {{results[0], results[1]}, [results](const Tensors& cotangents) -> Tensors {
              if (cotangents[1]) fail("cross-entropy's z-loss has no gradient of its own");
              const Tensor scale = convert(cotangents[0], results[2].dtype());
              return {results[2] * scale, results.size() > 3 ? results[3] * scale : Tensor()};
            }};
  }

  Linearized through_plain(const Op& composite) const {
    // Labels keep the operands apart when one tensor is passed twice.
    Tensors operands = in;
    Tensors sources;
    for (size_t i = 0; i < in.size(); ++i) {
      if (wanted[i]) sources.push_back(operands[i] = checkpoint_name(in[i], ""));
    }
    const Linearized linear = linearize(plain_definition(composite, operands), sources);
    return {linear.outputs, [linear, flags = wanted](const Tensors& cotangents) {
              const Tensors found = linear.pullback(cotangents);
              Tensors gradients;
              auto next = found.begin();
              for (const bool is_wanted : flags)
                gradients.push_back(is_wanted ? *next++ : Tensor());
              return gradients;
            }};
  }

  const Tensors& in;
  const std::vector<bool>& wanted;
};

}  // namespace

Linearized linearize_node(const Op& operation, const Tensors& inputs,
                          const std::vector<bool>& wanted) {
  return std::visit(Linearizer{inputs, wanted}, operation);
}

}  // namespace weft
