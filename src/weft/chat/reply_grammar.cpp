#include "weft/chat/reply_grammar.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/chat/argument_rules.h"
#include "weft/chat/reply_calls.h"
#include "weft/chat/reply_markers.h"
#include "weft/grammar/lark.h"

namespace weft::reply {
namespace {

bool is_strict(const OrderedJson& tool) {
  return member(member(tool, "function"), "strict") == true;
}

std::string in_turn(Strings parts) {
  std::erase(parts, "");
  return join(parts, " ");
}

std::string perhaps(const std::string& part) { return part.empty() ? "" : '(' + part + ")?"; }

template <typename Work>
auto for_tool(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw ToolError(fmt::format("the tool {}: {}", name, error.what()));
  }
}

// It mirrors ReplySplitter: free text never holds what that would take for a marker.
class ReplyGrammar {
 public:
  ReplyGrammar(const ReplyFormat& format, const ReplyRules& rules, const Tokenizer& tokenizer,
               const Tokens& stop_tokens)
      : format_(format),
        rules_(rules),
        tokenizer_(tokenizer),
        stop_tokens_(stop_tokens),
        lark_(tokenizer) {}

  std::string text() {
    add_tools();
    const std::string reply = format_.channels ? messages() : in_turn({reasoning(), answer()});
    return fmt::format("start: {}{}\n{}", lark_opening(tokenizer_), reply, lark_.text());
  }

  // llguidance does not say which part of a grammar it refuses.
  void blame_a_tool(const GrammarCompiler& compiler) const {
    for (const Tool& tool : tools_) {
      if (!tool.parameters) continue;
      for_tool(tool.name, [&] {
        LarkWriter alone(tokenizer_);
        const std::string rule = arguments_rule(alone, syntax(), *tool.parameters);
        return compiler.compile(fmt::format("start: \"(\" {}\n{}", rule, alone.text()));
      });
    }
  }

 private:
  static constexpr const char* kGap = LarkWriter::kGap;
  static constexpr const char* kId = "/[A-Za-z0-9]{1,9}/";

  struct Tool {
    std::string name;
    std::string arguments;                    // Their rule.
    const OrderedJson* parameters = nullptr;  // If they are held to those.
  };

  const CallSyntax& syntax() const { return format_.calls.value(); }
  bool is_free() const { return rules_.leave_content_free(); }

  void add_tools() {
    const ToolUse& use = rules_.use;
    if (!format_.calls) {
      if (use.is_required)
        throw ToolError("this model's chat template shows no way to call a tool");
      return;
    }
    std::string any;
    for (const OrderedJson& tool : use.tools) {
      const std::string name = tool["function"]["name"];
      if (use.allowed && !contains(*use.allowed, name)) continue;
      if (!use.is_required && !is_strict(tool)) {
        if (any.empty()) any = any_arguments_rule(lark_, syntax());
        tools_.push_back({name, any});
        continue;
      }
      const OrderedJson& parameters = member(tool["function"], "parameters");
      const auto write = [&] { return arguments_rule(lark_, syntax(), parameters); };
      tools_.push_back({name, for_tool(name, write), &parameters});
    }
  }

  // The engine ends the reply where the grammar does.
  std::string_view before_stop(std::string_view marker) const {
    for (const int32_t token : stop_tokens_) {
      const std::string text = tokenizer_.token_bytes(token);
      if (!trim(text).empty()) marker = marker.substr(0, marker.find(text));
    }
    return trim_end(marker);
  }

  // To the end of the name. `lead` is a pattern, which joins the first lexeme.
  std::string json_head(const std::string& lead, const std::string& name) {
    const auto spaced = [](const Strings& texts) {
      std::string parts;
      for (const std::string& text : texts) parts += fmt::format("{} {} ", lark_string(text), kGap);
      return parts;
    };
    const bool is_bare = syntax().is_bare();
    const std::string head =
        fmt::format("{} {}{} {}", lead, spaced({"{"}),
                    is_bare ? perhaps(spaced({R"("type")", ":", R"("function")", ","})) : "",
                    spaced({dump_json(syntax().name_key), ":"}));
    const std::string quoted = lark_string(dump_json(name));
    if (!is_bare || rules_.content.empty()) return lark_.terminal(head + quoted);
    // JSON content starts in the same lexemes. A lazy one wins, so a tool's name makes it a call.
    const std::string chosen = lark_.new_name();
    lark_.define(chosen + "[lazy]", quoted);
    return lark_.rule(head) + ' ' + chosen;
  }

