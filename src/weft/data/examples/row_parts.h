#pragma once

#include "weft/data/examples/row_shapes.h"

namespace weft {

// Reads one field of a row, and counts it as used. Errors name the field.
struct PartReader {
  std::string text(RowFields::Field& field) const;
  // Canonical ones, of a list or its JSON.
  OrderedJson messages(RowFields::Field& field) const;
  OrderedJson text_or_messages(RowFields::Field& field) const;
  // The messages of earlier turns, which may be given as pairs of a question and its answer.
  OrderedJson history(RowFields::Field& field) const;
  OrderedJson canonical(const std::string& name, const OrderedJson& list) const;

  const ShapeOptions& options;
  const PartReading& parts;
};

// Whether it is a message or a list of them, or the JSON of either.
bool holds_messages(const OrderedJson& value);

// Whether it is text to which a chat template has been applied already.
bool is_formatted(const OrderedJson& value);

// Text becomes one message, and messages stay as they are.
OrderedJson as_messages(OrderedJson part, const char* role);

}  // namespace weft
