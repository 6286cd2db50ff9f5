#pragma once

#include "weft/decode/generate.h"

// A file of prompts, answered into another.
namespace weft {

// Throws unless `path` is empty, or a name for answers other than the input's.
void check_answer_path(const std::string& path, const std::string& input);

struct AnswerCounts {
  int64_t tokens = 0;
  int64_t cut_off = 0;
  int64_t unanswered = 0;  // Prompts that were too long.
  std::string first_failure;
};

// Writes each row with its answer, in order, as it becomes known: as JSON lines, which with no
// `path` go to the standard output; as CSV; or to a .txt file, as the answers alone.
AnswerCounts answer_file(LoadedModel& model, const PromptRows& input, const std::string& path,
                         const GenerationOptions& options);

}  // namespace weft
