#include "weft/train/resume.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"

namespace weft {
namespace {

Strings concatenated(std::initializer_list<Strings> lists) {
  Strings all;
  for (const Strings& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

}  // namespace

const Manifest& manifest_of_run(const Checkpoint& checkpoint) {
  if (!checkpoint.manifest() || checkpoint.manifest()->data_fingerprint.empty())
    fail("{} holds only weights; load it with load_parameters_path", checkpoint.path());
  return *checkpoint.manifest();
}

void resume_data(const Checkpoint& checkpoint, bool is_named, const StartingPoint& point,
                 const ResumeOptions& options, BatchSource& data,
                 const std::optional<Tokenizer>& tokenizer) {
  const Manifest& saved = manifest_of_run(checkpoint);
  auto [of_state, of_data, of_model, harmless] = options.changes_since(saved);
  for (const std::string& change : data.changes_since(saved.data_fingerprint, saved.data_position))
    of_data.push_back(fmt::format("{} ({})", change, options.cited_data));
  if (tokenizer && !saved.tokenizer_checksum.empty() &&
      saved.tokenizer_checksum != to_hex(checksum(tokenizer->file_contents())))
    of_data.push_back("the tokenizer differs from the checkpoint's: " + options.cited_tokenizer);

  Problems problems;
  for (const std::string& change :
       is_named ? of_state : concatenated({of_state, of_model, of_data}))
    problems.add("{}", change);
  const bool keeps_state = of_state.empty();
  const std::string other = keeps_state ? kWeightsKey : kFullStateKey;
  problems.raise_if_any(
      fmt::format("cannot resume from {0}. Add run_name={1}-{2} {3}={0}{4} to keep {5}, or undo "
                  "these changes",
                  checkpoint.path(), options.run_name, saved.step + 1,
                  keeps_state ? kFullStateKey : kWeightsKey,
                  point.named_by(other).value.empty() ? "" : ' ' + other + '=',
                  keeps_state ? "the weights, the optimizer and the step" : "the weights"));
  if (const Strings all = concatenated({of_model, of_data, harmless}); !all.empty())
    log_info("since the checkpoint: {}", join(all, "; "));
  if (of_data.empty()) return data.seek(saved.data_position);
  data.carry_over(saved.data_position, saved.data_fingerprint, options.saved_data(saved));
}

}  // namespace weft
