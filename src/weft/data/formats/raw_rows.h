#pragma once

#include "weft/base/function_ref.h"
#include "weft/data/record.h"
#include "weft/io/json.h"

namespace weft {

// Visits the rows of a CSV, JSON, Parquet or Arrow file with all of their fields, for as long as
// `visit` returns true. It passes over bad rows, and visits nothing in a file of another format.
void visit_raw_rows(const DataFile& file, FunctionRef<bool(const OrderedJson& row)> visit);

}  // namespace weft
