#pragma once

#include "weft/base/function_ref.h"
#include "weft/chat/conversation.h"
#include "weft/chat/reply_format.h"

namespace weft {

// Makes a prompt of a conversation with tools, also where the template alone would drop or refuse
// some of it. Any thread may use one.
class ToolPrompt {
 public:
  // A format that has no calls gets those of Hermes, which is JSON between <tool_call> tags.
  ToolPrompt(const ChatTemplate& chat_template, ReplyFormat& format);

  // Gives `write` the conversation, with the tools in its system message if the template has no
  // place for them. If that throws, it is given a simpler one, where there is any.
  std::string render(Conversation conversation,
                     FunctionRef<std::string(const Conversation&)> write) const;

 private:
  void describe_tools(Conversation& conversation) const;
  // Says whether it changed anything.
  bool simplify(Conversation& conversation) const;
  std::string instructions(const OrderedJson& tools) const;

  std::optional<CallSyntax> own_calls_;
  bool lists_tools_;
  bool takes_system_;
};

}  // namespace weft
