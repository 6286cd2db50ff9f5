// Finds the prompt and the answers among a row's fields, and puts the rest in their places.
#include "weft/data/examples/row_shapes.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/examples/row_parts.h"

namespace weft {
namespace {

using Field = RowFields::Field;

// A shorter text may be in a question by chance.
constexpr size_t kLeastRepeatedBytes = 24;

// Some data sets say there only whether the answer reasons.
bool is_switch(const OrderedJson& value) {
  return value.is_boolean() ||
         (value.is_string() &&
          contains({"on", "off", "true", "false", "yes", "no", "none", "low", "medium", "high"},
                   to_lower(trim(value.get_ref<const std::string&>()))));
}

bool is_assistants(const OrderedJson& message) { return message["role"] == "assistant"; }

bool is_learnt(const OrderedJson& message) {
  return is_assistants(message) && !message.contains("weight");
}

bool is_silence(const OrderedJson& message) {
  return is_learnt(message) && is_blank(message["content"]) && !message.contains("tool_calls") &&
         !message.contains("reasoning_content");
}

bool ends_with_answer(const OrderedJson& messages) {
  return !messages.empty() && is_assistants(messages.back());
}

// Whether an answer has its prompt within it.
bool is_whole_conversation(const OrderedJson& answer) {
  return answer.is_array() && !answer.empty() && !is_assistants(answer[0]);
}

void check_conversation(const OrderedJson& prompt, const OrderedJson& answer) {
  if (std::ranges::none_of(answer, is_assistants))
    fail("there is no message of the assistant to learn from");
  size_t number = 0;
  for (const OrderedJson* part : {&prompt, &answer}) {
    for (const OrderedJson& message : *part) {
      if (++number == 1 && is_learnt(message))
        fail(
            "the conversation starts with the assistant, who has nothing to answer; give a "
            "greeting the weight 0");
      if (number > 1 && message["role"] == "system")
        fail("message {} is a system message, which must come first", number);
    }
  }
}

// Moves the messages that two conversations start with into the prompt.
void extract_prompt(Example& example) {
  OrderedJson& chosen = example.answers[0];
  OrderedJson& rejected = example.answers[1];
  while (chosen.size() > 1 && rejected.size() > 1 && chosen[0] == rejected[0]) {
    example.prompt.push_back(chosen[0]);
    chosen.erase(0);
    rejected.erase(0);
  }
}

// A conversation's label is about what follows its last question.
void extract_last_answer(Example& example) {
  OrderedJson& messages = example.answers[0];
  const auto answer = std::find_if(messages.rbegin(), messages.rend(), [](const OrderedJson& one) {
                        return one["role"] == "user";
                      }).base();
  example.prompt.insert(example.prompt.end(), messages.begin(), answer);
  messages.erase(messages.begin(), answer);
}

class ShapeReader {
 public:
  ShapeReader(RowFields& row, const ShapeOptions& options, const PartReading& parts,
              Example& example)
      : row_(row),
        options_(options),
        parts_{options, parts},
        example_(example),
        prompt_(example.prompt),
        answers_(example.answers) {}

  void read() {
    options_.has_preferences ? find_pair() : find_example();
    if (skips_blanks()) check_prompt();
    if (Field* reasoning = row_.filled(FieldKind::kReasoning);
        reasoning && is_switch(*reasoning->value))
      reasoning->use();
    if (!is_document_ && !stays_text()) {
      make_conversation();
    } else if (Field* system = row_.filled(FieldKind::kSystem);
               system && is_formatted(*system->value) && is_formatted(prompt_)) {
      if (const std::string text = parts_.text(*system);
          !has_phrase(prompt_.get<std::string>(), text))
        prompt_ = text + prompt_.get<std::string>();
    }
    if (skips_blanks() && !is_document_) mark_blank_answers();
    if (options_.reading != RowReading::kOwnFields) row_.refuse_unused([&] { return texts(); });
  }

