#include "weft/decode/request.h"

#include <utility>

namespace weft {

void Progress::append(Progress&& more) {
  const auto extend = [](auto& all, const auto& part) {
    all.insert(all.end(), part.begin(), part.end());
  };
  extend(text, more.text);
  extend(tokens, more.tokens);
  extend(prompt_scores, more.prompt_scores);
  extend(scores, more.scores);
  reused_tokens += more.reused_tokens;
  if (!more.ending) return;
  ending = more.ending;
  met_stop_token = more.met_stop_token;
  failure = std::move(more.failure);
}

void Mailbox::post(size_t index, Progress progress) {
  const std::lock_guard lock(mutex_);
  unread_[index].append(std::move(progress));
  has_news_ = true;
  arrived_.notify_one();
}

std::vector<Progress> Mailbox::collect(double seconds) {
  std::unique_lock lock(mutex_);
  if (seconds > 0)
    arrived_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return has_news_; });
  has_news_ = false;
  return std::exchange(unread_, std::vector<Progress>(unread_.size()));
}

}  // namespace weft
