#include "weft/job/data_argument.h"

#include <algorithm>
#include <utility>

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/examples/field_names.h"
#include "weft/data/rows.h"
#include "weft/io/paths.h"
#include "weft/job/job_config.h"
#include "weft/job/options/data.h"
#include "weft/job/options/tokenizer.h"

namespace weft {
namespace {

constexpr const char* kTrainColumns = "train_data_columns";
constexpr const char* kEvalColumns = "eval_data_columns";

bool is_chat_model(const Config& config) {
  return has_own_chat_template(chat_options(config), load_tokenizer(tokenizer_options(config)));
}

bool user_names_columns(const Config& config) {
  return config.is_set(kTrainColumns) || config.is_set(kEvalColumns);
}

// Those that the run was trained on. None if its fields' own names told what they were.
Strings trained_columns(const Config& config) {
  return config.origin(kTrainColumns).is_changed ? config.strings(kTrainColumns) : Strings();
}

// The keys for rows with these fields, where the run's own do not suit them.
Strings keys_to_score(const Config& config, const Strings& fields) {
  const Strings trained = trained_columns(config);
  const auto is_there = [&](const std::string& name) { return !!find_field(fields, name); };
  if (!trained.empty() && !user_names_columns(config) && std::ranges::all_of(trained, is_there))
    return {};
  RowKind kind = fields.empty() ? RowKind::kDocument : kind_of_row(fields);
  Strings keys;
  if (user_names_columns(config)) {
    const size_t named =
        config.strings(config.is_set(kEvalColumns) ? kEvalColumns : kTrainColumns).size();
    if (reads_examples(config)) return {};
    if (named > 1 && kind != RowKind::kPair) kind = RowKind::kExample;
  } else if (kind == RowKind::kUnknown) {
    return {};
  } else if (const Strings two = two_columns(fields); !two.empty() || !trained.empty()) {
    const std::string names = dump_json(two.empty() ? Strings{"text"} : two);
    keys = {kTrainColumns + ('=' + names)};
    if (config.origin(kEvalColumns).is_changed) keys.push_back(kEvalColumns + ('=' + names));
  }
  // KTO's rows are examples with a verdict.
  const bool has_preferences =
      kind == RowKind::kPair || (config.flag("use_dpo") && kind == RowKind::kExample &&
                                 fields.size() > 2 && is_there("label"));
  const bool is_sft = kind == RowKind::kExample && !has_preferences;
  if (config.is_set("use_sft") || config.is_set("use_dpo")) {
    if (!reads_examples(config)) return {};
    if (config.origin("use_chat_template").layer == Layer::kCheckpoint) return keys;
  } else if (is_sft != config.flag("use_sft") || has_preferences != config.flag("use_dpo")) {
    for (const auto& [key, is_on] : {std::pair("use_sft", is_sft), {"use_dpo", has_preferences}}) {
      if (is_on != config.flag(key)) keys.push_back(fmt::format("{}={}", key, is_on));
    }
  } else {
    return keys;
  }
  if ((is_sft || has_preferences) && !config.is_set("use_chat_template") && is_chat_model(config))
    keys.emplace_back("use_chat_template=true");
  return keys;
}

void refuse_keys_of_one_prompt(const Config& config) {
  for (const char* key : {"prompt", "image_path", "return_log_prob", "max_prefill_predict_length",
                          "autoregressive_decode_assert"}) {
    if (config.origin(key).layer > Layer::kPreset && config.origin(key).is_changed)
      fail("{} is for a single prompt, and not for a file of them; remove it", config.cite(key));
  }
}

// A run that was tuned on a prompt and its completion, joined as they are, has never seen a chat.
bool asks_as_chat(const Config& config, const Strings& fields) {
  if (config.is_set("use_chat_template") || config.flag("use_chat_template"))
    return config.flag("use_chat_template");
  if (!reads_examples(config)) return is_chat_model(config);
  const bool has_joined_texts =
      trained_columns(config).size() > (config.flag("use_dpo") ? 2U : 1U) ||
      (find_field(fields, "prompt") &&
       (find_field(fields, "completion") || find_field(fields, "chosen")));
  return !has_joined_texts && (is_chat_model(config) || !chat_options(config).fallback.empty());
}

// A prompt needs no verdict on its answer, as KTO's rows have.
void drop_labels(DataOptions& options) {
  ExampleOptions& examples = options.examples.value();
  if (!std::exchange(examples.is_unpaired, false)) return;
  Strings& names = options.columns.value;
  const FieldKind last = names.empty() ? FieldKind::kAnswer : meaning_of(names.back()).kind;
  examples.has_preferences = last == FieldKind::kRejected;
  if (names.size() > 1 && !examples.has_preferences && last != FieldKind::kAnswer) names.pop_back();
}

}  // namespace

bool has_own_chat_template(const ChatOptions& options, const Tokenizer& tokenizer) {
  try {
    return find_chat_template({options.text, options.path}, tokenizer).has_value();
  } catch (const Error&) {
    return true;  // Whoever uses it hears what is wrong with it.
  }
}

Strings use_data_to_score(const std::string& data, Split split, ConfigSources& sources) {
  const std::string path = expand_home(data);
  const bool is_pattern = path.find_first_of("*?[{") != std::string::npos;
  const bool names_files =
      is_pattern || format_by_name(path) || (!is_remote(path) && is_file(path));
  if (names_files && !is_pattern && !path_exists(path)) fail("there is no file {}", path);
  sources.arguments.push_back(
      (names_files ? key_for(split, "grain_{}_files=") : std::string("hf_path=")) + path);

  ConfigSources without_devices = sources;
  without_devices.is_without_devices = true;
  Config config = load_job_config(without_devices, Job::kEvaluate);
  if (split == Split::kEval) settle_data_to_score(config);
  const DataFile first = find_data(data_files(config, split)).at(0).files.at(0);
  if (!has_named_fields(first) && first.format != Format::kText) return {};
  Strings keys = keys_to_score(config, first_row_fields(first));
  sources.arguments.insert(sources.arguments.end(), keys.begin(), keys.end());
  return keys;
}

PromptRows read_prompts_for(const JobSpec& job, const std::string& path) {
  refuse_keys_of_one_prompt(job.config);
  // Evaluation inherits how the run read its data.
  Config config = load_job_config(job.sources, Job::kEvaluate, job.checkpoints.opened);
  const Strings fields = prompt_file_fields(path);
  const bool is_chat = asks_as_chat(config, fields);
  const Strings trained = trained_columns(config);
  // A lone column of another name is the prompt, unless it is the run's answers.
  const bool keeps_columns =
      user_names_columns(config) ||
      (!trained.empty() && (find_field(fields, trained[0]) ||
                            (fields.size() == 1 && find_field(fields, trained.back()))));
  config.derive("use_sft", !config.flag("use_dpo"));
  config.derive("use_chat_template", is_chat);
  config.derive("dataset_type", "synthetic");  // The run's own files are not looked for.
  DataOptions options =
      data_options(config, config.is_set(kEvalColumns) ? Split::kEval : Split::kTrain);
  options.columns.is_set = keeps_columns;
  drop_labels(options);

  PromptRows input = read_prompts(path, options);
  if (!is_chat && config.is_null("tuned_on_conversations") && !is_chat_model(config)) {
    // A base model can continue a question too.
    for (Prompt& prompt : input.prompts) {
      if (prompt.conversation && prompt.conversation->messages.size() == 1 &&
          prompt.images.empty()) {
        prompt.text = prompt.last_words();
        prompt.conversation.reset();
      }
    }
  }
  const Prompt& first = input.prompts[0];
  log_detail("{} prompt(s), as {}; the first is:\n  {}", input.prompts.size(),
             first.conversation ? "chat messages" : "plain text", excerpt(first.last_words()));
  return input;
}

}  // namespace weft
