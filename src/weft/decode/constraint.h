#pragma once

#include "weft/decode/request.h"
#include "weft/grammar/grammar.h"

namespace weft {

// Which tokens a request's grammar and min_tokens allow next. A stop token is allowed only where
// the output may end.
class Constraint {
 public:
  // Both must outlive it.
  Constraint(const Request& request, const Tokenizer& tokenizer);

  bool is_stop(int32_t token) const;
  // Finds the tokens that may follow so many. The grammar starts here, so that a request that only
  // waits holds no parser.
  void look_ahead(int64_t generated);
  // As of that call. Null if all may.
  const TokenMask* allowed() const { return allowed_ ? &*allowed_ : nullptr; }
  // Whether the output is a whole sentence, and whether it is one that nothing can extend.
  bool is_satisfied() const { return is_satisfied_; }
  bool is_finished() const { return is_finished_; }

  // Takes a token that is no stop token, and looks ahead.
  void advance(int32_t token, int64_t generated);

 private:
  const Request& request_;
  int64_t vocab_;
  Tokens stops_;
  std::optional<Matcher> matcher_;
  std::optional<TokenMask> allowed_;
  bool is_satisfied_ = true;
  bool is_finished_ = false;
};

}  // namespace weft