  // From after the start or the separator, and without the close.
  std::string call(const std::string& lead, const Tool& tool) {
    const CallSyntax& calls = syntax();
    if (calls.style == CallSyntax::Style::kJsonCall) {
      const auto key = [&](const std::string& name) {
        return lark_.terminal(
            fmt::format(R"({0} "," {0} {1} {0} ":" {0})", kGap, lark_string(dump_json(name))));
      };
      const std::string id = calls.has_id ? fmt::format(R"({} "\"" {} "\"")", key("id"), kId) : "";
      return in_turn({json_head(in_turn({lead, kGap}), tool.name), key(calls.arguments_key),
                      tool.arguments, perhaps(id), lark_.spaced("}")});
    }
    const bool may_space = calls.style == CallSyntax::Style::kKeywords;
    const std::string name = in_turn({lead, may_space ? kGap : "", lark_string(tool.name)});
    const std::string id =
        calls.after_name.size() > 1 ? in_turn({kId, lark_.exact(calls.after_name[1])}) : "";
    return in_turn({lark_.then(name, calls.after_name[0]), id, tool.arguments});
  }

  std::string any_call(const std::string& lead = "") {
    Strings choices;
    for (const Tool& tool : tools_) choices.push_back(call(lead, tool));
    return lark_.rule(any_of(choices));
  }

  // What follows the first call's arguments.
  std::string more_calls() {
    const CallSyntax& calls = syntax();
    const std::string_view whole_close = before_stop(calls.close);
    std::string close = lark_.spaced(whole_close);
    if (whole_close != calls.close) return close;
    const std::string more =
        calls.takes_several && rules_.use.allows_parallel_calls
            ? '(' + in_turn({lark_.spaced(calls.separator), any_call(), close}) + ")*"
            : "";
    const std::string finish = lark_.spaced(before_stop(calls.finish));
    // Some models end their turn after a line break, which must not commit them to another call.
    return in_turn({close, more, finish.empty() && !more.empty() ? kGap : finish});
  }

  // A model that has written this much of the start must go on to a call.
  std::string opening_tag() const {
    const std::string& start = syntax().start;
    const std::string_view tag = first_tag(start);
    return tag.empty() ? start : start.substr(0, start.find(tag) + tag.size());
  }

  // `before` is the pattern of what may go before them. Bare ones are known only at the start.
  std::string calls(const std::string& before) {
    if (tools_.empty()) return "";
    const CallSyntax& calls = syntax();
    if (calls.is_bare()) {
      const bool is_json = calls.style == CallSyntax::Style::kJsonCall;
      return in_turn(
          {is_json ? perhaps(lark_.spaced(kPythonTag)) : "",
           any_call(calls.start.empty() ? "" : in_turn({kGap, lark_string(calls.start)})),
           more_calls()});
    }
    const std::string tag = opening_tag();
    return in_turn({lark_.then(before, tag), lark_.exact(calls.start.substr(tag.size())),
                    any_call(), more_calls()});
  }

  std::string reasoning() {
    const std::string& start = format_.reasoning_start;
    const std::string& end = format_.reasoning_end;
    std::string gap = rules_.content.empty() ? "" : kGap;
    if (start.empty() || end.empty()) return "";
    if (rules_.reasoning == ReasoningState::kClosed) return gap;
    const std::string body = in_turn({lark_.then(lark_.lacking({end}), end), gap});
    return rules_.reasoning == ReasoningState::kOpen
               ? body
               : perhaps(in_turn({lark_.spaced(start), body}));
  }

