#include "weft/tune/task.h"

#include <algorithm>
#include <filesystem>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/examples/field_names.h"
#include "weft/data/examples/labels.h"
#include "weft/data/examples/row_parts.h"
#include "weft/data/rows.h"
#include "weft/job/job_config.h"
#include "weft/job/model_argument.h"
#include "weft/job/options/data.h"
#include "weft/job/options/tokenizer.h"

namespace weft::tune {
namespace {

// For a base model. Its markers are plain text, since LoRA could not learn new tokens.
constexpr const char* kPlainTurns =
    "{% for m in messages %}### {{ m.role | capitalize }}:\n{{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '' }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Assistant:\\n' }}{% endif %}";

class FirstRows {
 public:
  FirstRows(const DataFile& file, const Strings& ignored) : path_(file.path) {
    // Only a file that may be KTO's is read further, until a row is undesirable.
    constexpr int64_t kUsualRows = 100;
    if (!has_named_fields(file)) return;
    int64_t rows = 0;
    try {
      for_each_row(file, [&](OrderedJson row, const std::string& /*where*/) {
        for (const std::string& name : field_names(row)) {
          if (find_field(ignored, name)) row.erase(name);
        }
        note(row);
        return ++rows < kUsualRows || (all_have_labels_ && !has_false_label_);
      });
    } catch (const Error&) {
      if (rows == 0) throw;  // Training deals with any later bad row.
    }
    if (rows == 0) fail("{} has no rows", file.path);
    names_ = field_names(first_);
  }

  const std::string& path() const { return path_; }
  const Strings& names() const { return names_; }
  bool are_unpaired_preferences() const { return all_have_labels_ && has_false_label_; }

  std::optional<std::string> field(FieldKind kind) const { return field_of(names_, kind); }

  // Null if there is no such field.
  OrderedJson value(const std::string& name) const {
    const std::optional<size_t> place = find_field(names_, name);
    return place ? first_[names_[*place]] : OrderedJson();
  }

 private:
  void note(const OrderedJson& row) {
    for (const auto& [name, value] : row.items()) {
      if (first_[name].is_null()) first_[name] = value;
    }
    all_have_labels_ &= is_unpaired_preference(row);
    const Strings names = field_names(row);
    if (const std::optional<size_t> label = find_label(names))
      has_false_label_ |= parse_label(row[names[*label]]) == false;
  }

