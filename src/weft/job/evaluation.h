#pragma once

#include "weft/decode/evaluate.h"
#include "weft/job/job_spec.h"

// What `weft eval` measures of a model.
namespace weft {

struct ScoringRequest {
  Split split = Split::kEval;
  int64_t rows = 0;  // 0 is all.
  // The examples to generate an answer for. By default, as many as were scored.
  std::optional<int64_t> answers;
  int64_t samples = 0;  // So many of the first answers are kept.
};

struct SampleAnswer {
  std::string prompt;  // Of a conversation, the last message.
  std::string generated;
  std::string reference;
};

struct ModelScores {
  double exact_match() const {
    return static_cast<double>(exact_answers) / static_cast<double>(std::max<int64_t>(1, answers));
  }

  Evaluation tokens;  // Empty for preferences.
  // Greedy answers to prompts, and those that equal the data's but for white space at either end.
  int64_t answers = 0;
  int64_t exact_answers = 0;
  std::vector<SampleAnswer> samples;
};

// A configuration of Job::kEvaluate, set to read the split once and whole. Throws if it has no
// data.
Config settle_for_scoring(Config config, Split split, Processes& processes);

// Loads the weights of such a configuration, settled or not, and removes them again. Every process
// calls it.
ModelScores score_model(const Config& config, const OpenCheckpoints& opened, Runtime& runtime,
                        const ScoringRequest& request = {});

}  // namespace weft
