#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "weft/base/text.h"
#include "weft/decode/sampling.h"
#include "weft/image/markers.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

class Grammar;

struct Request {
  Tokens prompt;
  int64_t max_tokens = 0;
  int64_t min_tokens = 0;  // Nothing but max_tokens or the grammar ends it sooner.
  Sampling sampling;
  Strings stops;
  Tokens stop_tokens;  // Beside the tokenizer's own.
  // If set, each token is scored, beside so many of the likeliest.
  std::optional<int64_t> alternatives;
  bool scores_prompt = false;  // From its second token on.
  bool ignores_eos = false;
  bool starts_text = false;  // The output is no continuation of the prompt's text, but an answer.
  PlacedTiles tiles;         // Of the prompt's images.
  std::shared_ptr<const Grammar> grammar;  // If set, the output is one of its sentences.
  int32_t adapter = 0;                     // Counted from 1. With 0, the base answers.
  std::string cache_salt;                  // Only requests with the same one share cached prefixes.
};

enum class Ending { kStop, kLimit, kCancelled, kFailed };

// What a request has produced.
struct Progress {
  void append(Progress&& more);

  std::string text;
  Tokens tokens;  // With the one that ended it.
  std::vector<TokenScore> prompt_scores;
  std::vector<TokenScore> scores;
  int64_t reused_tokens = 0;  // Of the prompt, from the cache.
  std::optional<Ending> ending;
  bool met_stop_token = false;  // The model itself chose to end, or its grammar did.
  std::string failure;
};

// Passes progress from the engine's thread to the one that asked, for one or several requests.
class Mailbox {
 public:
  explicit Mailbox(size_t requests) : unread_(requests) {}

  void post(size_t index, Progress progress);
  // What is new for each request. Waits up to so long for there to be anything.
  std::vector<Progress> collect(double seconds);

  // The engine then drops the requests.
  void close() { is_closed_ = true; }
  bool is_closed() const { return is_closed_; }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<Progress> unread_;
  bool has_news_ = false;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace weft
