#include "weft/chat/template_choice.h"

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"

namespace weft {

std::string given_chat_template(const ChatOptions& options) {
  constexpr int64_t kMaxFileBytes = 16 << 20;
  const std::string& path = options.path.value;
  if (path.empty()) return options.text.value;
  if (options.text.is_set && !options.text.value.empty())
    fail("set chat_template or {}, not both", options.path.cited);
  if (!to_lower(path).ends_with(".json")) {
    std::string text = read_text_file(path, kMaxFileBytes);
    if (trim(text).empty()) fail("{} is empty", path);
    return text;
  }
  const Json file = read_json(path, kMaxFileBytes);
  if (!file.is_object() || !file.value("chat_template", Json()).is_string())
    fail("{} has no text under \"chat_template\"; for a bare template, end its name in .jinja",
         path);
  return file["chat_template"];
}

std::optional<ChatTemplate> find_chat_template(const ChatOptions& options,
                                               const Tokenizer& tokenizer) {
  const std::string& path = options.path.value;
  if (const std::string given = given_chat_template(options); !given.empty())
    return ChatTemplate(given, path.empty() ? "chat_template" : path, tokenizer);
  std::optional<ChatTemplate> own = ChatTemplate::of(tokenizer);
  if (own || options.fallback.empty()) return own;
  return ChatTemplate(options.fallback, "the family's template", tokenizer);
}

ChatTemplate required_chat_template(const ChatOptions& options, const Tokenizer& tokenizer) {
  std::optional<ChatTemplate> found = find_chat_template(options, tokenizer);
  if (!found) fail("this model's tokenizer has no chat template; give one with chat_template_path");
  return std::move(*found);
}

}  // namespace weft
