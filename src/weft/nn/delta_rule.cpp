#include "weft/nn/delta_rule.h"

#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

constexpr Axis kChunks{"chunks"};
// Two tokens of a chunk.
constexpr Axis kNow{"now"};
constexpr Axis kThen{"then"};
constexpr Axis kBetween{"between"};

constexpr double kNever = -1e30;

Tensor as_earlier(const Tensor& x) { return rename(x, kNow, kThen); }

Tensor chained(const Tensor& a, const Tensor& b) {
  return exact_dot(rename(a, kThen, kBetween), rename(b, kNow, kBetween), {kBetween});
}

// The inverse of 1 + `lower`, which is zero on and above its diagonal. Each round doubles the
// blocks along the diagonal that are done; a series in its powers would lose every digit.
Tensor inverse_of_one_plus(const Tensor& lower) {
  const Tensor now = iota(lower.shape().dim(kNow));
  const Tensor then = iota(lower.shape().dim(kThen));
  const auto joining = [&](int64_t size) {
    return select(equal(quotient(now, 2 * size), quotient(then, 2 * size)) -
                      equal(quotient(now, size), quotient(then, size)),
                  lower, 0);
  };
  Tensor inverse = to_float(equal(now, then)) - joining(1);
  for (int64_t size = 2; size < now.shape().elements(); size *= 2)
    inverse = inverse - chained(chained(inverse, joining(size)), inverse);
  return inverse;
}

}  // namespace

DeltaRuleResult gated_delta_rule(const DeltaRuleInputs& inputs, const Tensor& state,
                                 int64_t chunk) {
  const Dim length = inputs.key.shape().dim(kLength);
  const Dim within = kNow(std::min(chunk, length.size));
  const Dim chunks = kChunks(ceil_div(length.size, within.size));
  const auto chunked = [&](const Tensor& x) {
    const Tensor parts =
        split_axis(resized(x, kLength(chunks.size * within.size)), kLength, {chunks, within});
    const Shape outer = Shape{chunks} + parts.shape().only({kBatch, kHeads}) + Shape{within};
    return broadcast_to(parts, outer + parts.shape().without(outer.axes()));
  };
  const Tensor query = chunked(inputs.query);
  const Tensor key = chunked(inputs.key);
  const Tensor strength = chunked(inputs.strength);
  const Tensor log_decay = running_sum(chunked(inputs.log_decay), kNow);
  const Tensor now = iota(within);
  // The last chunk's filling neither decays nor writes, and goes on from the last token.
  const Tensor last_position =
      pick(inputs.positions, kLength, static_cast<double>(length.size - 1));
  const Tensor beyond =
      iota(chunks) * static_cast<double>(within.size) + now - static_cast<double>(length.size - 1);
  const Tensor positions =
      select(less(0, beyond), last_position + beyond, chunked(inputs.positions));

  // What is left, at each token, of the state before the chunk and of each earlier token's writing.
  const Tensor of_state = select(less(now, positions), exp(log_decay), 0);
  const Tensor distance = now - as_earlier(now);
  const Tensor is_reached = less(-1, distance) * logical_not(less(positions, distance));
  const Tensor of_token = exp(select(is_reached, log_decay - as_earlier(log_decay), kNever));

  const Tensor overlap = dot(key, as_earlier(key), kHeadDim) * of_token * strength;
  const Tensor inverse = inverse_of_one_plus(select(less(0, distance), overlap, 0));
  const auto solved = [&](const Tensor& x) { return dot(inverse, as_earlier(x), kThen); };
  const Tensor written = solved(chunked(inputs.value) * strength);
  const Tensor erasing = solved(key * (strength * of_state));
  const Tensor reading = dot(query, as_earlier(key), kHeadDim) * of_token;
  const Tensor reading_state = query * of_state;
  const auto last = static_cast<double>(within.size - 1);
  const Tensor keeping = pick(of_state, kNow, last);
  const Tensor writing = as_earlier(key) * pick(of_token, kNow, last);

  Loop loop(chunks);
  const Tensor before = loop.carry(state);
  const Tensor change =
      as_earlier(loop.slice(written) - dot(loop.slice(erasing), before, kHeadDim));
  const Tensor output =
      dot(loop.slice(reading_state), before, kHeadDim) + dot(loop.slice(reading), change, kThen);
  const Tensor after = before * loop.slice(keeping) + dot(loop.slice(writing), change, kThen);
  loop.set_next(before,
                with_logical_axes(broadcast_to(after, before.shape()),
                                  {{kBatch, "activation_batch"}, {kHeads, "activation_heads"}}));
  loop.collect(output);
  loop.finish();

  const Tensor outputs =
      move_last(loop.stacked(output), {kBatch, kChunks, kNow, kHeads, kValueDim});
  return {resized(merge_axes(outputs, {kChunks, kNow}, kLength), length), loop.last(before)};
}

}  // namespace weft
