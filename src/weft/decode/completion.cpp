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
      text_(tokenizer, request_.starts_text ? Tokens() : request_.prompt, request_.stops) {}

int64_t Completion::argmax_vocab() const {
  const bool is_greedy = request_.sampling.temperature == 0 || request_.sampling.top_k == 1;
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
                           std::span<const int32_t> generated) const {
  const int64_t vocab = tokenizer_.size();
  if (const auto token = sample_among(logits.candidates(), vocab, sampling, generated))
    return *token;
  return sample_token(logits.all().first(vocab), sampling, generated, request_.prompt);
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
  const int32_t token =
      sample(logits, request_.sampling, std::span(tokens_).subspan(request_.prompt.size()));
  tokens_.push_back(token);
  news_.tokens.push_back(token);
  const bool is_eos = (!request_.ignores_eos && tokenizer_.ends_generation(token)) ||
                      std::ranges::count(request_.stop_tokens, token) > 0;
  if (request_.alternatives && !is_eos)
    news_.scores.push_back(score_token(logits.all(), token, *request_.alternatives));
  if (!is_eos) news_.text += text_.add(token);
  if (is_eos || text_.has_stopped() || generated_tokens() == request_.max_tokens) {
    news_.text += text_.finish();
    news_.met_stop_token = is_eos;
    end(is_eos || text_.has_stopped() ? Ending::kStop : Ending::kLimit);
  } else if (wants_each_token_) {
    deliver();
  }
}

void Completion::end(Ending ending, std::string failure) {
  news_.ending = ending_ = ending;
  news_.failure = std::move(failure);
}

}  // namespace weft
