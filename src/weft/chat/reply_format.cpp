#include "weft/chat/reply_format.h"

#include <fmt/format.h>

#include "weft/base/error.h"
#include "weft/chat/conversation.h"
#include "weft/chat/reply_markers.h"
#include "weft/chat/reply_probes.h"

namespace weft::reply {
namespace {

constexpr std::string_view kQuestion = "ProbeQuestion";
constexpr std::string_view kContent = "ProbeContent";
constexpr std::string_view kReasoning = "ProbeReasoning";

bool has(std::string_view text, std::string_view part) { return text.find(part) != kNowhere; }

std::string_view before(std::string_view text, std::string_view part) {
  return text.substr(0, part.empty() ? kNowhere : text.find(part));
}

// All of the text if it lacks the part.
std::string_view after_last(std::string_view text, std::string_view part) {
  const size_t at = part.empty() ? kNowhere : text.rfind(part);
  return at == kNowhere ? text : text.substr(at + part.size());
}

// Renders a question and its answer. What it gives starts after the question, and is empty if the
// template refuses.
class Prober {
 public:
  Prober(const ChatTemplate& chat_template, OrderedJson variables)
      : template_(chat_template),
        variables_(std::move(variables)),
        prompt_(render(OrderedJson::array(), true)) {}

  const std::string& prompt() const { return prompt_; }

  std::string answer(std::string_view reasoning, std::string_view content, int calls = 0) const {
    OrderedJson message = {{"role", "assistant"}, {"content", content}};
    if (!reasoning.empty()) message["reasoning_content"] = reasoning;
    if (calls > 0) message["tool_calls"] = probe_calls(calls);
    return render(OrderedJson::array({message}), false);
  }

  std::string earlier_answer(std::string_view content) const {
    return render({{{"role", "assistant"}, {"content", content}},
                   {{"role", "user"}, {"content", "And then?"}},
                   {{"role", "assistant"}, {"content", "No more."}}},
                  false);
  }

  // The part of a rendering that the model would write.
  std::string_view own(std::string_view text) const {
    return text.substr(shared_start(text, prompt_));
  }

 private:
  std::string render(const OrderedJson& messages, bool asks) const {
    Conversation conversation = {.variables = variables_};
    conversation.messages.push_back({{"role", "user"}, {"content", kQuestion}});
    for (const OrderedJson& message : messages) conversation.messages.push_back(message);
    try {
      return std::string(after_last(template_.prompt(conversation, asks), kQuestion));
    } catch (const Error&) {
      return "";
    }
  }

