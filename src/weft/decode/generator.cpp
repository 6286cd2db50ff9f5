#include "weft/decode/generator.h"

#include <numeric>

namespace weft {

Generator::Generator(Runner& runner) : runner_(runner), pages_(runner.cache().pages) {
  std::iota(pages_.begin(), pages_.end(), 0);
}

std::span<const float> Generator::run(std::span<const int32_t> rest, Wanted wanted) {
  const RowStep row = {rest.first(std::min(std::ssize(rest), runner_.longest_step(wanted))),
                       length_, pages_, 0};
  const std::span<const float> logits = runner_.run({&row, 1}, wanted);
  length_ += std::ssize(row.tokens);
  return logits;
}

std::vector<float> Generator::feed(const Tokens& tokens) {
  std::span<const float> logits;
  for (const int64_t first = length_; length_ - first < std::ssize(tokens);)
    logits = run(std::span(tokens).subspan(length_ - first), Wanted::kLastLogits);
  return {logits.begin(), logits.end()};
}

void Generator::feed(std::span<const int32_t> tokens,
                     FunctionRef<void(int64_t, std::span<const float>)> visit) {
  const int64_t vocab = runner_.model().vocab;
  for (int64_t done = 0; done < std::ssize(tokens);) {
    for (auto logits = run(tokens.subspan(done), Wanted::kAllLogits); !logits.empty();
         logits = logits.subspan(vocab))
      visit(done++, logits.first(vocab));
  }
}

}  // namespace weft
