#pragma once

#include "weft/data/prompts.h"
#include "weft/job/job_spec.h"

// Data that is named beside a model, and read in the way that suits both.
namespace weft {

// Not counting the template that a family lends to its base models.
bool has_own_chat_template(const ChatOptions& options, const Tokenizer& tokenizer);

// Adds the keys that score a file, a pattern, a folder or a Hub data set. Unless the user has said,
// its first row tells whether it holds documents, examples or preferences. Gives the keys for that.
Strings use_data_to_score(const std::string& data, Split split, ConfigSources& sources);

// A file of prompts, for a job that decodes. A fine-tuned run reads rows as it was trained to.
PromptRows read_prompts_for(const JobSpec& job, const std::string& path);

}  // namespace weft
