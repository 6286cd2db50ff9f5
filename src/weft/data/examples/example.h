#pragma once

#include "weft/data/examples/image_roots.h"
#include "weft/data/record.h"
#include "weft/io/json.h"

namespace weft {

// An example for fine-tuning. Its prompt and answers are all text, or all lists of canonical
// messages.
struct Example {
  struct Image {
    std::string contents;
    std::string path;  // If the contents are yet to be read.
  };

  OrderedJson prompt;                // Null for two texts that have it as their common start.
  std::vector<OrderedJson> answers;  // One, or the chosen and the rejected.
  bool is_undesirable = false;       // The label of KTO's one answer.
  bool has_blank_answer = false;     // Then it is left out, and counted.
  OrderedJson variables = OrderedJson::object();  // Further ones for the chat template.
  std::vector<Image> images;
  ImageRoots image_roots;
  std::string where;
};

// Takes a path, a data URL or a file's bytes; a list of those; or an object that holds one.
void add_images(const OrderedJson& value, Example& example);

// Tells a record of an example where it is from, and reads the images that it names from `file`.
void locate_example(Record& record, const std::string& file, const std::string& where);

}  // namespace weft
