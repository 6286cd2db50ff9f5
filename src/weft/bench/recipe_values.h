#pragma once

#include "weft/bench/recipe.h"
#include "weft/io/json_fwd.h"

// The kinds of value in a recipe. Each throws an Error for the caller to say where.
namespace weft::bench {

std::string text_of(const Json& value);
// One text stands for a list of one.
Strings texts_of(const Json& value);
int64_t count_of(const Json& value, int64_t most);
bool flag_of(const Json& value);
std::string choice_of(const Json& value, const Strings& choices);
// One that is safe as a file's.
std::string name_of(const Json& value);
// With its names in lower case, and each one of `known`.
Json fields_of(const Json& value, const Strings& known);
// Weft's keys, with their values as arguments would give them.
TextMap keys_of(const Json& value);
// A password in one is masked from then on, wherever it is logged or recorded.
TextMap variables_of(const Json& value);
// Kubernetes' labels, with their values.
TextMap labels_of(const Json& value);
Strings launcher_arguments_of(const Json& value);

}  // namespace weft::bench
