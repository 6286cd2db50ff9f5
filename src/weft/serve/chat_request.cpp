#include <algorithm>
#include <mutex>

#include "weft/grammar/lark.h"
#include "weft/serve/common_fields.h"
#include "weft/serve/response_format.h"
#include "weft/serve/tools.h"

namespace weft {
namespace {

// The server fetches nothing, and reads no file, for a client.
std::string image_of_part(const OrderedJson& part, const ServedModel& served) {
  if (!served.model.markers)
    fail(
        "only content of the type text is supported; images need a server with "
        "use_multimodal=true");
  const OrderedJson* url = &part;
  for (const char* key : {"image_url", "url"}) {
    if (url->contains(key)) url = &url->at(key);
  }
  if (!url->is_string() || !is_data_url(url->get_ref<const std::string&>()))
    fail("an image_url must be a data URL, like data:image/png;base64,...");
  return read_image(url->get_ref<const std::string&>());
}

Conversation parse_conversation(Fields& fields, const ServedModel& served, const ToolUse& use,
                                Strings& images) {
  ConversationSource source = {.messages = fields.take_ordered("messages"),
                               .tools = use.tools,
                               .variables = fields.take_ordered("chat_template_kwargs")};
  if (!source.variables.is_null() && !source.variables.is_object())
    Fields::refuse("chat_template_kwargs", "it must be an object");
  if (!source.messages.is_array() || source.messages.empty())
    Fields::refuse("messages", "it must be a list of at least one message");
  if (OrderedJson effort = fields.take_ordered("reasoning_effort"); !effort.is_null())
    source.variables["reasoning_effort"] = std::move(effort);
  const auto take_image = [&](const OrderedJson& part) {
    images.push_back(image_of_part(part, served));
    return served.model.markers.value().mark();
  };
  try {
    return Conversation::from(
        source, {.image = take_image, .separator = "\n", .takes_empty_answers = true});
  } catch (const Error& error) {
    Fields::refuse("messages", error.what());
  }
}

}  // namespace

ApiRequest parse_chat_completion(std::string_view body, const ServedModels& models) {
  Fields fields(body);
  ApiRequest parsed;
  Request request = parse_common(fields, models, parsed);
  const ServedModel& served = *parsed.served;
  const int64_t most = fields.integer(
      "max_completion_tokens", fields.integer("max_tokens", 0, 1, kMostTokens), 1, kMostTokens);
  const int64_t alternatives = fields.integer("top_logprobs", 0, 0, kMostAlternatives);
  if (fields.flag("logprobs")) request.alternatives = alternatives;
  if (alternatives > 0 && !request.alternatives)
    Fields::refuse("top_logprobs", "it needs logprobs to be true");
  fields.require_usual("echo", false, "only /v1/completions repeats its prompt");
  fields.require_usual("add_special_tokens", false, "the chat template writes those itself");
  const ToolUse use = parse_tools(fields);
  parsed.allows_parallel_calls = use.allows_parallel_calls;
  const bool adds_generation_prompt = fields.flag("add_generation_prompt", true);
  Strings images;
  Conversation conversation = parse_conversation(fields, served, use, images);
  if (const ResponseFormat format = parse_response_format(fields, true); !format.rule.empty())
    constrain(parsed, served, lark_of_rule(format.rule, served.model.tokenizer, true),
              format.field);
  fields.require_all_known();

  if (!served.chat) throw ApiError(400, served.chat_obstacle);
  const OrderedJson tools = conversation.variables.value("tools", OrderedJson());
  std::string rendered = served.chat->render(std::move(conversation), adds_generation_prompt);
  served.require_short_enough(
      rendered, [&](std::string_view part) { return served.chat->chat_template().encode(part); });
  {
    // A small file can be a large picture, so requests decode theirs one at a time.
    static std::mutex decoding;
    const auto lock = images.empty() ? std::unique_lock<std::mutex>() : std::unique_lock(decoding);
    parsed.splitter = served.chat->ask(request, std::move(rendered), images);
  }
  if (!tools.empty()) parsed.splitter->expect_calls_to(tools);
  const int64_t prompt_tokens = std::ssize(request.prompt);
  int64_t room = std::max<int64_t>(1, served.max_length - prompt_tokens);
  if (request.alternatives)
    room = std::min(room, kMostScores / parsed.choices / (1 + alternatives));
  request.max_tokens = most > 0 ? most : served.model.default_max_tokens(prompt_tokens, room);
  add_choices(parsed, request, served.max_length);
  return parsed;
}

}  // namespace weft
