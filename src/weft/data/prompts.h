#pragma once

#include <optional>
#include <vector>

#include "weft/chat/conversation.h"
#include "weft/data/options.h"

// Data as questions for a model: each example up to its last answer, which becomes the reference.
namespace weft {

struct Prompt {
  // The text, or the last message.
  std::string last_words() const;

  std::string text;                          // It is continued as it is, unless there is
  std::optional<Conversation> conversation;  // this, which goes through the chat template.
  Strings images;                            // Files' contents.
  std::optional<std::string> reference;      // The model never sees it.
  std::string where;                         // For messages.
};

// The first so many examples of a split that have a prompt and a text for an answer. Of a pair,
// that is the chosen one.
std::vector<Prompt> answered_prompts(const DataOptions& options, int64_t most);

struct PromptRows {
  std::vector<Prompt> prompts;
  std::vector<OrderedJson> rows;  // As the file has them. A line of text is {"prompt": ...}.
};

// Lines of text, or rows as fine-tuning reads them under `options`, with or without their answers.
// "-" is the standard input.
PromptRows read_prompts(const std::string& path, const DataOptions& options);
// The fields of that file's first row. None for lines of text.
Strings prompt_file_fields(const std::string& path);

// Puts marks for those of so many images that the messages have no place for before the user's
// first words.
void add_image_marks(OrderedJson& messages, const ImageMarkers& markers, int64_t images);

}  // namespace weft
