#pragma once

#include <functional>

#include "weft/checkpoint/start.h"
#include "weft/data/source.h"
#include "weft/tokenizer/tokenizer.h"

// What may change between a checkpoint and the job that goes on from it.
namespace weft {

// A sentence for each.
struct RunChanges {
  Strings of_state;  // The optimizer's state does not outlast these.
  Strings of_data;
  Strings of_model;  // That state does outlast these, and the data's place too.
  Strings harmless;
};

struct ResumeOptions {
  // How the job's keys differ from a checkpoint's. Only the ranks together can tell which local
  // checkpoint that will be.
  std::function<RunChanges(const Manifest&)> changes_since = [](const Manifest&) {
    return RunChanges();
  };
  // The options with which a checkpoint's run read its data.
  std::function<DataOptions(const Manifest&)> saved_data;
  // The rows that the job would have read before a step, to go on from a checkpoint of MaxText's.
  std::function<int64_t(int64_t step)> rows_before;
  // For errors.
  std::string run_name;
  std::string cited_data;
  std::string cited_tokenizer;
};

// Throws unless the checkpoint is of a run of Weft's, and not of weights alone.
const Manifest& manifest_of_run(const Checkpoint& checkpoint);

// Moves the data to where the checkpoint's run stopped. Throws an Error with the differences, if
// the model, the optimizer, the tokenizer or the data changed. If it `is_named` by
// load_full_state_path, the data, its order and the context may be new.
void resume_data(const Checkpoint& checkpoint, bool is_named, const StartingPoint& point,
                 const ResumeOptions& options, BatchSource& data,
                 const std::optional<Tokenizer>& tokenizer);

}  // namespace weft
