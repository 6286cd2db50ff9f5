#pragma once

#include "weft/jinja/value.h"

// Python's operators, with Jinja's rules for what is missing.
namespace weft::jinja {

// One of + - * / // % ** ~.
Value calculate(std::string_view operation, const Value& a, const Value& b);
// One of == != < <= > >= in, and "not in".
bool compare(std::string_view operation, const Value& a, const Value& b);
// A number without its fraction.
Value truncated(const Value& number);

// `value.name` prefers a method to an item, and `value[key]` an item to a method.
Value attribute_of(const Value& value, std::string_view name);
Value item_of(const Value& value, const Value& key);
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);

// In the order of `keys`, which has one for each item.
Values sorted(const Values& items, const Values& keys, bool is_reversed);

}  // namespace weft::jinja