 private:
  [[noreturn]] static void refuse_for_lack_of(const char* what) {
    fail("the row has no {}; fill it in, or name its field in train_data_columns", what);
  }

  Field& required(FieldKind kind, const char* what) {
    Field* field = row_.best(kind);
    if (field == nullptr) refuse_for_lack_of(what);
    return *field;
  }

  void find_example() {
    Field* messages = row_.filled(FieldKind::kMessages);
    Field* answer = row_.best(FieldKind::kAnswer);
    Field* document = row_.best(FieldKind::kDocument);
    const bool is_answer_named = answer != nullptr && answer->is_named;
    const bool is_document_named = document != nullptr && document->is_named;
    if (messages != nullptr && !is_answer_named && !is_document_named) {
      OrderedJson list = parts_.messages(*messages);
      if (!ends_with_answer(list) && row_.filled(FieldKind::kAnswer) != nullptr)
        prompt_ = std::exchange(list, parts_.text_or_messages(*answer));
      answers_.push_back(std::move(list));
    } else if (answer != nullptr && !is_document_named &&
               row_.best(FieldKind::kPrompt) != nullptr &&
               (document == nullptr || row_.filled(FieldKind::kPrompt) != nullptr)) {
      answers_.push_back(parts_.text_or_messages(*answer));
      find_prompt(answer->plain == "completion");
      if (!skips_blanks() && !is_literal_) mask_blank_text();
    } else if (document != nullptr) {
      if (options_.has_labels) refuse_for_lack_of("prompt with an answer");
      prompt_ = "";
      answers_.emplace_back(parts_.text(*document));
      is_document_ = true;
    } else if (row_.has(FieldKind::kAnswer) && row_.best(FieldKind::kMessages) == nullptr) {
      refuse_for_lack_of(answer != nullptr ? "prompt" : "answer");
    } else {
      answers_.push_back(parts_.messages(required(FieldKind::kMessages, "messages")));
    }
  }

  // A cell that nobody filled in must teach neither silence nor an answer to nothing.
  bool skips_blanks() const { return options_.reading == RowReading::kEveryField; }

  void check_prompt() const {
    if (prompt_.is_string() && is_blank(prompt_) && !is_document_ && !options_.reads_images)
      refuse_for_lack_of("prompt");
  }

  // A conversation's other answers are still learnt.
  void mark_blank_answers() {
    for (OrderedJson& answer : answers_) {
      if (answer.is_string()) {
        example_.has_blank_answer |= is_blank(answer);
      } else if (std::ranges::any_of(answer, is_silence)) {
        for (OrderedJson& message : answer) {
          if (is_silence(message)) message["weight"] = 0;
        }
        example_.has_blank_answer |= std::ranges::none_of(answer, is_learnt);
      }
    }
  }

  // All that the earlier readings do about blanks.
  void mask_blank_text() {
    check_prompt();
    if (answers_[0].is_string() && is_blank(answers_[0])) {
      answers_[0] = as_messages(answers_[0], "assistant");
      answers_[0][0]["weight"] = 0;
    }
  }

  void find_pair() {
    Field& chosen = required(FieldKind::kChosen, "chosen answer");
    are_answers_named_ = chosen.is_named;
    answers_.push_back(parts_.text_or_messages(chosen));
    answers_.push_back(parts_.text_or_messages(required(FieldKind::kRejected, "rejected answer")));
    Field* messages = row_.filled(FieldKind::kMessages);
    const Field* prompt = row_.best(FieldKind::kPrompt);
    if (messages != nullptr && !is_whole_conversation(answers_[0]) &&
        (prompt == nullptr || !prompt->is_named)) {
      prompt_ = parts_.messages(*messages);
      // They may be the chosen conversation, for SFT.
      const bool has_chosen = !prompt_.empty() && as_messages(answers_[0], "assistant") ==
                                                      OrderedJson::array({prompt_.back()});
      if (has_chosen) prompt_.erase(prompt_.size() - 1);
      if (!has_chosen || prompt_.size() > 1 || row_.filled("prompt") == nullptr) return;
      messages->is_used = false;
    }
    if (prompt != nullptr) {
      find_prompt(true);
    } else if (skips_blanks() && !is_whole_conversation(answers_[0]) &&
               row_.has(FieldKind::kPrompt, are_answers_named_)) {
      refuse_for_lack_of("prompt");  // Its field is null.
    }
  }

