#pragma once

#include <memory>
#include <utility>

#include "weft/base/stopwatch.h"
#include "weft/decode/constraint.h"
#include "weft/decode/logits.h"
#include "weft/decode/page_pool.h"
#include "weft/decode/request.h"
#include "weft/decode/text_stream.h"

namespace weft {

// What speculative decoding keeps of a request.
struct Draft {
  Tokens tokens;        // Its guess at those that follow, for the step at hand.
  int64_t checked = 0;  // So many of them are in that step.
  // Of its recent guesses.
  double hits = 0;
  double misses = 0;
  // The drafter's.
  PageList pages;
  std::vector<int64_t> cached;  // The tokens in each of its KV caches.
};

// A request in flight: its tokens so far, and what the logits after each lead to.
class Completion {
 public:
  // `wants_each_token` is false for a reader who waits for the end, and need not be woken before.
  Completion(Request request, const Tokenizer& tokenizer, std::shared_ptr<Mailbox> mailbox,
             size_t index, bool wants_each_token);

  const Tokens& tokens() const { return tokens_; }
  const PlacedTiles& tiles() const { return request_.tiles; }
  int32_t adapter() const { return request_.adapter; }
  // Of its first tokens, those before any image: they alone say what their pages hold.
  Prefix shareable(int64_t count) const {
    return {std::span(tokens_).first(tiles().empty() ? count : std::min(count, tiles()[0].start)),
            request_.adapter, request_.cache_salt};
  }
  int64_t prompt_tokens() const { return std::ssize(request_.prompt); }
  int64_t generated_tokens() const { return std::ssize(tokens_) - prompt_tokens(); }
  int64_t most_tokens() const { return prompt_tokens() + request_.max_tokens; }
  // Whether it needs the logits after each of its prompt's tokens.
  bool is_scoring() const { return request_.scores_prompt && scored_ + 1 < prompt_tokens(); }
  // As a RowStep has it, for the logits of take() and of guess().
  int64_t argmax_vocab() const;
  const TokenMask* allowed() const { return constraint_.allowed(); }
  int64_t guessed_vocab() const { return moves_logits(request_.sampling) ? 0 : tokenizer_.size(); }
  bool is_abandoned() const { return mailbox_->is_closed(); }
  const std::optional<Ending>& ending() const { return ending_; }
  double age() const { return since_arrival_.seconds(); }

  void note_reused(int64_t count) { news_.reused_tokens = count; }
  // Takes the logits that follow the token at a position. A failure ends this request alone.
  void take(int64_t position, const Logits& logits);
  // Adds a drafter's likeliest token to the draft, after this request's penalties and biases.
  void guess(const Logits& logits);
  void end(Ending ending, std::string failure = "");

  // Posts what is new to the reader.
  void deliver() { mailbox_->post(index_, std::exchange(news_, {})); }

  // The scheduler's.
  PageList pages;
  int64_t cached = 0;  // Of its tokens, those that are in the KV cache.
  int32_t batch_slot = -1;
  Draft draft;

 private:
  int32_t sample(const Logits& logits, const Sampling& sampling, std::span<const int32_t> generated,
                 const TokenMask* allowed = nullptr) const;
  void generate(const Logits& logits);
  void finish(Ending ending, bool is_whole);

  Request request_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<Mailbox> mailbox_;
  size_t index_;
  bool wants_each_token_;
  Tokens tokens_;
  TextStream text_;
  Constraint constraint_;
  int64_t scored_ = 0;
  Progress news_;
  std::optional<Ending> ending_;
  Stopwatch since_arrival_;
};

}  // namespace weft
