#pragma once

#include "weft/io/json_fwd.h"

// A column of structs gives each the fields of all the others, as nulls: one tool gets the
// parameters of the rest, and one call their arguments.
namespace weft {

// Whether a row of JSON has nulls that only an export from such a table explains.
bool has_padding_nulls(const OrderedJson& row);

// Leaves the row's own fields, the nulls that a tool's schema calls for, and all within JSON text.
// Parses the values of Arrow's JSON type, whose nulls are real too.
void drop_padding_nulls(OrderedJson& row);

}  // namespace weft
