#include "weft/decode/chat.h"

#include <algorithm>

#include "weft/base/utf8.h"
#include "weft/data/prompts.h"

namespace weft {

SchedulerOptions with_prefix_caching(SchedulerOptions options, const Runner& runner) {
  if (!options.caches_prefixes.is_set) options.caches_prefixes.value = !runner.is_recurrent();
  return options;
}

ChatModel::ChatModel(const LoadedModel& model, ChatTemplate chat_template)
    : model_(model),
      template_(std::move(chat_template)),
      format_(ReplyFormat::of(template_)),
      tool_prompt_(template_, format_),
      stop_tokens_(template_.end_of_turn_tokens()) {
  const auto stops = [&](int32_t token) {
    return model.tokenizer.ends_generation(token) || std::ranges::count(stop_tokens_, token) > 0;
  };
  for (const std::string& end : format_.turn_ends) {
    if (std::ranges::none_of(template_.encode(end), stops)) stop_strings_.push_back(end);
  }
}

ChatModel::ChatModel(const LoadedModel& model)
    : ChatModel(model, required_chat_template(model.options.chat, model.tokenizer)) {}

std::string ChatModel::render(Conversation conversation, bool add_generation_prompt) const {
  const std::string& system = model_.options.request.system_prompt;
  OrderedJson& messages = conversation.messages;
  if (!system.empty() && !starts_with_instructions(messages))
    messages.insert(messages.begin(), OrderedJson{{"role", "system"}, {"content", system}});
  return tool_prompt_.render(std::move(conversation), [&](const Conversation& fitted) {
    return template_.prompt(fitted, add_generation_prompt);
  });
}

ReplySplitter ChatModel::ask(Request& request, std::string rendered, const Strings& images) const {
  ReplySplitter splitter(format_, rendered);
  const std::optional<ImageMarkers>& markers = model_.markers;
  request.prompt = template_.encode(markers ? markers->prepared(std::move(rendered)) : rendered);
  if (markers) request.tiles = markers->place(request.prompt, images, model_.runner.max_length());
  request.starts_text = true;
  if (!request.ignores_eos) {
    std::ranges::copy(stop_tokens_, std::back_inserter(request.stop_tokens));
    std::ranges::copy(stop_strings_, std::back_inserter(request.stops));
  }
  return splitter;
}

ReplySplitter ChatModel::ask_in(Request& request, Conversation conversation,
                                const Strings& images) const {
  if (model_.markers) add_image_marks(conversation.messages, *model_.markers, std::ssize(images));
  return ask(request, render(std::move(conversation)), images);
}

std::function<std::shared_ptr<const Grammar>()> ChatModel::expect(Request& request,
                                                                  ReplySplitter& splitter,
                                                                  ToolUse use,
                                                                  std::string content) const {
  ReplyRules rules = {std::move(use), std::move(content), splitter.prompted_reasoning()};
  if (!rules.need_grammar(format_)) {
    splitter.expect_calls_to(rules.use.tools);
    return nullptr;
  }
  splitter.expect_grammar(rules.use.tools, !rules.content.empty());
  // The grammar then ends the turn, and a string within it may hold these.
  if (!rules.leave_content_free())
    std::erase_if(request.stops,
                  [&](const std::string& stop) { return contains(stop_strings_, stop); });
  Tokens stops = stop_tokens_;
  std::ranges::copy(model_.tokenizer.stop_tokens(), std::back_inserter(stops));
  return [this, rules = std::move(rules), stops = std::move(stops)] {
    return reply_grammar(format_, rules, model_.grammars, stops);
  };
}

Reply split_progress(ReplySplitter& splitter, const Progress& news) {
  Reply reply = splitter.add(news.text);
  if (news.ending) reply.append(splitter.finish(news.met_stop_token));
  return reply;
}

ChatSession::ChatSession(LoadedModel& model)
    : model_(model),
      chat_(model),
      usual_(model.default_request(DecodingCommand::kChat)),
      engine_(with_prefix_caching(model.options.scheduler, model.runner), model.runner,
              model.tokenizer, 0, model.draft.get()),
      images_(model.read_images()) {}

Ending ChatSession::answer(std::string_view said, FunctionRef<void(const Reply&)> show) {
  if (!is_utf8(said)) fail("the input is not UTF-8 text");
  OrderedJson messages = messages_;
  messages.push_back({{"role", "user"}, {"content", said}});
  Request request = usual_;
  ReplySplitter splitter = chat_.ask_after(request, messages, images_);
  const int64_t room = engine_.max_length() - std::ssize(request.prompt);
  if (room <= 0) {
    fail("the conversation has {} tokens; /reset it, or raise {}", request.prompt.size(),
         model_.options.request.max_length.cited);
  }
  request.max_tokens = model_.default_max_tokens(std::ssize(request.prompt), room);
  ++usual_.sampling.seed;
  Reply reply;
  const Progress output = engine_.complete(std::move(request), [&](const Progress& news) {
    Reply piece = split_progress(splitter, news);
    show(piece);
    reply.append(std::move(piece));
  });
  messages.push_back(
      {{"role", "assistant"}, {"content", reply.content}, {"reasoning_content", reply.reasoning}});
  messages_ = std::move(messages);
  return output.ending.value();
}

}  // namespace weft
