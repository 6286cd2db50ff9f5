#include "weft/decode/conversation.h"

#include "weft/io/json.h"

namespace weft {
namespace {

ChatTemplate required_template(const LoadedModel& model) {
  std::optional<ChatTemplate> found = configured_chat_template(model.config, model.tokenizer);
  if (!found) throw Error(kNoChatTemplate);
  return std::move(*found);
}

Config with_prefix_caching(Config config, const Runner& runner) {
  if (!config.is_set("enable_prefix_caching"))
    config.derive("enable_prefix_caching", !runner.is_recurrent());
  return config;
}

}  // namespace

Conversation::Conversation(LoadedModel& model)
    : model_(model),
      template_(required_template(model)),
      sampling_(Sampling::from(model.config)),
      engine_(with_prefix_caching(model.config, model.runner), model.runner, model.tokenizer, 0) {
  reset();
}

void Conversation::reset() {
  messages_.clear();
  if (const std::string& system = model_.config.text("system_prompt"); !system.empty())
    messages_.push_back({"system", system});
}

Ending Conversation::answer(std::string_view said, FunctionRef<void(std::string_view)> show) {
  if (!is_utf8(said)) fail("the input is not UTF-8 text");
  std::vector<Message> messages = messages_;
  messages.push_back({"user", std::string(said)});
  Json listed = Json::array();
  for (const Message& message : messages)
    listed.push_back({{"role", message.role}, {"content", message.content}});

  Request request = {.prompt = model_.tokenizer.encode(template_.render(
                         dump_json({{"messages", listed}, {"add_generation_prompt", true}}))),
                     .sampling = sampling_,
                     .stops = configured_stops(model_.config),
                     .starts_text = true};
  request.max_tokens = engine_.max_length() - std::ssize(request.prompt);
  if (request.max_tokens <= 0) {
    fail("the conversation has {} tokens; /reset it, or raise {}", request.prompt.size(),
         model_.config.cite("max_target_length"));
  }
  ++sampling_.seed;
  const Progress reply =
      engine_.complete(std::move(request), [&](const Progress& news) { show(news.text); });
  messages.push_back({"assistant", reply.text});
  messages_ = std::move(messages);
  return reply.ending.value();
}

}  // namespace weft
