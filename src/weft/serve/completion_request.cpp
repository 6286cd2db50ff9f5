#include "weft/grammar/lark.h"
#include "weft/serve/common_fields.h"
#include "weft/serve/response_format.h"

namespace weft {
namespace {

Tokens parse_prompt(const Json& given, bool is_framed, const ServedModel& served) {
  if (given.is_string()) {
    const auto& text = given.get_ref<const std::string&>();
    const auto encode = [&](std::string_view part) {
      return is_framed ? served.model.encode_prompt(part) : served.model.tokenizer.encode(part);
    };
    served.require_short_enough(text, encode);
    return encode(text);
  }
  if (!is_token_list(given, served.model.tokenizer)) {
    Fields::refuse(
        "prompt",
        fmt::format("it must be a string, a list of token ids below {}, or a list of either",
                    served.model.tokenizer.size()));
  }
  return given.get<Tokens>();
}

}  // namespace

ApiRequest parse_completion(std::string_view body, const ServedModels& models) {
  constexpr int64_t kUsualTokens = 16;
  Fields fields(body, kMostPromptIds);
  ApiRequest parsed;
  Request request = parse_common(fields, models, parsed);
  const ServedModel& served = *parsed.served;
  const int64_t most = fields.integer("max_tokens", -1, 0, kMostTokens);
  if (const Json& logprobs = fields.value("logprobs"); !logprobs.is_null() && logprobs != false)
    request.alternatives = fields.integer("logprobs", 0, 0, kMostAlternatives);
  const bool echoes = fields.flag("echo");
  request.scores_prompt = echoes && request.alternatives;
  const bool is_framed = fields.flag("add_special_tokens", true);
  fields.require_usual("continue_final_message", false, "only a chat has messages");
  fields.require_usual("suffix", "", "inserting text is not supported");
  const Json& given = fields.value("prompt");
  if (const ResponseFormat format = parse_response_format(fields, false); !format.rule.empty())
    constrain(parsed, served, lark_of_rule(format.rule, served.model.tokenizer, false),
              format.field);
  fields.require_all_known();

  const bool is_list = given.is_array() && !given.empty() && !given[0].is_number();
  for (size_t i = 0; i < (is_list ? given.size() : 1); ++i) {
    const Json& prompt = is_list ? given[i] : given;
    request.prompt = parse_prompt(prompt, is_framed, served);
    request.max_tokens =
        most >= 0 ? most
                  : served.model.default_max_tokens(std::ssize(request.prompt), kUsualTokens);
    add_choices(parsed, request, served.max_length);
    if (echoes)
      parsed.echoes.push_back(prompt.is_string() ? prompt.get<std::string>()
                                                 : served.model.tokenizer.decode(request.prompt));
  }
  return parsed;
}

}  // namespace weft
