#include "weft/job/tokenizer_export.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/job/options/tokenizer.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/generation.h"
#include "weft/tokenizer/huggingface/export.h"

namespace weft {

Tokens tuned_stop_tokens(const Config& config, const Tokenizer& tokenizer) {
  if (config.is_null("tuned_on_conversations")) return {};
  try {
    const std::optional<ChatTemplate> turns = find_chat_template(chat_options(config), tokenizer);
    return turns ? turns->end_of_turn_tokens() : Tokens();
  } catch (const Error&) {
    // A run on plain prompts may carry a template that Weft cannot render, and so did not use.
    return {};
  }
}

std::optional<Tokenizer> tokenizer_to_carry(const Config& config) {
  std::optional<Tokenizer> tokenizer;
  try {
    tokenizer = load_tokenizer(tokenizer_options(config));
    tokenizer->check_fits(config.integer("vocab_size"));
  } catch (const Error& error) {
    if (config.is_set("tokenizer_path") && !config.text("tokenizer_path").empty()) throw;
    log_warning("the result will have no tokenizer: {}", tokenizer_options(config).location.empty()
                                                             ? "tokenizer_path is not set"
                                                             : error.what());
    return std::nullopt;
  }
  return tokenizer->with_stop_tokens(tuned_stop_tokens(config, *tokenizer));
}

std::optional<NamedFiles> tokenizer_files_for(const Config& config, const Tokenizer& tokenizer,
                                              const std::string& model_type) {
  std::optional<NamedFiles> files = files_for_auto_tokenizer(tokenizer, model_type);
  if (!files) return files;
  if (const std::string given = given_chat_template(chat_options(config)); !given.empty())
    (*files)[kChatTemplateFile] = given;
  const std::string generation = with_stop_tokens_in(
      generation_file_for(tokenizer_options(config), tokenizer), tokenizer.stop_tokens());
  if (!generation.empty()) (*files)[kGenerationConfig] = generation;
  return files;
}

}  // namespace weft
