#include <algorithm>

#include "weft/serve/chat_prompt.h"
#include "weft/serve/common_fields.h"
#include "weft/serve/response_format.h"
#include "weft/serve/tools.h"

namespace weft {

ApiRequest parse_chat_completion(std::string_view body, const ServedModels& models) {
  Fields fields(body);
  return parse_chat(fields, models);
}

ApiRequest parse_chat(Fields& fields, const ServedModels& models) {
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
  ToolUse use = parse_tools(fields);
  ChatPrompt prompt = parse_chat_prompt(fields, served, use);
  ResponseFormat format = parse_response_format(fields, true);
  fields.require_all_known();

  // Those of chat_template_kwargs may be called too.
  const OrderedJson other_tools =
      use.tools.empty() ? prompt.conversation.variables.value("tools", OrderedJson()) : nullptr;
  const bool continues = prompt.continues();
  parsed.splitter = ask_chat(std::move(prompt), served, request, [&](std::string_view text) {
    served.require_short_enough(
        text, [&](std::string_view part) { return served.chat->chat_template().encode(part); });
  });
  parsed.splitter->expect_calls_to(other_tools);
  expect_reply(parsed, request, *served.chat, std::move(use), std::move(format));
  if (continues && parsed.compile_grammar)
    Fields::refuse("continue_final_message",
                   "a format or a constrained tool call describes a whole answer, and so cannot "
                   "go on with one that has begun");
  const int64_t prompt_tokens = std::ssize(request.prompt);
  int64_t room = std::max<int64_t>(1, served.max_length - prompt_tokens);
  if (request.alternatives)
    room = std::min(room, kMostScores / parsed.choices / (1 + alternatives));
  request.max_tokens = most > 0 ? most : served.model.default_max_tokens(prompt_tokens, room);
  add_choices(parsed, request, served.max_length);
  return parsed;
}

}  // namespace weft
