#include "weft/graph/expert_rows.h"

#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/node.h"
#include "weft/graph/ops.h"

namespace weft::moe {
namespace {

Tensor token_of_row(const RowMap& map) {
  return once(token_of(map.slot_of_row, map.slots[1].size));
}
Tensor rows_of_token(const RowMap& map) { return split_axis(map.row_of_slot, kSlots, map.slots); }

}  // namespace

Tensor once(const Tensor& x) { return broadcast_to(x, Shape{Axis{"once"}(1)} + x.shape()); }

Tensor token_of(const Tensor& slot, int64_t tokens) {
  return select(less(slot, 0), -1, remainder(maximum(slot, 0), tokens));
}

Tensor RowMap::rows_of_tokens(const Tensor& x) const {
  return emit(op::Regroup{}, {x, token_of_row(*this), rows_of_token(*this)})[0];
}

Tensor RowMap::tokens_of_rows(const Tensor& rows) const {
  return emit(op::Regroup{}, {rows, rows_of_token(*this), token_of_row(*this)})[0];
}

Tensor RowMap::rows_of_picks(const Tensor& x) const {
  return emit(op::Regroup{},
              {merge_axes(x, slots.axes(), kSlots), once(slot_of_row), once(row_of_slot)})[0];
}

Sorting::Sorting(const Tensor& choices, Dim experts) : slots_(choices.shape()), experts_(experts) {
  const auto none = static_cast<double>(experts.size);
  const Tensor index = merge_axes(choices, slots_.axes(), kSlots) - 1;
  keys_ = select(less(index, 0), none, minimum(index, none));
  order_ = sort_order(keys_);
  places_ = sort_order(order_);
  sizes_ = sum(equal(iota(experts), keys_), {kSlots});
}

Tensor Sorting::starts() const { return running_sum(sizes_, experts_.axis) - sizes_; }

RowMap Sorting::window(int64_t rows, const Tensor& first) const {
  const Tensor order = rename(order_, kSlots, kRows);
  if (!first) return {slots_, resized(order, kRows(rows)), places_};
  const Tensor padded = resized(order, kRows(round_up(slots_.elements(), rows)));
  return {slots_, slice(padded, kRows(rows), first), places_ - first};
}

Tensor Sorting::sizes_in_window(int64_t rows, const Tensor& first) const {
  if (!first && rows >= slots_[1].size * std::min(slots_[0].size, experts_.size)) return sizes_;
  const Tensor start = first ? starts() - first : starts();
  const auto within = [&](const Tensor& row) {
    return minimum(maximum(row, 0), static_cast<double>(rows));
  };
  return within(start + sizes_) - within(start);
}

Tensor Sorting::experts_of(const RowMap& map) const { return take(keys_, kSlots, map.slot_of_row); }

RowMap Sorting::by_capacity(int64_t capacity) const {
  const Tensor slots = slot_at(iota(experts_), iota(kRows(capacity)));
  const Tensor rank = places_ - take(starts(), experts_.axis, keys_);
  const auto room = static_cast<double>(capacity);
  // A pick of none gets a row past the last.
  return {slots_, merge_axes(slots, {experts_.axis, kRows}, kRows),
          select(less(rank, room), keys_ * room + rank, -1)};
}

Tensor Sorting::slot_at(const Tensor& expert, const Tensor& rank) const {
  const Tensor place = take(starts(), experts_.axis, expert) + rank;
  const Tensor is_there = less(rank, take(sizes_, experts_.axis, expert));
  return broadcast_to(select(is_there, take(order_, kSlots, place), -1), place.shape());
}

}  // namespace weft::moe
