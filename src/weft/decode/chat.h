#pragma once

#include <functional>

#include "weft/chat/conversation.h"
#include "weft/chat/reply.h"
#include "weft/chat/reply_grammar.h"
#include "weft/chat/tool_prompt.h"
#include "weft/decode/engine.h"
#include "weft/decode/loaded_model.h"

namespace weft {

// A model under its chat template: how it is asked, where its turn ends, and how its reply is read.
// Any thread may use one.
class ChatModel {
 public:
  ChatModel(const LoadedModel& model, ChatTemplate chat_template);
  // With the configured template. Throws if there is none.
  explicit ChatModel(const LoadedModel& model);
  ChatModel(const ChatModel&) = delete;

  const ChatTemplate& chat_template() const { return template_; }
  // A conversation without instructions of its own gets system_prompt.
  std::string render(Conversation conversation, bool add_generation_prompt = true) const;
  // Gives the request the tokens of what was rendered, the tiles of these files, and the ends of a
  // turn. The result splits its reply.
  ReplySplitter ask(Request& request, std::string rendered, const Strings& images) const;
  // The same for a conversation. Images that it has no places for go before the user's first words.
  ReplySplitter ask_in(Request& request, Conversation conversation, const Strings& images) const;
  ReplySplitter ask_after(Request& request, OrderedJson messages, const Strings& images) const {
    return ask_in(request, Conversation::from({.messages = std::move(messages)}), images);
  }
  // After asking, has the reply call these tools, or hold content of this Lark rule, if that is not
  // empty. The result compiles the request's grammar, which may be slow. It is null if none is
  // needed, and otherwise the same for all splitters with the same prompted_reasoning().
  std::function<std::shared_ptr<const Grammar>()> expect(Request& request, ReplySplitter& splitter,
                                                         ToolUse use, std::string content) const;

 private:
  const LoadedModel& model_;
  ChatTemplate template_;
  ReplyFormat format_;
  ToolPrompt tool_prompt_;
  Tokens stop_tokens_;
  Strings stop_strings_;  // Those ends of a turn that are no token of their own.
};

// Unless enable_prefix_caching is set, it is on for a model that can use it.
SchedulerOptions with_prefix_caching(SchedulerOptions options, const Runner& runner);

// What this progress adds to a reply.
Reply split_progress(ReplySplitter& splitter, const Progress& news);

// A chat with a model. With prefix caching, each turn reuses the KV cache of those before it.
class ChatSession {
 public:
  explicit ChatSession(LoadedModel& model);

  // Shows the answer as it comes. A turn that fails, or whose `show` throws, leaves no trace.
  Ending answer(std::string_view said, FunctionRef<void(const Reply&)> show);
  void reset() { messages_.clear(); }

 private:
  LoadedModel& model_;
  ChatModel chat_;
  Request usual_;
  Engine engine_;
  Strings images_;
  OrderedJson messages_ = OrderedJson::array();
};

}  // namespace weft
