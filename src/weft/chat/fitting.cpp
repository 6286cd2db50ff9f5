#include "weft/chat/fitting.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/jinja/from_json.h"
#include "weft/jinja/printing.h"

namespace weft {
namespace {

using jinja::Dict;
using jinja::Mark;
using jinja::Value;
using jinja::Values;

// DEL is no white space, and JSON does not escape it.
std::string hidden_tag(const std::string& tag) { return '\x7F' + tag.substr(1); }

std::string valid_text(const OrderedJson& value) {
  return to_valid_utf8(value.get_ref<const std::string&>());
}

Value typed_part(const char* type, const Value& text) {
  Dict part;
  part.set("type", type);
  part.set(type, text);
  return part;
}

// Gives calls and their results the ids that a template insists on.
class CallLinks {
 public:
  struct Link {
    std::string given_id;
    std::string id;
    std::string name;
  };

  explicit CallLinks(MessageForm::CallIds form) : form_(form) {}

  void start_answer() { unanswered_.clear(); }

  const Link& add_call(const OrderedJson& call) {
    const std::string given = call.value("id", "");
    return unanswered_.emplace_back(Link{given, fitted(given), call["function"]["name"]});
  }

  // One that names no call answers the first that is still open.
  Link take_result(const OrderedJson& message) {
    const OrderedJson id = message.value("tool_call_id", OrderedJson(""));
    const std::string given = id.is_string() ? id.get<std::string>() : id.dump();
    const auto found = std::ranges::find_if(unanswered_, [&](const Link& call) {
      return given.empty() || call.given_id.empty() || call.given_id == given;
    });
    if (found == unanswered_.end()) return {given, fitted(given), ""};
    Link link = *found;
    unanswered_.erase(found);
    return link;
  }

 private:
  std::string fitted(const std::string& id) {
    const bool fits = form_ == MessageForm::CallIds::kNineCharacters ? id.size() == 9 : !id.empty();
    return fits ? id : fmt::format("call{:05}", ++made_);
  }

  MessageForm::CallIds form_;
  std::deque<Link> unanswered_;
  int64_t made_ = 0;
};

class Fitter {
 public:
  Fitter(const MessageForm& form, std::vector<ConversationPart>& parts)
      : form_(form), parts_(parts), links_(form.call_ids) {}

  Value fit(const OrderedJson& given, size_t index, bool is_target) {
    index_ = index;
    Dict message;
    const bool is_system = given["role"] == "developer" && !form_.has_developer;
    message.set("role", marked(is_system ? "system" : given["role"], ConversationPart::kRole));
    add_content(given, is_target, message);
    for (const auto& [key, value] : given.get_ref<const OrderedJson::object_t&>()) {
      if (key == "tool_calls") {
        message.set(key, calls_of(value));
      } else if (key != "role" && key != "content" && key != "reasoning_content" &&
                 key != kHasNoContent) {
        message.set(to_valid_utf8(key), jinja::value_of_json(value));
      }
    }
    if (given["role"] == "tool" && form_.call_ids != MessageForm::CallIds::kAsGiven) {
      const CallLinks::Link link = links_.take_result(given);
      message.set("tool_call_id", to_valid_utf8(link.id));
      if (!given.contains("name")) message.set("name", to_valid_utf8(link.name));
    }
    return message;
  }

 private:
  int32_t add_part(ConversationPart::Kind kind, size_t call = 0) {
    parts_.push_back({kind, index_, call});
    return static_cast<int32_t>(parts_.size() - 1);
  }

  Value marked(const OrderedJson& value, ConversationPart::Kind kind, size_t call = 0) {
    return jinja::value_of_json(value, add_part(kind, call));
  }

