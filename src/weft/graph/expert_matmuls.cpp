#include "weft/graph/expert_matmuls.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/graph/ragged_exchange.h"

namespace weft::moe {
namespace {

constexpr Axis kRounds{"overflow_rounds"};

// Profiles then show overflow apart from the rest of the layer.
AttributedTo as_overflow() {
  const std::string layer(current_provenance().layer);
  return AttributedTo(layer.ends_with("overflow") ? layer
                      : layer.empty()             ? "overflow"
                                                  : layer + ".overflow");
}

// The experts' MLP on rows that lie beside their weights: in groups of `sizes`, or else along an
// axis that both have.
struct ExpertMlp {
  const op::Experts& op;
  ExpertWeights weights;
  Tensor sizes;
  op::GroupedDot grouped;

  Tensor matmul(const Tensor& x, const Tensor& matrix) const {
    const Axis depth = x.shape().back().axis;
    if (!op.rounding) return sizes ? emit(grouped, {x, matrix, sizes})[0] : dot(x, matrix, depth);
    op::QuantizedDot narrow = {{}, {depth}, *op.rounding};
    narrow.scales_by_powers_of_two = true;
    if (!sizes) return emit(narrow, {x, matrix})[0];
    narrow.grouped = grouped;
    return emit(narrow, {x, matrix, sizes})[0];
  }