  std::string answer() {
    if (rules_.use.is_required) return calls(kGap);
    const std::string start = perhaps(lark_.spaced(format_.content_start));
    if (!is_free()) return any_of({in_turn({start, lark_.rule(rules_.content)}), calls(kGap)});
    Strings first = {format_.reasoning_start};
    Strings anywhere;
    if (!tools_.empty() && syntax().is_bare()) {
      const CallParser parser(syntax(), rules_.use.tools, true);
      first.insert(first.end(), parser.openings().begin(), parser.openings().end());
    } else if (!tools_.empty()) {
      anywhere = {opening_tag()};
    }
    const std::string text =
        lark_.terminal(lark_.not_starting(first) + " & " + lark_.lacking(anywhere));
    return any_of({in_turn({start, text}), calls(text)});
  }

  // The tag and the word that name a call's channel, if its header has them after the tool's name.
  std::string_view channel_of_calls() const {
    const std::string_view after = format_.channels->after_name;
    std::string_view rest = after.substr(first_tag(after).size());
    const bool has_word = after.starts_with(first_tag(after)) && !take_word(rest).empty();
    return after.substr(0, has_word ? after.size() - rest.size() : 0);
  }

  // GPT-OSS names the channel first, and says that JSON follows, though its template does neither.
  std::string call_header(const std::string& name) {
    const Channels& channels = *format_.channels;
    const std::string_view channel = channel_of_calls();
    const std::string recipient = channels.before_name + name;
    const std::string_view rest = std::string_view(channels.after_name).substr(channel.size());
    if (channel.empty()) return in_turn({lark_.spaced(recipient), lark_.exact(rest)});
    const std::string end =
        any_of({lark_.exact(rest), lark_.exact(channels.header_ends.back()),
                in_turn({lark_.spaced("<|constrain|>"), lark_.exact(trim_start(rest))})});
    return in_turn({any_of({in_turn({lark_.spaced(recipient), lark_.exact(channel)}),
                            in_turn({lark_.exact(channel), lark_.exact(' ' + recipient)})}),
                    end});
  }

  std::string messages() {
    const Channels& channels = *format_.channels;
    Strings markers = channels.content_headers;
    markers.insert(markers.end(),
                   {channels.reasoning_header, channels.message_end, channels.message_start});
    const std::string text = lark_.lacking(markers);
    Strings earlier = {lark_.spaced(channels.reasoning_header)};
    if (is_free()) {
      for (const std::string& header : channels.content_headers)
        earlier.push_back(lark_.spaced(header));
      if (const std::string_view channel = channel_of_calls(); !channel.empty())
        earlier.push_back(
            in_turn({lark_.exact(channel), lark_.exact(channels.header_ends.back())}));
    }
    Strings last;
    if (!rules_.use.is_required)
      last.push_back(in_turn({lark_.spaced(channels.content_headers[0]),
                              is_free() ? text : lark_.rule(rules_.content)}));
    for (const Tool& tool : tools_) {
      const std::string body = channels.names_the_tool
                                   ? tool.arguments
                                   : in_turn({lark_.spaced(syntax().start), call("", tool)});
      last.push_back(in_turn({call_header(tool.name), body, more_calls()}));
    }
    return fmt::format("({} {} {})* {}", any_of(earlier), lark_.then(text, channels.message_end),
                       lark_.exact(channels.message_start), any_of(last));
  }

  const ReplyFormat& format_;
  const ReplyRules& rules_;
  const Tokenizer& tokenizer_;
  const Tokens& stop_tokens_;
  LarkWriter lark_;
  std::vector<Tool> tools_;
};

}  // namespace
}  // namespace weft::reply

namespace weft {

bool ReplyRules::need_grammar(const ReplyFormat& format) const {
  // Each of a channel's messages may be a call.
  const bool may_call_twice = format.channels || (format.calls && format.calls->takes_several);
  const bool limits_calls = use.allowed || (may_call_twice && !use.allows_parallel_calls) ||
                            std::ranges::any_of(use.tools, reply::is_strict);
  return !leave_content_free() || (limits_calls && !use.tools.empty());
}

std::shared_ptr<const Grammar> reply_grammar(const ReplyFormat& format, const ReplyRules& rules,
                                             const GrammarCompiler& compiler,
                                             const Tokens& stop_tokens) {
  reply::ReplyGrammar grammar(format, rules, compiler.tokenizer(), stop_tokens);
  const std::string lark = grammar.text();
  try {
    return compiler.compile(lark);
  } catch (const Error&) {
    grammar.blame_a_tool(compiler);
    throw;
  }
}

}  // namespace weft
