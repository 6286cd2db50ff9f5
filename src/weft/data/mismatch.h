#pragma once

#include "weft/data/batch.h"

// For batches in which each row is one prompt with its answer, as KTO's are.
namespace weft {

bool is_undesirable(const Batch& batch, int64_t row);

// Each row's prompt with the answer of another row, cut to the row's length. Within each group of
// so many rows, the answers move on by one row as in TRL, or further if that takes fewer of them to
// a copy of their own prompt. A row that would still get such an answer is left empty.
Batch with_mismatched_answers(const Batch& batch, int64_t rows_in_group);

}  // namespace weft
