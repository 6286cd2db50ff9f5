#include "weft/decode/constraint.h"

#include "weft/base/error.h"

namespace weft {

Constraint::Constraint(const Request& request, const Tokenizer& tokenizer)
    : request_(request), vocab_(tokenizer.size()), stops_(request.stop_tokens) {
  if (!request.ignores_eos) std::ranges::copy(tokenizer.stop_tokens(), std::back_inserter(stops_));
  std::erase_if(stops_, [&](int32_t token) { return token >= vocab_; });
}

bool Constraint::is_stop(int32_t token) const { return std::ranges::count(stops_, token) > 0; }

void Constraint::look_ahead(int64_t generated) {
  const bool is_long_enough = generated >= request_.min_tokens;
  if (request_.grammar) {
    if (!matcher_) matcher_ = request_.grammar->start();
    is_satisfied_ = matcher_->is_accepting();
    allowed_ = matcher_->allowed();
  } else if (is_long_enough) {
    return allowed_.reset();
  } else if (!allowed_) {
    allowed_ = {std::vector(TokenMask::words_for(vocab_), ~uint32_t{0})};
  }
  TokenMask& allowed = allowed_.value();
  for (const int32_t token : stops_) allowed.set(token, false);
  is_finished_ = allowed.empty();
  if (is_finished_ && !is_satisfied_)
    fail("the answer's format needs a token that is a stop token, or that this tokenizer lacks");
  for (const int32_t token : stops_) allowed.set(token, is_satisfied_ && is_long_enough);
}

void Constraint::advance(int32_t token, int64_t generated) {
  if (matcher_) matcher_->consume(token);
  look_ahead(generated);
}

}  // namespace weft
