#include "weft/serve/tokenizing.h"

#include "weft/base/utf8.h"
#include "weft/serve/chat_prompt.h"
#include "weft/serve/common_fields.h"
#include "weft/serve/tools.h"

namespace weft {
namespace {

// Clients count tokens to learn whether a text fits, so the context's length is no limit here.
void require_countable(const std::string& field, std::string_view text) {
  constexpr int64_t kMostBytes = 1 << 20;
  if (std::ssize(text) > kMostBytes)
    Fields::refuse(
        field, fmt::format("it may have at most {}; send it in parts", format_bytes(kMostBytes)));
}

Tokens tokens_of_text(Fields& fields, const std::string& field, bool is_framed,
                      const LoadedModel& model) {
  const Json& given = fields.value(field);
  if (!given.is_string()) Fields::refuse(field, "it must be a string, unless there are messages");
  fields.require_all_known();
  const auto& text = given.get_ref<const std::string&>();
  require_countable(field, text);
  return is_framed ? model.encode_prompt(text) : model.tokenizer.encode(text);
}

Tokens tokens_of_messages(Fields& fields, const ServedModel& served) {
  fields.require_usual("prompt", nullptr, "send it or messages, and not both");
  fields.value("response_format");  // It is no part of a prompt.
  ChatPrompt prompt = parse_chat_prompt(fields, served, parse_tools(fields));
  fields.require_all_known();
  Request request;
  ask_chat(std::move(prompt), served, request,
           [](std::string_view text) { require_countable("messages", text); });
  return std::move(request.prompt);
}

Json tokenize_as_llama_cpp(Fields& fields, const LoadedModel& model) {
  fields.require_usual("parse_special", true, "a text is always tokenized as a prompt is");
  const bool has_pieces = fields.flag("with_pieces");
  const Tokens tokens = tokens_of_text(fields, "content", fields.flag("add_special"), model);
  if (!has_pieces) return {{"tokens", tokens}};
  constexpr size_t kMostPieces = 200'000;
  if (tokens.size() > kMostPieces)
    Fields::refuse("with_pieces", fmt::format("it takes at most {} tokens", kMostPieces));
  Json pieces = Json::array();
  for (const int32_t token : tokens) {
    const std::string bytes = model.tokenizer.token_bytes(token);
    const Json piece =
        is_utf8(bytes) ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    pieces.push_back({{"id", token}, {"piece", piece}});
  }
  return {{"tokens", std::move(pieces)}};
}

}  // namespace

std::string answer_tokenize(std::string_view body, const ServedModels& models) {
  Fields fields(body);
  const ServedModel& served = models.named(fields.value("model"));
  if (!fields.value("content").is_null())
    return dump_json(tokenize_as_llama_cpp(fields, served.model));
  const bool spells = fields.flag("return_token_strs");
  const Tokens tokens =
      fields.value("messages").is_null()
          ? tokens_of_text(fields, "prompt", fields.flag("add_special_tokens", true), served.model)
          : tokens_of_messages(fields, served);
  Json spellings = spells ? Json::array() : Json();
  for (size_t i = 0; spells && i < tokens.size(); ++i)
    spellings.push_back(served.spellings().at(tokens[i]));
  return dump_json({{"count", tokens.size()},
                    {"max_model_len", served.max_length},
                    {"tokens", tokens},
                    {"token_strs", std::move(spellings)}});
}

std::string answer_detokenize(std::string_view body, const ServedModels& models) {
  constexpr int64_t kMostBytes = 4 << 20;
  Fields fields(body, kMostPromptIds);
  const Tokenizer& tokenizer = models.named(fields.value("model")).model.tokenizer;
  const Json& given = fields.value("tokens");
  fields.require_all_known();
  if (!is_token_list(given, tokenizer))
    Fields::refuse("tokens",
                   fmt::format("it must be a list of token ids below {}", tokenizer.size()));
  const auto tokens = given.get<Tokens>();
  int64_t bytes = 0;
  for (const int32_t token : tokens) bytes += std::ssize(tokenizer.token_bytes(token));
  if (bytes > kMostBytes)
    Fields::refuse("tokens", fmt::format("their text may have at most {}; send them in parts",
                                         format_bytes(kMostBytes)));
  const std::string text = tokenizer.decode(tokens);
  return dump_json({{"prompt", text}, {"content", text}});
}

}  // namespace weft
