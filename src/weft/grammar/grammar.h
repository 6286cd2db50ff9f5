#pragma once

#include <mutex>

#include "weft/grammar/llguidance.h"
#include "weft/grammar/token_mask.h"
#include "weft/tokenizer/tokenizer.h"

// Constrained decoding: which tokens keep an output within a grammar.
namespace weft {

// Follows one output. Each call throws if the grammar is too ambiguous to go on.
class Matcher {
 public:
  Matcher(std::unique_ptr<llguidance::Parser> parser, int64_t vocab)
      : parser_(std::move(parser)), vocab_(vocab) {}

  // The tokens that may come next. Whether the text may end is for is_accepting() to say.
  TokenMask allowed();
  bool allows(int32_t token);
  // Throws unless it is allowed.
  void consume(int32_t token);
  // Whether the text so far is a whole sentence, and whether it is one that nothing can extend.
  bool is_accepting();
  bool is_finished() const { return parser_->is_stopped(); }

 private:
  void require_sound();

  std::unique_ptr<llguidance::Parser> parser_;
  int64_t vocab_;
};

// Any thread may use one.
class Grammar {
 public:
  Grammar(std::unique_ptr<llguidance::Parser> parser, int64_t vocab)
      : parser_(std::move(parser)), vocab_(vocab) {}

  Matcher start() const { return {parser_->clone(), vocab_}; }

 private:
  std::unique_ptr<const llguidance::Parser> parser_;
  int64_t vocab_;
};

// Any thread may use one. It costs nothing until its first grammar, for which it indexes the
// vocabulary. Text in a grammar matches no special token; `<[id]>` does.
class GrammarCompiler {
 public:
  explicit GrammarCompiler(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  const Tokenizer& tokenizer() const { return tokenizer_; }
  // Of llguidance's dialect of Lark. Throws an Error with the reason, for the caller to say where.
  std::shared_ptr<const Grammar> compile(const std::string& lark) const;

 private:
  const llguidance::Vocabulary& vocabulary() const;

  Tokenizer tokenizer_;
  mutable std::mutex indexing_;
  mutable std::unique_ptr<const llguidance::Vocabulary> vocabulary_;
};

}  // namespace weft