  // Weighing the hidden values, rather than the outputs, spares the backward pass the outputs.
  Tensor operator()(const Tensor& rows, const Tensor& by_row) const {
    const Tensor x = weighted(rows, op.weighs_inputs ? by_row : Tensor());
    const auto project = [&](const Tensor& matrix, const Tensor& bias, const std::string& name) {
      const Tensor y = bias ? matmul(x, matrix) + bias : matmul(x, matrix);
      return checkpoint_name(checkpoint_name(checkpoint_name(y, "moe_" + name), name), "mlpwi");
    };
    const Tensor gate = project(weights.gate, weights.gate_bias, "mlpwi_0");
    const Tensor hidden =
        expert_unit(op.unit, gate, project(weights.up, weights.up_bias, "mlpwi_1"));
    return matmul(weighted(hidden, op.weighs_inputs ? Tensor() : by_row), weights.down);
  }
};

// Replaces each of `parts` with the entries of these experts.
void take_experts(std::initializer_list<Tensor*> parts, const Tensor& experts) {
  for (Tensor* part : parts) {
    if (*part) *part = take(*part, part->shape()[0].axis, experts);
  }
}

}  // namespace

Tensor weighted(const Tensor& x, const Tensor& weights) {
  return weights ? convert(x * weights, x.dtype()) : x;
}

Tensor plus_overflow_rounds(const Tensor& y, const Tensor& count, int64_t most, int64_t usually,
                            const std::function<Tensor(const Tensor&)>& round) {
  const AttributedTo named = as_overflow();
  const Tensor first = widened(y);
  Loop loop(kRounds(most));
  loop.run_only(count, static_cast<double>(usually));
  const Tensor total = loop.carry(first);
  loop.set_next(total, total + round(loop.index() + 1));
  loop.finish();
  return convert(loop.last(total), y.dtype());
}

Tensor LocalExperts::run(const RoutedTokens& tokens, const Load& load) const {
  const Sorting sorting(tokens.choices, experts());
  if (target_.has_grouped_matmul) return grouped(tokens, sorting, load);
  const Tensor y =
      load.room_for_one > 0 ? batched(tokens, sorting, load.room_for_one) : zeros(tokens.x.type());
  return load.room_for_one < load.most_for_one ? plus_tiles(y, tokens, sorting, load) : y;
}

Tensor LocalExperts::grouped(const RoutedTokens& tokens, const Sorting& sorting,
                             const Load& load) const {
  const Shape& slots = sorting.slots();
  const int64_t most = std::min(slots[1].size * std::min(slots[0].size, experts().size),
                                load.most_for_one * experts().size);
  const int64_t rows = std::min(most, load.buffer);
  const auto window = [&](const Tensor& first) {
    const RowMap map = sorting.window(rows, first);
    ExpertMlp mlp = {
        op_,
        weights_,
        sorting.sizes_in_window(rows, first),
        {{}, std::min(1.0, static_cast<double>(load.even) / static_cast<double>(rows))}};
    take_experts({&mlp.weights.gate_bias, &mlp.weights.up_bias}, sorting.experts_of(map));
    const Tensor by_row = tokens.weights ? map.rows_of_picks(tokens.weights) : Tensor();
    return map.tokens_of_rows(mlp(map.rows_of_tokens(tokens.x), by_row));
  };
  Tensor y = window({});
  if (rows == most) return y;
  return plus_overflow_rounds(
      y, quotient(maximum(sum_all(sorting.sizes()) - 1, 0), rows), ceil_div(most, rows) - 1,
      ceil_div(std::min(load.even, most), rows) - 1,
      [&](const Tensor& round) { return window(round * static_cast<double>(rows)); });
}

// Every expert has the same number of rows, so no weight is copied and each matmul is one call.
Tensor LocalExperts::batched(const RoutedTokens& tokens, const Sorting& sorting,
                             int64_t capacity) const {
  const RowMap map = sorting.by_capacity(capacity);
  const Shape rows = {experts(), kRows(capacity)};
  const Tensor by_row =
      tokens.weights ? split_axis(map.rows_of_picks(tokens.weights), kRows, rows) : Tensor();
  const Tensor y =
      ExpertMlp{op_, weights_}(split_axis(map.rows_of_tokens(tokens.x), kRows, rows), by_row);
  return map.tokens_of_rows(merge_axes(y, rows.axes(), kRows));
}

// The rows that the batched matmul had no room for, in tiles of one expert each. A step copies the
// weights of a few tiles, and touches only their rows.
Tensor LocalExperts::plus_tiles(const Tensor& y, const RoutedTokens& tokens, const Sorting& sorting,
                                const Load& load) const {
  // A longer tile repays the copy of its weights better, and wastes more rows.
  constexpr int64_t kLongestTile = 4096;
  constexpr int64_t kTileUnit = 128;
  constexpr int64_t kExpertsForEachTile = 8;
  const AttributedTo named = as_overflow();
  const Dim all = experts();
  const Shape& slots = sorting.slots();
  const int64_t beyond = load.most_for_one - load.room_for_one;
  const Dim tile = kRows(std::min({round_up(ceil_div(load.even, 2 * all.size), kTileUnit),
                                   kLongestTile, ceil_div(load.most_for_one, 2)}));
  const Dim tiles = Axis{"overflow_tiles"}(ceil_div(all.size, kExpertsForEachTile));
  const int64_t most_tiles =
      std::min(all.size * ceil_div(beyond, tile.size), slots.elements() / tile.size + all.size);
  const int64_t even_share = std::min(ceil_div(load.even, all.size), load.most_for_one);
  const int64_t usual_tiles =
      all.size * ceil_div(std::max<int64_t>(0, even_share - load.room_for_one), tile.size);

  const auto skipped = static_cast<double>(load.room_for_one);
  const Tensor counts = quotient(
      maximum(sorting.sizes() - skipped, 0) + static_cast<double>(tile.size - 1), tile.size);
  const Tensor firsts = running_sum(counts, all.axis) - counts;
  const Tensor steps = quotient(sum_all(counts) + static_cast<double>(tiles.size - 1), tiles.size);
  const bool is_unique = slots[0].size == 1;
  const Tensor start = is_unique ? y : widened(y);

  Loop loop(kRounds(ceil_div(most_tiles, tiles.size)));
  loop.run_only(steps, static_cast<double>(ceil_div(usual_tiles, tiles.size)));
  const Tensor total = loop.carry(start);
  const Tensor number = loop.index() * static_cast<double>(tiles.size) + iota(tiles);
  // After the last tile comes an expert out of range, which has no rows.
  const Tensor expert = run_of(number, counts);
  const Tensor slot = sorting.slot_at(
      expert, (number - take(firsts, all.axis, expert)) * static_cast<double>(tile.size) + skipped +
                  iota(tile));
  const Tensor token = token_of(slot, slots[1].size);
  ExpertMlp mlp = {op_, weights_};
  ExpertWeights& own = mlp.weights;
  take_experts({&own.gate, &own.up, &own.down, &own.gate_bias, &own.up_bias}, expert);
  const Tensor by_slot =
      tokens.weights ? merge_axes(tokens.weights, slots.axes(), kSlots) : Tensor();
  const Tensor rows = mlp(emit(op::Gather{is_unique}, {tokens.x, token})[0],
                          by_slot ? take(by_slot, kSlots, slot) : Tensor());
  loop.set_next(total,
                emit(op::ScatterAdd{is_unique}, {total, token, convert(rows, total.dtype())})[0]);
  loop.finish();
  return convert(loop.last(total), y.dtype());
}

}  // namespace weft::moe
