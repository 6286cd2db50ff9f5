#pragma once

#include "weft/graph/tensor.h"

// Moving tokens to rows that are ordered by expert, and back.
namespace weft::moe {

inline constexpr Axis kTokens{"tokens"};
inline constexpr Axis kPicks{"token_picks"};
inline constexpr Axis kSlots{"slots"};  // A pick of a token.
inline constexpr Axis kRows{"sorted_rows"};

// With a first axis of one element, as for tokens of one pick.
Tensor once(const Tensor& x);

// Which slot each row of a buffer holds, and the reverse. An index out of range is none.
struct RowMap {
  Shape slots;  // [picks, tokens]
  Tensor slot_of_row;
  Tensor row_of_slot;

  Tensor rows_of_tokens(const Tensor& x) const;
  // Each token gets the sum of its rows.
  Tensor tokens_of_rows(const Tensor& rows) const;
  // `x` is [picks, tokens].
  Tensor rows_of_picks(const Tensor& x) const;
};

// The token of each slot, or -1 for a slot of -1.
Tensor token_of(const Tensor& slot, int64_t tokens);

// The slots in the order of their experts. Picks of none come last.
class Sorting {
 public:
  // `choices` is [picks, tokens], and counts from 1. Whatever names none of `experts` is none.
  Sorting(const Tensor& choices, Dim experts);

  const Shape& slots() const { return slots_; }
  // Each expert's slots.
  const Tensor& sizes() const { return sizes_; }

  // `rows` slots of that order, from `first` on or else from its start. Rows past the experts'
  // may hold anything.
  RowMap window(int64_t rows, const Tensor& first = {}) const;
  Tensor sizes_in_window(int64_t rows, const Tensor& first = {}) const;
  Tensor experts_of(const RowMap& map) const;

  // The first `capacity` slots of each expert in turn, with empty rows where it has fewer.
  RowMap by_capacity(int64_t capacity) const;

  // The slot that is `rank` among those of `expert`, or -1 if it has too few.
  Tensor slot_at(const Tensor& expert, const Tensor& rank) const;

 private:
  Tensor starts() const;

  Shape slots_;
  Dim experts_;
  Tensor keys_;
  Tensor order_;   // The slot at each place.
  Tensor places_;  // The place of each slot.
  Tensor sizes_;
};

}  // namespace weft::moe
