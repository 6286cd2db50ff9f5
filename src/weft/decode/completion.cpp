#include "weft/decode/completion.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {

Completion::Completion(Request request, const Tokenizer& tokenizer,
                       std::shared_ptr<Mailbox> mailbox, size_t index, bool wants_each_token)
    : request_(std::move(request)),
      tokenizer_(tokenizer),
      mailbox_(std::move(mailbox)),
      index_(index),
      wants_each_token_(wants_each_token),
      tokens_(request_.prompt),
      text_(tokenizer, request_.starts_text ? Tokens() : request_.prompt, request_.stops),
      constraint_(request_, tokenizer) {}

int64_t Completion::argmax_vocab() const {
  const bool is_greedy = request_.sampling.temperature == 0 || request_.sampling.top_k == 1;
  // The tokens that are allowed are known only for the next, and only once it has begun.
  const bool is_constrained = request_.grammar || generated_tokens() < request_.min_tokens;
  if (is_constrained && (generated_tokens() == 0 || draft.checked > 0)) return 0;
  return is_greedy && !is_scoring() && !request_.alternatives ? guessed_vocab() : 0;
}

void Completion::take(int64_t position, const Logits& logits) {
  try {
    if (position + 1 == std::ssize(tokens_))
      return request_.max_tokens == 0 ? end(Ending::kLimit) : generate(logits);
    if (!is_scoring() || position != scored_) return;
    news_.prompt_scores.push_back(
        score_token(logits.all(), tokens_[++scored_], request_.alternatives.value_or(0)));
  } catch (const std::exception& error) {
    end(Ending::kFailed, error.what());
  }
}

// The logits past the tokenizer's size only pad the vocabulary.
int32_t Completion::sample(const Logits& logits, const Sampling& sampling,
                           std::span<const int32_t> generated, const TokenMask* allowed) const {
  const int64_t vocab = tokenizer_.size();
  if (const auto token = sample_among(logits.candidates(), vocab, sampling, generated, allowed))
    return *token;
  return sample_token(logits.all().first(vocab), sampling, generated, request_.prompt, allowed);
}

void Completion::guess(const Logits& logits) {
  Sampling greedy = request_.sampling;
  greedy.temperature = 0;
  Tokens generated(tokens_.begin() + prompt_tokens(), tokens_.end());
  generated.insert(generated.end(), draft.tokens.begin(), draft.tokens.end());
  draft.tokens.push_back(
      with_context([&] { return sample(logits, greedy, generated); }, "{}", "in drafting"));
}

void Completion::generate(const Logits& logits) {
  if (generated_tokens() == 0) constraint_.look_ahead(0);
  const int32_t token =
      sample(logits, request_.sampling, std::span(tokens_).subspan(request_.prompt.size()),
             constraint_.allowed());
  tokens_.push_back(token);
  news_.tokens.push_back(token);
  if (constraint_.is_stop(token)) return finish(Ending::kStop, true);
  if (request_.alternatives)
    news_.scores.push_back(score_token(logits.all(), token, *request_.alternatives));
  const bool was_satisfied = constraint_.is_satisfied();
  constraint_.advance(token, generated_tokens());
  news_.text += text_.add(token, generated_tokens() > request_.min_tokens);
  // A stop string that breaks the format has cut the answer off, and the client must know.
  if (text_.has_stopped())
    return finish(was_satisfied && constraint_.is_satisfied() ? Ending::kStop : Ending::kLimit,
                  false);
  if (constraint_.is_finished()) return finish(Ending::kStop, true);
  if (generated_tokens() == request_.max_tokens) return finish(Ending::kLimit, false);
  if (wants_each_token_) deliver();
}

void Completion::finish(Ending ending, bool is_whole) {
  news_.text += text_.finish(generated_tokens() > request_.min_tokens);
  news_.met_stop_token = is_whole;
  end(ending);
}

void Completion::end(Ending ending, std::string failure) {
  news_.ending = ending_ = ending;
  news_.failure = std::move(failure);
}

}  // namespace weft
