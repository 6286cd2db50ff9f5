#pragma once

#include <optional>

#include "weft/base/text.h"
#include "weft/io/json.h"

// The labels of KTO's unpaired rows, which say whether an answer is desirable.
namespace weft {

// Which of a row's fields has the usual name of a label.
std::optional<size_t> find_label(const Strings& fields);

// Takes true, 1, "yes", "good" and the like, and their opposites. Nothing for any other value.
std::optional<bool> parse_label(const OrderedJson& value);

// Whether a row is a prompt with one answer, or a conversation, and has such a label.
bool is_unpaired_preference(const OrderedJson& row);

}  // namespace weft
