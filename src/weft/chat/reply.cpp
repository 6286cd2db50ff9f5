#include "weft/chat/reply.h"

#include <algorithm>
#include <utility>

#include "weft/base/utf8.h"
#include "weft/chat/reply_markers.h"
#include "weft/io/json.h"

namespace weft {

void Reply::append(Reply&& more) {
  if (more.retracts_reasoning) reasoning.clear();
  retracts_reasoning |= more.retracts_reasoning;
  content += more.content;
  reasoning += more.reasoning;
  std::ranges::move(more.tool_calls, std::back_inserter(tool_calls));
}

ReplySplitter::ReplySplitter(const ReplyFormat& format, std::string_view prompt)
    : format_(&format),
      prompted_reasoning_(format.reasoning_after(prompt)),
      part_(format.channels ? Part::kHeader : Part::kOpening) {
  if (const std::optional<Channels>& channels = format.channels) {
    body_ends_ = channels->content_headers;
    body_ends_.insert(body_ends_.end(),
                      {channels->reasoning_header, channels->message_end, channels->message_start});
  } else if (!format.reasoning_end.empty()) {
    body_ends_ = {format.reasoning_end};
    if (prompted_reasoning_ == ReasoningState::kOpen) unclosed_ = "";
    has_markers_ = follows_marker_ = prompted_reasoning_ != ReasoningState::kMayOpen;
  }
}

void ReplySplitter::expect_calls_to(const OrderedJson& tools) {
  if (format_->calls && !tools.empty())
    calls_ = std::make_shared<const CallParser>(*format_->calls, tools, has_grammar_);
}

void ReplySplitter::expect_grammar(const OrderedJson& tools, bool has_content_rule) {
  has_grammar_ = true;
  has_content_rule_ = has_content_rule;
  expect_calls_to(tools);
  has_calls_only_first_ = calls_ && (has_content_rule || format_->calls->is_bare());
}

// What has begun is the client's, so the white space that follows it is kept.
void ReplySplitter::resume(std::string_view begun, bool is_reasoning) {
  const bool is_blank = reply::trim_start(begun).empty();
  if (!format_->channels && !is_reasoning) {
    if (is_blank || follows_marker_) return;  // The prompt's end has told all.
    is_reasoning = !format_->reasoning_start.empty() &&
                   reply::is_next(begun, format_->reasoning_start) &&
                   begun.find(format_->reasoning_end) == reply::kNowhere;
  }
  unclosed_.reset();
  part_ = is_reasoning ? Part::kReasoning : Part::kContent;
  has_markers_ = is_reasoning || format_->channels;
  follows_marker_ = is_blank;
}

Reply ReplySplitter::add(std::string_view text) {
  held_ += text;
  may_close_call_ = calls_ && calls_->may_close(text);
  return split_held();
}

Reply ReplySplitter::finish(bool is_complete) {
  is_last_ = may_close_call_ = true;
  extent_ = is_complete ? CallParser::Extent::kComplete : CallParser::Extent::kCutOff;
  Reply last = split_held();
  if (!unclosed_ || !is_complete) return last;
  held_ = *std::exchange(unclosed_, std::nullopt);
  begin(Part::kContent);
  last = split_held();
  last.retracts_reasoning = true;
  return last;
}

Reply ReplySplitter::split_held() {
  std::string_view rest = held_;
  for (bool goes_on = true; goes_on;) goes_on = split(rest);
  held_.erase(0, held_.size() - rest.size());
  return std::exchange(news_, {});
}

bool ReplySplitter::split(std::string_view& rest) {
  if (part_ == Part::kOpening) return split_opening(rest);
  if (part_ == Part::kHeader) return split_header(rest);
  if (part_ != Part::kCalls) return split_text(rest);
  return format_->channels ? split_channel_call(rest) : split_calls(rest);
}

void ReplySplitter::begin(Part part) {
  part_ = part;
  has_markers_ = follows_marker_ = true;
}

void ReplySplitter::emit(std::string_view text) {
  const bool is_reasoning = part_ == Part::kReasoning;
  if (unclosed_) *unclosed_ += text;
  if (follows_marker_) text = reply::trim_start(text);
  if (text.empty()) return;
  std::string& out = is_reasoning ? news_.reasoning : news_.content;
  const bool continues = std::exchange(is_reasoning ? has_reasoning_ : has_content_, true);
  if (std::exchange(follows_marker_, false) && continues) out += '\n';
  out += text;
}

// Reasoning comes first or not at all, so that an answer may speak of its tags.
bool ReplySplitter::split_opening(std::string_view& rest) {
  bool may_come = false;
  const auto opens_with = [&](const std::string& marker) {
    const reply::Match found = marker.empty() ? reply::Match::kNone : reply::match(rest, marker);
    may_come |= found == reply::Match::kCutOff && !is_last_;
    return found == reply::Match::kWhole && !may_come;
  };
  const std::string_view start = rest;
  if (may_reason_ && opens_with(format_->reasoning_start)) {
    begin(Part::kReasoning);
  } else if (may_reason_ && opens_with(format_->reasoning_end)) {
    follow(format_->reasoning_end);
  } else if (!(has_grammar_ && unclosed_) && opens_with(format_->content_start)) {
    begin(Part::kContent);
  } else if (has_calls_only_first_ && !unclosed_ &&
             std::ranges::any_of(calls_->openings(), opens_with)) {
    rest = start;
    part_ = Part::kCalls;
  } else {
    rest = start;
    if (!may_come) part_ = unclosed_ ? Part::kReasoning : Part::kContent;
    return !may_come;
  }
  unclosed_.reset();
  return true;
}

const Strings& ReplySplitter::markers_of_text() const {
  static const Strings kNone;
  if (part_ == Part::kRuledContent) return kNone;
  if (format_->channels || part_ == Part::kReasoning) return body_ends_;
  return calls_ && tries_left_ > 0 && !has_calls_only_first_ ? calls_->openings() : kNone;
}

bool ReplySplitter::split_text(std::string_view& rest) {
  const Strings& markers = markers_of_text();
  const reply::Found found = reply::find_marker(rest, markers, is_last_);
  std::string_view text = rest.substr(0, found.start);
  if (has_markers_ || found.marker || (!is_last_ && !markers.empty())) text = reply::trim_end(text);
  emit(text);
  const bool is_call = found.marker && &markers != &body_ends_;
  rest.remove_prefix(found.marker && !is_call ? found.end : text.size());
  if (is_call) {
    part_ = Part::kCalls;
  } else if (found.marker) {
    follow(*found.marker);
  }
  return found.marker != nullptr;
}

// Goes on after one of body_ends_.
void ReplySplitter::follow(std::string_view marker) {
  const std::optional<Channels>& channels = format_->channels;
  may_reason_ = false;
  unclosed_.reset();
  const Part content = has_content_rule_ ? Part::kRuledContent : Part::kContent;
  begin(!channels                                     ? Part::kOpening
        : marker == channels->reasoning_header        ? Part::kReasoning
        : contains(channels->content_headers, marker) ? content
                                                      : Part::kHeader);
}

// A marker in an argument's text is no end of the call, so only reading one shows where it ends.
bool ReplySplitter::take_call(std::string_view& text) {
  if (!may_close_call_ || !calls_) return false;
  std::optional<ToolCall> call = calls_->take_call(text, follows_call_, extent_);
  if (call) news_.tool_calls.push_back(std::move(*call));
  return call.has_value();
}

bool ReplySplitter::split_calls(std::string_view& rest) {
  const CallSyntax& syntax = *format_->calls;
  const bool may_call = !follows_call_ || syntax.takes_several;
  if (may_call && take_call(rest)) {
    follows_call_ = true;
  } else if (follows_call_) {
    const auto next = [&](const std::string& marker) {
      std::string_view copy = rest;
      return reply::match(copy, marker);
    };
    if (!is_last_ && ((may_call && next(syntax.separator) != reply::Match::kNone) ||
                      next(syntax.finish) == reply::Match::kCutOff))
      return false;
    reply::take_start_of(rest, syntax.finish);
    follows_call_ = false;
    if (!syntax.takes_several) tries_left_ = 0;
    begin(Part::kContent);
  } else if (is_last_) {
    --tries_left_;
    part_ = Part::kContent;
    const std::string_view opening = reply::trim_start(rest);
    const size_t bytes = rest.size() - opening.size() + character_bytes(opening[0]);
    emit(rest.substr(0, bytes));
    rest.remove_prefix(bytes);
  } else {
    return false;
  }
  return true;
}

// Models order a header's words in ways that their templates never write.
bool ReplySplitter::split_header(std::string_view& rest) {
  constexpr size_t kLongestHeader = 256;
  const Channels& channels = *format_->channels;
  std::string_view text = rest;
  const reply::Match started = reply::match(text, channels.message_start);
  text = reply::trim_start(text);
  const reply::Found end =
      reply::find_marker(text.substr(0, kLongestHeader), channels.header_ends, true);
  if (!is_last_ &&
      (started == reply::Match::kCutOff || (!end.marker && text.size() < kLongestHeader)))
    return false;
  const auto is_cut_off = [&](const std::string& header) {
    std::string_view copy = text;
    return reply::match(copy, header) == reply::Match::kCutOff;
  };
  if (is_last_ && std::ranges::any_of(body_ends_, is_cut_off)) {
    rest.remove_prefix(rest.size());
    return false;
  }

  const std::string_view header = text.substr(0, end.marker ? end.end : 0);
  const auto has = [&](std::string_view part) {
    return !part.empty() && header.find(part) != reply::kNowhere;
  };
  const std::string_view reasoning = channels.reasoning_header;
  rest = text;
  if (header.empty() || reply::find_marker(header, body_ends_, true).marker) {
    begin(Part::kContent);  // Which follows a known header, and keeps any text before it.
    return true;
  }
  if (has(channels.recipient)) {
    call_header_ = header;
    begin(Part::kCalls);
  } else if (has(reasoning.substr(0, reasoning.size() - reply::last_tag(reasoning).size()))) {
    begin(Part::kReasoning);
  } else {
    begin(Part::kContent);
    if (!header.starts_with(reply::first_tag(header))) return true;
  }
  rest.remove_prefix(header.size());
  return true;
}

bool ReplySplitter::split_channel_call(std::string_view& rest) {
  const Channels& channels = *format_->channels;
  if (!may_close_call_) return false;
  std::string_view name = call_header_;
  name.remove_prefix(name.find(channels.recipient) + channels.recipient.size());
  const std::string call =
      std::string(channels.names_the_tool ? reply::take_word(name) : "") + ' ' + std::string(rest);
  if (std::string_view left = call; take_call(left)) {
    rest.remove_prefix(rest.size() - std::min(left.size(), rest.size()));
    begin(Part::kContent);
    return true;
  }
  if (!is_last_) return false;
  const reply::Found end = reply::find_marker(rest, body_ends_, true);
  part_ = Part::kContent;
  emit(reply::trim_end(call_header_ + std::string(rest.substr(0, end.start))));
  rest.remove_prefix(end.marker ? end.end : rest.size());
  if (end.marker) follow(*end.marker);
  return true;
}

}  // namespace weft
