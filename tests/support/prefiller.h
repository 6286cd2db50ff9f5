#pragma once

#include <numeric>

#include "weft/decode/runner.h"

namespace weft::testing {

// One document, from its start, that takes the steps that the engine would give it.
class Prefiller {
 public:
  explicit Prefiller(Runner& runner) : runner_(runner), pages_(runner.cache().pages) {
    std::iota(pages_.begin(), pages_.end(), 0);
  }

  // Appends `tokens`, and gives the logits of the token after them.
  std::vector<float> feed(const Tokens& tokens) {
    int64_t done = std::ssize(tokens_);
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    std::span<const float> logits;
    while (done < std::ssize(tokens_)) {
      RowStep row = runner_.next_step(tokens_, {}, done, LogitsMode::kLastLogits);
      row.pages = pages_;
      logits = runner_.run({&row, 1});
      done += std::ssize(row.tokens);
    }
    return {logits.begin(), logits.end()};
  }

 private:
  Runner& runner_;
  std::vector<int32_t> pages_;
  Tokens tokens_;
};

}  // namespace weft::testing