  const ChatTemplate& template_;
  OrderedJson variables_;
  std::string prompt_;
};

OrderedJson thinking(bool is_on) { return {{"enable_thinking", is_on}, {"thinking", is_on}}; }

// For a template that writes an answer's reasoning, if only beside a tool call.
bool learn_written_reasoning(const Prober& prober, int calls, ReplyFormat& format) {
  const std::string text = prober.answer(kReasoning, calls > 0 ? "" : kContent, calls);
  if (!has(text, kReasoning)) return false;
  const std::string_view lead = before(text, kReasoning);
  const std::string_view gap = trim(before(after_last(text, kReasoning), kContent));
  const std::string_view end = gap.starts_with(first_tag(gap)) && !first_tag(gap).empty()
                                   ? first_tag(gap)
                                   : std::string_view(calls > 0 ? "" : gap);
  if (end.empty()) return false;
  format.reasoning_end = end;
  format.reasoning_start = trim(prober.own(lead));
  if (format.reasoning_start.empty())  // The prompt has it.
    format.reasoning_start = trim(lead.substr(lead.rfind(last_tag(lead))));
  return true;
}

// For one that shows the tag only in a prompt that starts or skips the reasoning.
bool learn_prompted_reasoning(const Prober& usual, const Prober& prober, ReplyFormat& format) {
  const std::string plain = usual.answer("", kContent);
  const std::string_view prompt = prober.prompt();
  const std::string_view extra = trim(prompt.substr(shared_start(prompt, plain)));
  const std::string_view tag = first_tag(extra);
  if (!has(plain, kContent) || !tag.starts_with('<') || !extra.starts_with(tag) ||
      tag.find_first_not_of("</>_abcdefghijklmnopqrstuvwxyz") != kNowhere)
    return false;
  const std::string name = replace_all(tag.substr(1), "/", "");
  if (extra != tag && !has(extra, "</" + name)) return false;
  format.reasoning_start = '<' + name;
  format.reasoning_end = "</" + name;
  return true;
}

// For one that only removes reasoning from the text of earlier answers. It prints no marker, so
// the usual ones are tried.
void learn_removed_reasoning(const Prober& prober, ReplyFormat& format) {
  for (const auto& [start, end] : {std::pair("<think>", "</think>"),
                                   {"[THINK]", "[/THINK]"},
                                   {"<|channel>thought", "<channel|>"}}) {
    const std::string text =
        prober.earlier_answer(fmt::format("{}\n{}{}{}", start, kReasoning, end, kContent));
    if (!has(text, kContent) || has(text, kReasoning)) continue;
    format.reasoning_start = start;
    format.reasoning_end = end;
  }
}

void learn_reasoning(const ChatTemplate& chat_template, const Prober& usual,
                     const Prober& with_tools, ReplyFormat& format) {
  const Prober on(chat_template, thinking(true));
  if (!learn_written_reasoning(usual, 0, format) && !learn_written_reasoning(on, 0, format) &&
      !learn_written_reasoning(with_tools, 1, format) &&
      !learn_prompted_reasoning(usual, on, format) &&
      !learn_prompted_reasoning(usual, {chat_template, thinking(false)}, format))
    learn_removed_reasoning(usual, format);
}

// An answer has channels if its content follows the same header as the prompt ends with.
std::optional<Channels> find_channels(const Prober& prober, const ReplyFormat& format) {
  const std::string text = prober.answer(kReasoning, kContent);
  if (!has(text, kReasoning) || format.content_start.empty()) return std::nullopt;
  const std::string_view gap = trim(before(after_last(text, kReasoning), kContent));
  const std::string_view start =
      trim(before(after_last(gap, format.reasoning_end), format.content_start));
  if (start.empty() || !trim(prober.prompt()).ends_with(start)) return std::nullopt;
  return Channels{.message_start = std::string(start),
                  .message_end = format.reasoning_end,
                  .header_ends = {std::string(last_tag(format.content_start)),
                                  std::string(last_tag(format.reasoning_start))},
                  .reasoning_header = format.reasoning_start,
                  .content_headers = {format.content_start}};
}

void learn_channel_calls(const Prober& prober, Channels& channels, ReplyFormat& format) {
  const std::string text = prober.answer("", "", 1);
  const std::string_view message = after_last(prober.own(text), channels.message_start);
  if (!has(message, kFirstTool)) return;
  const std::string end(has(message, channels.header_ends[0]) ? channels.header_ends[0]
                                                              : first_tag(message));
  const std::string_view header = before(message, end);
  if (end.empty() || !has(header, kFirstTool)) return;
  channels.header_ends.push_back(end);
  channels.recipient = trim(after_last(before(header, kFirstTool), " "));
  if (channels.recipient.empty()) channels.recipient = end;
  channels.before_name = trim_start(before(header, kFirstTool));
  channels.after_name = std::string(after_last(header, kFirstTool)) + end;

  const std::string turn_end(last_tag(message));
  if (!contains(format.turn_ends, turn_end)) format.turn_ends.push_back(turn_end);
  const std::string_view body =
      before(before(message.substr(header.size() + end.size()), turn_end), channels.message_end);
  channels.names_the_tool = !has(body, kFirstTool);
  format.calls =
      call_syntax_of(fmt::format("{} {}", channels.names_the_tool ? kFirstTool : "", body), "");

  const std::string announced = prober.answer("", kContent, 1);
  const std::string_view preamble = trim(prober.own(before(announced, kContent)));
  if (has(announced, kContent) && !preamble.empty() && preamble != channels.reasoning_header)
    channels.content_headers.emplace_back(preamble);
}

void learn_calls(const Prober& prober, ReplyFormat& format) {
  const auto calls_in = [&](const std::string& text) {
    const std::string_view calls = after_last(prober.own(text), format.reasoning_end);
    if (format.turn_ends.empty()) return std::string(calls);
    // Before the calls there may be the markers of an empty content.
    const size_t name = calls.find(kFirstTool);
    const size_t start = name - after_last(calls.substr(0, name), format.turn_ends[0]).size();
    return std::string(name == kNowhere ? "" : before(calls.substr(start), format.turn_ends[0]));
  };
  format.calls =
      call_syntax_of(calls_in(prober.answer("", "", 1)), calls_in(prober.answer("", "", 2)));
}

ReplyFormat learn_format(const ChatTemplate& chat_template) {
  const Prober usual(chat_template, OrderedJson::object());
  const Prober with_tools(chat_template, {{"tools", probe_tools()}});
  // Some templates write calls, and leave it to the system message to list the tools.
  const Prober& calling = with_tools.prompt().empty() ? usual : with_tools;
  ReplyFormat format;
  learn_reasoning(chat_template, usual, calling, format);

  const std::string plain = usual.answer("", kContent);
  const std::string_view tail = has(plain, kContent) ? trim(after_last(plain, kContent)) : "";
  if (has(plain, kContent)) {
    const std::string_view lead = usual.own(before(plain, kContent));
    format.content_start =
        trim(after_last(after_last(lead, format.reasoning_start), format.reasoning_end));
  }
  format.channels = find_channels(usual, format);
  const std::string_view turn_end = format.channels ? last_tag(tail) : first_tag(tail);
  if (!turn_end.empty() && (format.channels || tail.starts_with(turn_end)))
    format.turn_ends.emplace_back(turn_end);

  if (format.channels) {
    learn_channel_calls(calling, *format.channels, format);
    format.reasoning_start = format.reasoning_end = format.content_start = "";
  } else {
    learn_calls(calling, format);
  }
  return format;
}

}  // namespace
}  // namespace weft::reply

namespace weft {

bool CallSyntax::is_bare() const {
  return start.find('<') == std::string::npos && reply::first_tag(start).empty();
}

ReplyFormat ReplyFormat::of(const ChatTemplate& chat_template) {
  return reply::learn_format(chat_template);
}

ReasoningState ReplyFormat::reasoning_after(std::string_view prompt) const {
  const auto ends_with = [&](const std::string& marker) {
    return !marker.empty() && reply::trim_end(prompt).ends_with(marker);
  };
  if (ends_with(reasoning_start)) return ReasoningState::kOpen;
  return ends_with(reasoning_end) ? ReasoningState::kClosed : ReasoningState::kMayOpen;
}

}  // namespace weft