  void add_content(const OrderedJson& given, bool is_target, Dict& message) {
    std::string text = valid_text(given["content"]);
    jinja::Marks marks;
    const auto mark = [&](ConversationPart::Kind kind, TextSpan span) {
      if (!span.empty()) marks.push_back({Mark::kData, add_part(kind), span.begin, span.end});
    };
    const bool gives_way = !is_target && form_.has_one_text_beside_calls &&
                           given.contains("tool_calls") && !text.empty();
    const bool has_field = given.contains("reasoning_content") && !gives_way;
    const bool moves_field =
        has_field && is_target && form_.reasoning == MessageForm::Reasoning::kInline;
    const ReasoningTags& tags = form_.tags;
    if (moves_field)
      text = fmt::format("{}\n{}\n{}\n\n{}", tags.open,
                         trim(valid_text(given["reasoning_content"])), tags.close, text);
    if (const auto split = given["role"] == "assistant" ? tags.split(text) : std::nullopt) {
      mark(moves_field ? ConversationPart::kReasoning : ConversationPart::kInlineReasoning,
           split->reasoning);
      mark(ConversationPart::kContent, split->rest);
      if (is_target && form_.hides_tags) {
        for (const std::string& tag : {tags.open, tags.close})
          text = replace_all(text, tag, hidden_tag(tag));
      }
    } else {
      mark(ConversationPart::kContent, trimmed_span(text, {0, text.size()}));
    }
    Value content = std::move(text);
    content.set_marks(std::move(marks));

    Values parts;
    Value reasoning;
    if (has_field && !moves_field)
      reasoning = marked(given["reasoning_content"], ConversationPart::kReasoning);
    if (reasoning.is_given() && form_.reasoning == MessageForm::Reasoning::kPart)
      parts.push_back(typed_part("thinking", std::exchange(reasoning, {})));
    if (form_.content_as_parts || (!parts.empty() && content.is_true()))
      parts.push_back(typed_part("text", content));
    const bool only_calls = given.contains("tool_calls") && !content.is_true();
    if (form_.null_beside_calls && given.contains("tool_calls") && (only_calls || !is_target)) {
      message.set("content", Value::none());
    } else if (!parts.empty()) {
      message.set("content", std::move(parts));
    } else if (!only_calls || !form_.omits_null_content || !given.contains(kHasNoContent)) {
      message.set("content", content);
    }
    if (!reasoning.is_given()) return;
    for (const char* name : {"reasoning_content", "thinking", "reasoning"})
      message.set(name, reasoning);
  }

  Value arguments_of(OrderedJson given, size_t call) {
    if (!form_.arguments_as_text) {
      if (given.is_string()) given = parse_ordered_json(given.get<std::string>());
      if (given.empty()) return Dict();
    } else if (!given.is_string()) {
      given = jinja::to_json(jinja::value_of_json(given));
    }
    return marked(given, ConversationPart::kArguments, call);
  }

  Value calls_of(const OrderedJson& given) {
    links_.start_answer();
    Values calls;
    for (const OrderedJson& one : given) {
      Dict function;
      function.set("name", marked(one["function"]["name"], ConversationPart::kCall, calls.size()));
      function.set("arguments", arguments_of(one["function"]["arguments"], calls.size()));
      Dict call;
      if (form_.call_ids != MessageForm::CallIds::kAsGiven) {
        call.set("id", to_valid_utf8(links_.add_call(one).id));
      } else if (one.contains("id")) {
        call.set("id", valid_text(one["id"]));
      }
      call.set("type", "function");
      call.set("function", std::move(function));
      calls.emplace_back(std::move(call));
    }
    return calls;
  }

  const MessageForm& form_;
  std::vector<ConversationPart>& parts_;
  CallLinks links_;
  size_t index_ = 0;
};

}  // namespace

bool is_target(const OrderedJson& messages, size_t message, size_t first_scored) {
  return message >= first_scored && messages[message]["role"] == "assistant" &&
         !messages[message].contains("weight");
}

FittedConversation fit_conversation(const Conversation& conversation, const MessageForm& form,
                                    Dict variables, size_t first_scored) {
  const OrderedJson& given = conversation.messages;
  if (given.empty()) fail("messages must be a list of at least one message");
  FittedConversation fitted = {std::move(variables)};
  Fitter fitter(form, fitted.parts);
  Values messages;
  for (size_t index = 0; index < given.size(); ++index)
    messages.push_back(fitter.fit(given[index], index, is_target(given, index, first_scored)));
  for (const auto& item : conversation.variables.items()) {
    std::optional<int32_t> origin;
    if (item.key() == "tools") {
      origin = static_cast<int32_t>(fitted.parts.size());
      fitted.parts.push_back({ConversationPart::kTools});
    }
    fitted.variables.set(to_valid_utf8(item.key()), jinja::value_of_json(item.value(), origin));
  }
  fitted.variables.set("messages", std::move(messages));
  return fitted;
}

void restore_tags(std::string& text, const ReasoningTags& tags) {
  for (const std::string& tag : {tags.open, tags.close})
    text = replace_all(text, hidden_tag(tag), tag);
}

}  // namespace weft