  std::string path_;
  OrderedJson first_ = OrderedJson::object();  // Each field's first value that is not null.
  Strings names_;
  bool all_have_labels_ = true;
  bool has_false_label_ = false;
};

void refuse_missing_header(const FirstRows& rows, const Strings& columns) {
  constexpr int64_t kMostWords = 6;
  for (const std::string& name : columns) {
    if (std::ranges::count(name, ' ') >= kMostWords ||
        name.find_first_of("{\n") != std::string::npos)
      fail(
          "{}: the first row has '{}', which looks like data. Start the file with a header, such "
          "as question,answer; or if it is one, set train_data_columns",
          rows.path(), excerpt(name));
  }
}

// For rows whose names are not those of a known schema. One column is a document.
Strings guess_columns(const FirstRows& rows) {
  Strings columns = content_columns(rows.names());
  refuse_missing_header(rows, columns);
  if (columns.size() == 1) return columns;
  if (Strings two = two_columns(columns); !two.empty()) return two;
  fail(
      "{} has the columns {}. Name those of the prompt and then that of the answer, as in "
      "train_data_columns=[QUESTION,ANSWER], or one column of plain text",
      rows.path(), list_fields(rows.names()));
}

struct Task {
  std::string objective;  // sft, dpo, kto or text.
  Strings columns;        // Empty if the fields' names tell.
};

Task find_task(const Config& given, const FirstRows& rows) {
  using enum FieldKind;
  const bool wants_text = given.is_set("use_sft") && !reads_examples(given);
  if (given.is_set("train_data_columns")) {
    const Strings columns = given.strings("train_data_columns");
    const FieldKind last = columns.empty() ? kMetadata : meaning_of(columns.back()).kind;
    if (last == kRejected) return {"dpo", columns};
    const bool is_document = columns.size() == 1 && !holds_messages(rows.value(columns[0]));
    return {wants_text || is_document ? "text" : "sft", columns};
  }
  if (wants_text || rows.names().empty()) return {"text"};
  if (rows.field(kChosen) && rows.field(kRejected)) return {"dpo"};
  if (rows.are_unpaired_preferences()) return {"kto"};
  if (rows.field(kMessages) || (rows.field(kPrompt) && rows.field(kAnswer)) ||
      given.flag("use_dpo"))
    return {"sft"};
  const Strings columns = guess_columns(rows);
  return {columns.size() == 1 && !given.flag("use_sft") && !holds_messages(rows.value(columns[0]))
              ? "text"
              : "sft",
          columns};
}

// A tuned model is asked as `weft chat` asks, unless the prompts are written out already.
void choose_template(const Task& task, const FirstRows& rows, const Config& config,
                     Choices& choices) {
  const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
  if (!tokenizer) return;
  const std::optional<std::string> prompt =
      task.columns.size() > 1 ? task.columns[0] : rows.field(FieldKind::kPrompt);
  const bool has_template = find_chat_template(chat_options(config), *tokenizer).has_value();
  const OrderedJson asked = prompt ? rows.value(*prompt) : OrderedJson();
  const bool is_plain = prompt && !holds_messages(asked) && !is_formatted(asked);
  // A base model continues a `prompt` as it stands.
  const bool wraps = is_plain && (has_template || plain_name(*prompt) != "prompt");
  const bool has_turns = std::ranges::any_of(
      rows.names(), [&](const std::string& name) { return holds_messages(rows.value(name)); });
  if ((wraps ? choices.settle("use_chat_template", true) : config.flag("use_chat_template")) ||
      has_turns) {
    if (has_template) return;
    const std::string start = tokenizer->prompts_start_with_bos() ? "{{ bos_token }}" : "";
    choices.offer("chat_template", start + kPlainTurns, Choices::Shown::kNo);
    log_info("The model has no chat template, so it gets a plain one.");
  }
}

}  // namespace

void choose_source(const std::string& data, Choices& choices) {
  for (const DataKey& key : kDataKeys) {
    if (key.is_for_training && choices.given().is_set(key.name))
      fail("the data is named twice, as {} and by {}; remove one", data,
           choices.given().cite(key.name));
  }
  const std::string path = expand_home(data);
  const bool is_pattern = path.find_first_of("*?[{") != std::string::npos;
  const bool is_local = !is_remote(path) && (is_pattern || path_exists(path));
  const bool is_files =
      is_pattern || (is_local ? !is_directory(path) : format_by_name(path).has_value());
  if (!is_local && !is_remote(path) &&
      (is_files || std::ranges::count(path, '/') != 1 || is_directory(parent_of(path)))) {
    const std::optional<std::string> match = similar_path(path);
    fail("there is no file or folder {}{}", path,
         match ? fmt::format("; did you mean {}?", *match)
               : "; DATA is a file, a folder, a glob or a data set of the Hub, as owner/name");
  }
  // So that the run can be resumed and scored from any folder. A link's own name tells its format.
  const std::string place =
      is_local ? std::filesystem::absolute(path).lexically_normal().string() : path;
  choices.offer(is_files ? "grain_train_files" : "hf_path", place, Choices::Shown::kNo);
}

void choose_task(Choices& choices) {
  const Config config = load_job_config(choices.sources(), Job::kData);
  const Config& given = choices.given();
  const FileSet set = find_data(data_files(config, Split::kTrain)).at(0);
  const FirstRows rows(set.files.at(0), config.strings("ignored_data_columns"));
  const Task task = find_task(given, rows);
  if (!reads_examples(given) && task.objective != "text") {
    choices.offer(task.objective == "sft" && !given.is_set("dpo.algo") ? "use_sft" : "use_dpo",
                  true);
  }
  if (task.objective == "kto" && !given.flag("use_sft")) choices.offer("dpo.algo", "kto");
  if (!task.columns.empty() && task.columns != Strings{"text"})
    choices.offer("train_data_columns", task.columns);
  if (task.objective != "text") choose_template(task, rows, config, choices);
}

std::string describe_task(const Config& config) {
  if (config.flag("use_dpo")) return to_upper(config.text("dpo.algo")) + " on preferences";
  if (!config.flag("use_sft")) return "continued pre-training on plain text";
  Strings columns = config.strings("train_data_columns");
  if (columns.size() < 2) return "supervised fine-tuning on the answers";
  const std::string answer = columns.back();
  columns.pop_back();
  return fmt::format("supervised fine-tuning, to write '{}' from '{}'", excerpt(answer),
                     excerpt(join(columns, "' and '")));
}

}  // namespace weft::tune
