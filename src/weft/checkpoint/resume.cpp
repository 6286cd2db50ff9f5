#include "weft/checkpoint/resume.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/config/fine_tuning.h"

namespace weft {
namespace {

struct RunChanges {
  Strings of_state;  // The optimizer's state does not outlast these.
  Strings of_data;
  Strings of_model;  // That state does outlast these, and the data's place too.
  Strings harmless;

  RunChanges(const Manifest& saved, const Config& config, BatchSource& data,
             const std::optional<Tokenizer>& tokenizer) {
    for_each_change(saved.config, config, [&](const Key& key, const std::string& change) {
      if (key.has(KeyTag::kContext)) {
        of_model.push_back(change);
      } else if (key.role == KeyRole::kModel || key.role == KeyRole::kOptimizer ||
                 key.name == "use_dpo") {
        of_state.push_back(change);
      } else if (key.role == KeyRole::kData ||
                 (key.name == "chat_template" && reads_examples(config))) {
        of_data.push_back(change);
      } else {
        harmless.push_back(change);
      }
    });
    for (const std::string& change :
         data.changes_since(saved.data_fingerprint, saved.data_position))
      of_data.push_back(fmt::format("{} ({})", change, cite_data(config, Split::kTrain)));
    if (tokenizer && !saved.tokenizer_checksum.empty() &&
        saved.tokenizer_checksum != to_hex(checksum(tokenizer->file_contents())))
      of_data.push_back("the tokenizer differs from the checkpoint's: " +
                        config.cite("tokenizer_path"));
  }

  // Throws if any of the lists has a change.
  void refuse(std::initializer_list<const Strings*> lists, const Checkpoint& checkpoint,
              const Config& config) const {
    Problems problems;
    for (const Strings* list : lists) {
      for (const std::string& change : *list) problems.add("{}", change);
    }
    const std::string wanted = of_state.empty() ? "load_full_state_path" : "load_parameters_path";
    const std::string other = of_state.empty() ? "load_parameters_path" : "load_full_state_path";
    problems.raise_if_any(
        fmt::format("cannot resume from {0}. Add run_name={1}-{2} {3}={0}{4} to keep {5}, or undo "
                    "these changes",
                    checkpoint.path(), config.text("run_name"), checkpoint.manifest()->step + 1,
                    wanted, config.text(other).empty() ? "" : ' ' + other + '=',
                    of_state.empty() ? "the weights, the optimizer and the step" : "the weights"));
  }

  void log() const {
    Strings all = of_model;
    for (const Strings* list : {&of_data, &harmless})
      all.insert(all.end(), list->begin(), list->end());
    if (!all.empty()) log_info("since the checkpoint: {}", join(all, "; "));
  }
};

}  // namespace

const Manifest& manifest_of_run(const Checkpoint& checkpoint) {
  if (!checkpoint.manifest() || checkpoint.manifest()->data_fingerprint.empty())
    fail("{} holds only weights; load it with load_parameters_path", checkpoint.path());
  return *checkpoint.manifest();
}

void resume_data(const Checkpoint& checkpoint, const Config& config, BatchSource& data,
                 const std::optional<Tokenizer>& tokenizer) {
  const Manifest& saved = manifest_of_run(checkpoint);
  const RunChanges changes(saved, config, data, tokenizer);
  changes.refuse({&changes.of_state, &changes.of_model, &changes.of_data}, checkpoint, config);
  changes.log();
  data.seek(saved.data_position);
}

void carry_data_over(const Checkpoint& checkpoint, const Config& config, BatchSource& data,
                     const std::optional<Tokenizer>& tokenizer) {
  const Manifest& saved = manifest_of_run(checkpoint);
  const RunChanges changes(saved, config, data, tokenizer);
  changes.refuse({&changes.of_state}, checkpoint, config);
  changes.log();
  if (changes.of_data.empty()) return data.seek(saved.data_position);
  data.carry_over(saved.data_position, saved.data_fingerprint, saved.config);
}

}  // namespace weft
