#pragma once

#include "weft/chat/conversation.h"
#include "weft/data/examples/example.h"
#include "weft/data/examples/row_fields.h"

namespace weft {

struct ShapeOptions {
  bool has_preferences = false;
  bool has_labels = false;      // Each row is one answer, which KTO learns or avoids.
  bool makes_messages = false;  // Of a prompt and an answer that would be joined as they are.
  bool reads_images = false;
  bool refuses_stray_images = false;  // Beside a message's content.
  RowReading reading = RowReading::kEveryField;
  bool needs_answer = true;  // A conversation that is to be continued need have none.
};

// Whether a row with such fields can be an example.
bool has_shape(const RowFields& row, const ShapeOptions& options);

// Gives the example its prompt, answers and variables, and refuses a row that would lose text.
void read_shape(RowFields& row, const ShapeOptions& options, const PartReading& parts,
                Example& example);

}  // namespace weft
