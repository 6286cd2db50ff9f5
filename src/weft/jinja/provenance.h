#pragma once

#include <optional>

#include "weft/jinja/value.h"

// How marks follow a text through a template, so that its output shows where each part came from.
// A result that is a new value gets the marks of what it was made of; any other has its own.
namespace weft::jinja {

// Adds the marks of `value`, which was written at these bytes of a longer text.
void add_marks(Marks& marks, const Value& value, size_t begin, size_t end);

// Of `a + b` or `a ~ b`.
void mark_sum(Value& sum, const Value& a, const Value& b);
// Of a slice, a filter or a method. A part of the subject keeps the marks in that part, and any
// other text is marked throughout.
Value marked(Value result, const Value& subject, const Arguments& arguments = {});

// The origin of a message's role, or else of its content. Nothing for another value.
std::optional<int32_t> origin_of_message(const Value& value);

}  // namespace weft::jinja
