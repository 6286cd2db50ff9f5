#include <array>

#include "weft/grammar/llguidance.h"

// The wheel has no header, so this declares what is used of the pinned version's C API.
extern "C" {

struct LlgTokenizer;
struct LlgMatcher;

struct LlgTokenizerInit {
  uint32_t vocabulary_size;
  uint32_t eos;
  const uint32_t* token_sizes;
  const char* token_bytes;
  const char* tokenizer_json;
  bool encoder_needs_utf8;
  void (*encoder)();
  bool needs_no_encoder;
  const void* encoder_data;
  const char* const* slices;
};

struct LlgConstraintInit {
  const LlgTokenizer* tokenizer;
  uint32_t buffer_log_level;
  uint32_t stderr_log_level;
  bool fast_forwards;
  bool backtracks;
  struct {
    size_t items_in_row;
    uint64_t initial_lexer_fuel;
    uint64_t step_lexer_fuel;
    size_t items_in_step;
    size_t lexer_states;
    size_t grammar_symbols;
    bool precomputes_large_lexemes;
    bool has_verbose_errors;
  } limits;
};

LlgTokenizer* llg_new_tokenizer(const LlgTokenizerInit* init, char* error, size_t error_size);
void llg_free_tokenizer(LlgTokenizer* tokenizer);
void llg_constraint_init_set_defaults(LlgConstraintInit* init, const LlgTokenizer* tokenizer);
LlgMatcher* llg_new_matcher(const LlgConstraintInit* init, const char* kind, const char* text);
LlgMatcher* llg_clone_matcher(const LlgMatcher* matcher);
void llg_free_matcher(LlgMatcher* matcher);
const char* llg_matcher_get_error(LlgMatcher* matcher);
int32_t llg_matcher_compute_mask(LlgMatcher* matcher);
const uint32_t* llg_matcher_get_mask(LlgMatcher* matcher);
int32_t llg_matcher_validate_tokens(LlgMatcher* matcher, const uint32_t* tokens, size_t count);
int32_t llg_matcher_consume_token(LlgMatcher* matcher, uint32_t token);
bool llg_matcher_is_accepting(LlgMatcher* matcher);
bool llg_matcher_is_stopped(const LlgMatcher* matcher);
}

namespace weft::llguidance {
namespace {

class LibraryParser final : public Parser {
 public:
  explicit LibraryParser(LlgMatcher* matcher) : matcher_(matcher, llg_free_matcher) {}

  const char* error() override { return llg_matcher_get_error(matcher_.get()); }
  std::unique_ptr<Parser> clone() const override {
    return std::make_unique<LibraryParser>(llg_clone_matcher(matcher_.get()));
  }
  const uint32_t* mask() override {
    llg_matcher_compute_mask(matcher_.get());
    return llg_matcher_get_mask(matcher_.get());
  }
  bool allows(uint32_t token) override {
    return llg_matcher_validate_tokens(matcher_.get(), &token, 1) == 1;
  }
  void consume(uint32_t token) override { llg_matcher_consume_token(matcher_.get(), token); }
  bool is_accepting() override { return llg_matcher_is_accepting(matcher_.get()); }
  bool is_stopped() const override { return llg_matcher_is_stopped(matcher_.get()); }

 private:
  std::unique_ptr<LlgMatcher, void (*)(LlgMatcher*)> matcher_;
};

class LibraryVocabulary final : public Vocabulary {
 public:
  explicit LibraryVocabulary(LlgTokenizer* tokenizer) : tokenizer_(tokenizer, llg_free_tokenizer) {}

  std::unique_ptr<Parser> parser_for(const std::string& lark) const override {
    LlgConstraintInit init = {};
    llg_constraint_init_set_defaults(&init, tokenizer_.get());
    // Both would put users' text in the log.
    init.buffer_log_level = init.stderr_log_level = 0;
    init.limits.has_verbose_errors = false;
    init.limits.items_in_row = 8000;  // Each optional key of an object takes four.
    return std::make_unique<LibraryParser>(llg_new_matcher(&init, "lark", lark.c_str()));
  }

 private:
  std::unique_ptr<LlgTokenizer, void (*)(LlgTokenizer*)> tokenizer_;
};

}  // namespace
}  // namespace weft::llguidance

extern "C" weft::llguidance::Vocabulary* weft_llguidance(const std::vector<std::string>& tokens,
                                                         std::string& error) {
  std::string bytes;
  std::vector<uint32_t> sizes;
  for (const std::string& token : tokens) {
    bytes += token;
    sizes.push_back(static_cast<uint32_t>(token.size()));
  }
  const auto count = static_cast<uint32_t>(tokens.size());
  // Without an encoder, every way to spell a text in tokens is allowed.
  const LlgTokenizerInit init = {.vocabulary_size = count,
                                 .eos = count - 1,
                                 .token_sizes = sizes.data(),
                                 .token_bytes = bytes.data(),
                                 .needs_no_encoder = true};
  std::array<char, 1024> message = {};
  LlgTokenizer* tokenizer = llg_new_tokenizer(&init, message.data(), message.size());
  error = message.data();
  return tokenizer == nullptr ? nullptr : new weft::llguidance::LibraryVocabulary(tokenizer);
}
