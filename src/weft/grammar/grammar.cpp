#include "weft/grammar/grammar.h"

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/io/module.h"

namespace weft {
namespace {

// llguidance goes on to quote the grammar, which the user never saw.
std::string reason_of(std::string_view error) {
  constexpr size_t kMostBytes = 300;
  std::string_view reason =
      error.substr(0, std::min(error.find("\n   1 |"), error.find("<non-verbose/>")));
  if (const size_t start = reason.find("): "); reason.starts_with("at ") && start != reason.npos)
    reason.remove_prefix(start + 3);
  // These name its own options and states.
  if (reason.find("oneOf constraints") != reason.npos)
    return "\"oneOf\" is enforced only if its parts differ in type, or in a required constant; use "
           "anyOf";
  if (reason.starts_with("NoExtensionBias")) return "no value is valid under this schema";
  constexpr std::string_view kUnsatisfiable = "Unsatisfiable schema: ";
  if (const size_t start = reason.find(kUnsatisfiable); start != reason.npos)
    return "no value is valid under this schema: " +
           reason_of(reason.substr(start + kUnsatisfiable.size()));
  return to_valid_utf8(replace_all(trim(reason.substr(0, kMostBytes)), "\n", " "));
}

Strings token_texts(const Tokenizer& tokenizer) {
  const auto special_name = [](int64_t token) {
    return fmt::format("{}<|{}|>", llguidance::kSpecialMark, token);
  };
  Strings texts;
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    std::string text = tokenizer.token_bytes(token);
    const bool is_text = !text.empty() && text[0] != llguidance::kSpecialMark;
    texts.push_back(is_text ? std::move(text) : special_name(token));
  }
  for (const int32_t token : tokenizer.special_tokens()) texts[token] = special_name(token);
  // Each request has its own stop tokens, so the end of the text is a token that no model has.
  texts.push_back(special_name(tokenizer.size()));
  return texts;
}

}  // namespace

void Matcher::require_sound() {
  if (const char* error = parser_->error())
    fail("the answer's format cannot be followed any further: {}", reason_of(error));
}

TokenMask Matcher::allowed() {
  const uint32_t* words = parser_->mask();
  require_sound();
  TokenMask mask = {{words, words + TokenMask::words_for(vocab_ + 1)}};
  mask.set(static_cast<int32_t>(vocab_), false);
  return mask;
}

bool Matcher::allows(int32_t token) {
  const bool is_allowed = parser_->allows(token);
  require_sound();
  return is_allowed;
}

void Matcher::consume(int32_t token) {
  parser_->consume(token);
  require_sound();
}

bool Matcher::is_accepting() {
  const bool accepts = parser_->is_accepting();
  require_sound();
  return accepts;
}

const llguidance::Vocabulary& GrammarCompiler::vocabulary() const {
  const std::lock_guard lock(indexing_);
  if (vocabulary_) return *vocabulary_;
  auto* const open = reinterpret_cast<llguidance::OpenVocabulary*>(
      module_entry("llguidance", "constrained decoding needs llguidance"));
  std::string error;
  vocabulary_.reset(open(token_texts(tokenizer_), error));
  if (!vocabulary_) fail("this tokenizer cannot be used with a grammar: {}", error);
  return *vocabulary_;
}

std::shared_ptr<const Grammar> GrammarCompiler::compile(const std::string& lark) const {
  constexpr size_t kSmallBytes = 64 << 10;
  const llguidance::Vocabulary& tokens = vocabulary();
  // Large ones take turns, which bounds their memory and the cores that they take from the model.
  std::unique_lock turn(large_turn_, std::defer_lock);
  if (lark.size() > kSmallBytes) turn.lock();
  std::unique_ptr<llguidance::Parser> parser = tokens.parser_for(lark);
  // The first mask shows a grammar that is too ambiguous, and every clone inherits its work.
  parser->mask();
  if (const char* error = parser->error()) throw Error(reason_of(error));
  return std::make_shared<Grammar>(std::move(parser), tokenizer_.size());
}

}  // namespace weft
