#include "weft/decode/answer_file.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/output.h"
#include "weft/data/rows.h"
#include "weft/io/csv.h"
#include "weft/io/file.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

Format answer_format(const std::string& path) {
  if (base_name(path).find('.') == std::string::npos) return Format::kJsonLines;
  const std::optional<Format> format = format_by_name(path);
  if (is_compressed_by_name(path) || to_lower(path).ends_with(".json") ||
      (format != Format::kJsonLines && format != Format::kCsv && format != Format::kText))
    fail("answers cannot be written to {}; end its name in .jsonl, .csv or .txt", path);
  return *format;
}

// An image's bytes would swamp the answers.
bool holds_bytes(const OrderedJson& value) {
  return value.is_binary() ||
         (value.is_structured() && std::any_of(value.begin(), value.end(), holds_bytes));
}

class AnswerWriter {
 public:
  AnswerWriter(const std::string& path, const std::vector<OrderedJson>& rows)
      : format_(answer_format(path)) {
    for (const OrderedJson& row : rows) {
      for (const auto& item : row.items()) {
        if (!contains(columns_, item.key()) && !holds_bytes(item.value()))
          columns_.push_back(item.key());
      }
    }
    // The input may be another model's answers, which are kept for comparison.
    for (int number = 2; contains(columns_, "generated" + suffix_); ++number)
      suffix_ = fmt::format("_{}", number);
    if (!path.empty()) {
      if (!parent_of(path).empty()) make_directories(parent_of(path));
      file_ = File::create(path);
    }
    if (format_ != Format::kCsv) return;
    for (const char* name : {"generated", "generated_reasoning", "finish_reason"}) {
      if (!contains(columns_, name + suffix_)) columns_.push_back(name + suffix_);
    }
    OrderedJson header;
    for (const std::string& name : columns_) header[name] = name;
    write_line(csv_line(header));
  }

  void write(const OrderedJson& row, const Answer& answer) {
    if (format_ == Format::kText) {
      write_line(replace_all(replace_all(answer.text, "\r", "\\r"), "\n", "\\n"));
      return;
    }
    OrderedJson whole = OrderedJson::object();
    for (const auto& item : row.items()) {
      if (!holds_bytes(item.value())) whole[item.key()] = item.value();
    }
    const bool has_failed = answer.ending == Ending::kFailed;
    whole["generated" + suffix_] = has_failed ? OrderedJson() : OrderedJson(answer.text);
    if (!answer.reasoning.empty()) whole["generated_reasoning" + suffix_] = answer.reasoning;
    whole["finish_reason" + suffix_] = has_failed                       ? "prompt_too_long"
                                       : answer.ending == Ending::kStop ? "stop"
                                                                        : "length";
    write_line(format_ == Format::kCsv
                   ? csv_line(whole)
                   : whole.dump(-1, ' ', false, OrderedJson::error_handler_t::replace));
  }

  void finish() const {
    if (file_ && (is_remote(file_->path()) || is_file(file_->path()))) file_->sync();
  }

 private:
  std::string csv_line(const OrderedJson& row) const {
    Strings cells;
    for (const std::string& name : columns_)
      cells.push_back(row.contains(name) ? csv_cell(Json(row[name])) : "");
    return join(cells, ",");
  }

  void write_line(const std::string& line) const {
    if (file_) {
      file_->write(line + '\n');
      return;
    }
    log_result("{}", line);
    if (output_has_failed()) require_output_written();
  }

  Format format_;
  Strings columns_;
  std::string suffix_;
  std::optional<File> file_;
};

}  // namespace

void check_answer_path(const std::string& path, const std::string& input) {
  if (path.empty()) return;
  answer_format(path);
  if (absolute_path(path) == absolute_path(input))
    fail("the answers would replace their prompts in {}; write them to another file", path);
  if (is_directory(path)) fail("{} is a folder; name a file for the answers", path);
}

AnswerCounts answer_file(LoadedModel& model, const PromptRows& input, const std::string& path,
                         const GenerationOptions& options) {
  // Opened with the first answer, so that a missing chat template destroys no earlier file.
  std::optional<AnswerWriter> writer;
  AnswerCounts counts;
  generate(model, input.prompts, options, [&](size_t index, const Answer& answer) {
    if (!writer) writer.emplace(path, input.rows);
    writer->write(input.rows[index], answer);
    counts.tokens += answer.tokens;
    counts.cut_off += answer.ending == Ending::kLimit ? 1 : 0;
    if (answer.ending == Ending::kFailed && counts.unanswered++ == 0)
      counts.first_failure = input.prompts[index].where + ": " + answer.failure;
  });
  if (writer) writer->finish();
  return counts;
}

}  // namespace weft