  // Whether a pair of texts was named alone because both start with the prompt.
  bool named_answers_repeat(const Field& prompt) const {
    return !prompt.is_named && are_answers_named_ && prompt.value->is_string() &&
           std::ranges::all_of(answers_, [&](const OrderedJson& one) {
             return one.is_string() && trim(one.get_ref<const std::string&>())
                                           .starts_with(trim(prompt.value->get<std::string>()));
           });
  }

  // `prefers_prompt` is for answers that go with a field of that name, whatever else the row has.
  void find_prompt(bool prefers_prompt) {
    std::vector<Field*> fields = row_.all(FieldKind::kPrompt);
    std::erase_if(fields, [](const Field* field) { return !field->is_named; });
    if (fields.empty()) {
      Field* own = prefers_prompt ? row_.filled("prompt") : nullptr;
      fields = {own != nullptr ? own : row_.best(FieldKind::kPrompt)};
    }
    Field& first = *fields[0];
    // Some data sets give the prompt's text beside whole conversations.
    if ((is_whole_conversation(answers_[0]) && !holds_messages(*first.value)) ||
        named_answers_repeat(first)) {
      prompt_ = nullptr;
      return;
    }
    is_literal_ = first.is_named || (prefers_prompt && first.plain == "prompt");
    prompt_ = parts_.text_or_messages(first);
    if (!prompt_.is_string()) return;
    Strings pieces = {prompt_.get<std::string>()};
    for (size_t i = 1; i < fields.size(); ++i) pieces.push_back(parts_.text(*fields[i]));
    for (const char* name : {"instruction", "question", "input", "context"}) {
      Field* more = row_.filled(name);
      if (more == nullptr || more->meaning.kind != FieldKind::kPrompt ||
          more->value->is_structured())
        continue;
      // Only a prompt that was made of the other fields holds them already.
      const std::string text = parts_.text(*more);
      const bool may_repeat =
          first.plain == "prompt" || text == pieces[0] || text.size() >= kLeastRepeatedBytes;
      if (first.plain != "instruction" && may_repeat && has_phrase(join(pieces, "\n"), text))
        continue;
      pieces.insert(more->plain == "instruction" ? pieces.begin() : pieces.end(), text);
    }
    std::erase(pieces, "");
    prompt_ = join(pieces, "\n");
  }

  // By which fields there are, and not by which are blank, so that a file's rows are of one form.
  bool stays_text() const {
    if (options_.makes_messages || prompt_.is_array() ||
        !std::ranges::all_of(answers_, &OrderedJson::is_string))
      return false;
    if (prompt_.is_null() || options_.reading == RowReading::kOwnFields || is_formatted(prompt_))
      return true;
    using enum FieldKind;
    return is_literal_ && (options_.has_preferences || !row_.has(kReasoning)) &&
           std::ranges::none_of(std::array{kSystem, kHistory, kTools, kTemplateVariables},
                                [&](FieldKind kind) { return row_.has(kind); });
  }

  void make_conversation() {
    prompt_ = prompt_.is_null() ? OrderedJson::array() : as_messages(std::move(prompt_), "user");
    for (OrderedJson& answer : answers_) {
      answer = as_messages(std::move(answer), "assistant");
      if (options_.reading != RowReading::kOwnFields && answer.size() > prompt_.size() &&
          std::equal(prompt_.begin(), prompt_.end(), answer.begin()))
        answer.erase(answer.begin(), answer.begin() + std::ssize(prompt_));
    }
    if (options_.has_preferences && prompt_.empty()) extract_prompt(example_);
    if (options_.has_labels && prompt_.empty()) extract_last_answer(example_);
    add_history();
    add_reasoning();
    add_system_and_tools();
    if (!options_.needs_answer) return;
    for (const OrderedJson& answer : answers_) check_conversation(prompt_, answer);
  }

