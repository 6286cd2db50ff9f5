#pragma once

#include <memory>

#include "weft/chat/reply_calls.h"

namespace weft {

// What a model has answered, or the next piece of that.
struct Reply {
  bool empty() const { return content.empty() && reasoning.empty() && tool_calls.empty(); }
  void append(Reply&& more);

  std::string content;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  // The prompt opened the reasoning, and the model ended its turn without closing it. So what came
  // as reasoning was the answer itself, and comes again in this piece.
  bool retracts_reasoning = false;
};

// Splits a reply as it comes. However the text is cut, the pieces add up to the same Reply. Only
// markers and the white space beside them are dropped: a malformed call stays in the content.
class ReplySplitter {
 public:
  // The format must outlive it. The prompt's end says whether the reasoning has begun.
  ReplySplitter(const ReplyFormat& format, std::string_view prompt);
  ReasoningState prompted_reasoning() const { return prompted_reasoning_; }
  // Without this, calls are content.
  void expect_calls_to(const OrderedJson& tools);
  // In its place, for a reply that keeps to reply_grammar(). Content that has a rule of its own may
  // hold any marker.
  void expect_grammar(const OrderedJson& tools, bool has_content_rule);
  // The prompt stops inside the reply, whose content or reasoning already says `begun`.
  void resume(std::string_view begun, bool is_reasoning);

  // Takes whole characters, and gives what is now certain. A call comes once it is whole.
  Reply add(std::string_view text);
  // `is_complete` says that the model chose to end, and was not cut off.
  Reply finish(bool is_complete);

 private:
  enum class Part { kOpening, kHeader, kReasoning, kContent, kRuledContent, kCalls };

  // Each takes what it can from the start of `rest`, and says whether there may be more to take.
  bool split(std::string_view& rest);
  bool split_opening(std::string_view& rest);
  bool split_text(std::string_view& rest);
  bool split_calls(std::string_view& rest);
  bool split_header(std::string_view& rest);
  bool split_channel_call(std::string_view& rest);

  bool take_call(std::string_view& text);
  Reply split_held();
  const Strings& markers_of_text() const;
  void follow(std::string_view marker);
  void begin(Part part);
  void emit(std::string_view text);

  const ReplyFormat* format_;
  ReasoningState prompted_reasoning_;
  std::shared_ptr<const CallParser> calls_;
  Strings body_ends_;  // Of the reasoning, or of any channel's message.

  Part part_;
  bool may_reason_ = true;
  // The reasoning so far, while it is open only because the prompt opened it.
  std::optional<std::string> unclosed_;
  std::string call_header_;
  bool has_grammar_ = false;
  bool has_content_rule_ = false;
  bool has_calls_only_first_ = false;
  bool follows_call_ = false;
  bool may_close_call_ = false;
  bool has_markers_ = false;
  bool follows_marker_ = false;
  bool has_content_ = false;
  bool has_reasoning_ = false;
  // Each try may read all of the text that is left, so only so many may fail.
  int tries_left_ = 32;
  bool is_last_ = false;
  CallParser::Extent extent_ = CallParser::Extent::kGrowing;
  std::string held_;
  Reply news_;
};

}  // namespace weft
