#include "weft/grammar/grammar.h"

#include <array>
#include <condition_variable>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/io/module.h"

namespace weft {
namespace {

// llguidance names its own options and states, and goes on to quote a grammar that no user saw.
std::string reason_of(std::string_view error) {
  constexpr size_t kMostBytes = 300;
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kRewordings = {{
      {"oneOf constraints",
       "\"oneOf\" is enforced only if its parts differ in type, or in a required constant string; "
       "use anyOf"},
      {"NoExtensionBias", "no value is valid under this schema"},
      {"Current row has", "it allows too many alternatives at once; simplify it"},
      {"fuel exhausted", "a pattern or a multipleOf is too complex; simplify it"},
      {"grammar.symbols.len()", "it is too large; simplify it"},
  }};
  std::string_view reason = error;
  for (const char* end : {"\n   1 |", "<non-verbose/>", "<backtrace>"})
    reason = reason.substr(0, reason.find(end));
  for (const auto& [sign, words] : kRewordings) {
    if (reason.find(sign) != std::string_view::npos) return std::string(words);
  }
  if (const size_t start = reason.find("): ");
      reason.starts_with("at ") && start != std::string_view::npos)
    reason.remove_prefix(start + 3);
  std::string text = replace_all(trim(reason.substr(0, kMostBytes)), "\n", " ");
  text = replace_all(text, "failed to compile JSON schema: ", "");
  return to_valid_utf8(
      replace_all(text, "Unsatisfiable schema", "no value is valid under this schema"));
}

// Not std::counting_semaphore, which loses wake-ups in libstdc++ 12.
class CompileTurns {
 public:
  explicit CompileTurns(int count) : free_(count) {}

  void lock() {
    std::unique_lock lock(mutex_);
    freed_.wait(lock, [&] { return free_ > 0; });
    --free_;
  }
  void unlock() {
    const std::lock_guard lock(mutex_);
    ++free_;
    freed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  int free_;
};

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
  // Taking turns bounds their memory, and the cores that they take from the model.
  static CompileTurns large(1);
  static CompileTurns small(8);
  const std::lock_guard turn(lark.size() > kSmallBytes ? large : small);
  std::unique_ptr<llguidance::Parser> parser = tokens.parser_for(lark);
  // The first mask shows a grammar that is too ambiguous, and every clone inherits its work.
  parser->mask();
  if (const char* error = parser->error()) throw Error(reason_of(error));
  return std::make_shared<Grammar>(std::move(parser), tokenizer_.size());
}

}  // namespace weft