  // The lists that start a conversation.
  std::span<OrderedJson> openings() {
    return prompt_.empty() ? std::span(answers_) : std::span(&prompt_, 1);
  }

  // As in LLaMA-Factory, SFT learns the earlier answers too.
  void add_history() {
    Field* field = row_.filled(FieldKind::kHistory);
    if (field == nullptr) return;
    const OrderedJson turns = parts_.history(*field);
    if (turns.empty()) return;
    if (!options_.has_preferences && !options_.has_labels) {
      answers_[0].insert(answers_[0].begin(), prompt_.begin(), prompt_.end());
      prompt_.clear();
    }
    for (OrderedJson& messages : openings()) {
      messages.insert(messages.begin() + (starts_with_instructions(messages) ? 1 : 0),
                      turns.begin(), turns.end());
    }
  }

  void add_reasoning() {
    Field* field = row_.filled(FieldKind::kReasoning);
    if (field == nullptr || options_.has_preferences || !ends_with_answer(answers_[0])) return;
    OrderedJson& answer = answers_[0].back();
    if (answer.contains("reasoning_content")) return;
    std::string reasoning = parts_.text(*field);
    if (!has_phrase(answer["content"].get_ref<const std::string&>(), reasoning))
      answer["reasoning_content"] = std::move(reasoning);
  }

  void add_system_and_tools() {
    Field* system = row_.filled(FieldKind::kSystem);
    Field* tools = row_.filled(FieldKind::kTools);
    Field* variables = row_.filled(FieldKind::kTemplateVariables);
    if (system == nullptr && tools == nullptr && variables == nullptr) return;
    for (OrderedJson& messages : openings()) {
      Conversation conversation = Conversation::from(
          {.messages = std::move(messages),
           .system = system != nullptr ? parts_.text(*system) : "",
           .tools = tools != nullptr ? tools->use() : OrderedJson(),
           .variables = variables != nullptr ? variables->use() : OrderedJson()});
      messages = std::move(conversation.messages);
      example_.variables = std::move(conversation.variables);
    }
  }

  // Of the prompt and the first answer, by the line, since a copy may join fields in its own way.
  Strings texts() const {
    Strings lines;
    const auto add = [&](const OrderedJson& text) {
      std::ranges::move(split(text.get_ref<const std::string&>(), '\n'), std::back_inserter(lines));
    };
    for (const OrderedJson* part : {&prompt_, &answers_.front()}) {
      for (const OrderedJson& item : *part) {
        if (item.is_string()) {
          add(item);
        } else if (item["role"] != "system") {
          add(item["content"]);
        }
      }
    }
    return lines;
  }

  RowFields& row_;
  const ShapeOptions& options_;
  PartReader parts_;
  Example& example_;
  OrderedJson& prompt_;
  std::vector<OrderedJson>& answers_;
  bool is_literal_ = false;  // Whether the prompt and an answer may be joined as they are.
  bool is_document_ = false;
  bool are_answers_named_ = false;
};

}  // namespace

bool has_shape(const RowFields& row, const ShapeOptions& options) {
  using enum FieldKind;
  if (options.has_preferences) return row.has(kChosen) && row.has(kRejected);
  return row.has(kMessages) || (row.has(kPrompt) && row.has(kAnswer)) ||
         (row.has(kDocument) && !options.has_labels);
}

void read_shape(RowFields& row, const ShapeOptions& options, const PartReading& parts,
                Example& example) {
  ShapeReader(row, options, parts, example).read();
}

}  // namespace weft
