#include "weft/data/prompts.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/examples/example_fields.h"
#include "weft/data/examples/row_parts.h"
#include "weft/data/hold_out.h"
#include "weft/data/rows.h"

namespace weft {
namespace {

// Stands for the answer of a row that has none.
constexpr const char* kBlankAnswer = "completion";

std::optional<std::string> as_reference(const OrderedJson& text) {
  return is_blank(text) ? std::nullopt : std::optional(text.get<std::string>());
}

// Nothing for a document, or for two texts that only start alike.
std::optional<Prompt> prompt_of(const Example& example) {
  Prompt prompt = {.where = example.where};
  for (const Example::Image& image : example.images) prompt.images.push_back(image.contents);
  const OrderedJson& answer = example.answers[0];
  if (answer.is_string()) {
    if (is_blank(example.prompt)) return std::nullopt;
    prompt.text = example.prompt.get<std::string>();
    prompt.reference = as_reference(answer);
    return prompt;
  }
  OrderedJson messages = example.prompt;
  messages.insert(messages.end(), answer.begin(), answer.end());
  if (!messages.empty() && messages.back()["role"] == "assistant") {
    const OrderedJson& last = messages.back();
    if (!last.contains("tool_calls") && !last.contains("weight"))
      prompt.reference = as_reference(last["content"]);
    messages.erase(messages.size() - 1);
  }
  if (messages.empty()) return std::nullopt;
  prompt.conversation = Conversation{std::move(messages), example.variables};
  return prompt;
}

// Nothing for a pipe, which can only be read as lines.
std::optional<DataFile> prompt_file(const std::string& path) {
  if (path == "-") return std::nullopt;
  if (!path_exists(path)) fail("there is no file {}", path);
  if (is_directory(path)) fail("{} is a folder; name a file of prompts", path);
  if (!is_file(path)) return std::nullopt;
  const bool has_ending = base_name(path).find('.') != std::string::npos;
  try {
    return file_set({{path, File::open(path).size()}},
                    has_ending ? std::nullopt : std::optional(Format::kText))
        .files[0];
  } catch (const Error& error) {
    if (!std::string_view(error.what()).ends_with("mmap")) throw;
    fail("{}: the name does not tell its format; end it in .txt, .jsonl, .csv, .tsv or .parquet",
         path);
  }
}

// The columns to name for a row, of which the last may be missing. None if its fields' own names
// do.
Strings columns_of_prompt(const OrderedJson& row, const DataOptions& options) {
  const Strings fields = field_names(row);
  Strings names = options.columns.is_set ? options.columns.value : two_columns(fields);
  if (names.empty()) {
    if (field_of(fields, FieldKind::kMessages) || field_of(fields, FieldKind::kPrompt) ||
        kind_of_row(fields) == RowKind::kPair)
      return {};
    const std::optional<std::string> lone =
        fields.size() == 1 ? fields[0] : field_of(fields, FieldKind::kDocument);
    if (!lone || row[*lone].is_number() || meaning_of(*lone).kind == FieldKind::kAnswer) {
      fail("no field is known as the prompt, among: {}. Name it in eval_data_columns=[NAME]",
           list_fields(fields));
    }
    names = {*lone};
  }
  const std::optional<size_t> first = find_field(fields, names[0]);
  if (names.size() == 1 && first && !holds_messages(row[fields[*first]]))
    names.emplace_back(kBlankAnswer);
  return names;
}

// Fine-tuning's reader takes the row once it has an answer, be it blank, and no verdict on that.
void complete_row(OrderedJson& row, const Strings& columns, size_t answers) {
  const Strings fields = field_names(row);
  bool needs_answer = columns.empty() && answers == 1;
  for (const std::string& field : fields) {
    const FieldKind kind = meaning_of(field).kind;
    if ((kind == FieldKind::kVerdict || kind == FieldKind::kWeight) && !find_field(columns, field))
      row.erase(field);
    if (kind == FieldKind::kAnswer && row[field].is_null()) row[field] = "";
    if (kind == FieldKind::kAnswer || (kind == FieldKind::kMessages && !is_blank(row[field])))
      needs_answer = false;
  }
  if (needs_answer) row[kBlankAnswer] = "";
  if (columns.size() <= answers) return;
  for (const std::string& name : std::span(columns).last(answers)) {
    const std::optional<size_t> place = find_field(fields, name);
    OrderedJson& answer = row[place ? fields[*place] : name];
    if (answer.is_null()) answer = "";
  }
}

Prompt read_prompt(OrderedJson row, const DataOptions& options, const std::string& path,
                   const std::string& where) {
  const auto read = [&] {
    const Strings columns = columns_of_prompt(row, options);
    ExampleOptions reading = options.examples.value();
    reading.has_preferences = columns.empty() ? kind_of_row(field_names(row)) == RowKind::kPair
                                              : reading.has_preferences && options.columns.is_set &&
                                                    columns.back() != kBlankAnswer;
    complete_row(row, columns, reading.has_preferences ? 2 : 1);
    ExampleFields fields(reading, {columns, options.columns.cited, !columns.empty()}, Split::kEval,
                         RowReading::kEveryField);
    fields.allow_unanswered();
    return fields.read(std::move(row));
  };
  Record record = with_context(read, "{}", where);
  if (record.example) locate_example(record, path, where);
  std::optional<Prompt> prompt = record.example ? prompt_of(*record.example) : std::nullopt;
  if (!prompt || (prompt->images.empty() && trim(prompt->last_words()).empty()))
    fail("{}: the row has no prompt; fill it in, or remove the row", where);
  return std::move(*prompt);
}

}  // namespace

std::string Prompt::last_words() const {
  return conversation ? conversation->messages.back().at("content").get<std::string>() : text;
}

std::vector<Prompt> answered_prompts(const DataOptions& options, int64_t most) {
  std::vector<Prompt> prompts;
  if (!options.examples || options.is_synthetic || most == 0) return prompts;
  const Column column = Column::from(options);
  int64_t bad_records = 0;
  const auto take = [&](const DataFile& file, const StoredRecord& stored) {
    try {
      const Record record = load_stored(file, stored, column);
      if (!record.example || record.example->is_undesirable || !is_in_split(record, options))
        return;
      std::optional<Prompt> prompt = prompt_of(*record.example);
      if (prompt && prompt->reference) prompts.push_back(std::move(*prompt));
    } catch (const Error&) {
      if (++bad_records > options.max_bad_records) throw;
    }
  };
  for (const FileSet& set : find_data(options.files)) {
    for (const DataFile& file : set.files) {
      for (const auto scanner = scan_range(file, column); const auto stored = scanner->next();) {
        take(file, *stored);
        if (std::ssize(prompts) == most) return prompts;
      }
    }
  }
  return prompts;
}

PromptRows read_prompts(const std::string& path, const DataOptions& options) {
  constexpr int64_t kMostPipedBytes = int64_t{1} << 30;
  PromptRows all;
  const auto add_line = [&](std::string_view line, const std::string& where) {
    Prompt& prompt = all.prompts.emplace_back(Prompt{.text = std::string(line), .where = where});
    all.rows.push_back({{"prompt", line}});
    if (options.examples.value().makes_messages)
      prompt.conversation = Conversation{as_messages(std::exchange(prompt.text, ""), "user")};
  };
  const std::optional<DataFile> file = prompt_file(path);
  if (!file) {
    int64_t number = 0;
    for (std::string& line :
         split(read_text_file(path == "-" ? "/dev/stdin" : path, kMostPipedBytes), '\n')) {
      if (line.ends_with('\r')) line.pop_back();
      if (++number; !trim(line).empty()) add_line(line, fmt::format("line {}", number));
    }
  } else if (has_named_fields(*file)) {
    for_each_row(*file, [&](OrderedJson row, const std::string& where) {
      all.prompts.push_back(read_prompt(row, options, path, where));
      all.rows.push_back(std::move(row));
      return true;
    });
  } else {
    const Column column = {"text", true, 0, Split::kEval};
    for (const auto scanner = scan_range(*file, column); const auto stored = scanner->next();)
      add_line(parse_stored(*file, *stored, column).text, where_in(*file, stored->place));
  }
  if (all.prompts.empty()) fail("{} holds no prompt", path == "-" ? "the input" : path);
  return all;
}

Strings prompt_file_fields(const std::string& path) {
  const std::optional<DataFile> file = prompt_file(path);
  return file ? first_row_fields(*file) : Strings();
}

void add_image_marks(OrderedJson& messages, const ImageMarkers& markers, int64_t images) {
  std::string all;
  for (const OrderedJson& message : messages) all += message["content"].get<std::string>();
  const bool skips_first = starts_with_instructions(messages) && messages.size() > 1;
  OrderedJson& content = messages.at(skips_first ? 1 : 0)["content"];
  content = markers.missing_marks(all, images) + content.get<std::string>();
}

}  // namespace weft
