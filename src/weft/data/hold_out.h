#pragma once

#include "weft/data/options.h"

namespace weft {

// Whether a record is among the share of the training data that is held out for validation. That
// follows from its text alone: so a sorted file is split evenly, rows can be added, and no copy of
// a held-out record is trained on. Saved runs count on the answer, so it can never change.
bool is_held_out(const Record& record, double fraction);

// False if the record is in the split's files, but validation_fraction gives it to the other split.
bool is_in_split(const Record& record, Split split, double fraction);
inline bool is_in_split(const Record& record, const DataOptions& options) {
  return is_in_split(record, options.split(), options.encoding.validation_fraction);
}

}  // namespace weft
