#include "weft/decode/speculation.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"

namespace weft {
namespace {

// The chance that a guess is right, if those before it were. With no evidence it is 3 in 4.
double hit_rate(const Draft& draft) { return (draft.hits + 1.5) / (draft.hits + draft.misses + 2); }

void forget(Draft& draft, double kept) {
  draft.hits *= kept;
  draft.misses *= kept;
}

}  // namespace

Speculation::Speculation(std::unique_ptr<Drafter> drafter, const Runner& runner)
    : drafter_(std::move(drafter)), runner_(runner) {
  if (runner.is_recurrent())
    fail("speculative decoding cannot roll back this model's recurrent state");
}

// If a step of n tokens takes 1 + n / spare, one more token pays once its chance is above
// batch / (batch + spare). A drafter's cost is capped, so that even a slow one gets its trial.
int64_t Speculation::worthwhile_tokens(const Completion& completion, int64_t batch) const {
  constexpr double kMostCost = 0.5;
  const double crowding =
      static_cast<double>(batch) / static_cast<double>(batch + runner_.spare_tokens());
  const double least = crowding + (1 - crowding) * std::min(drafter_->cost(), kMostCost);
  const int64_t most = std::min(runner_.limits().draft_tokens,
                                completion.most_tokens() - std::ssize(completion.tokens()) - 1);
  const double rate = hit_rate(completion.draft);
  int64_t tokens = 0;
  while (tokens < most && std::pow(rate, tokens + 1) >= least) ++tokens;
  return tokens;
}

void Speculation::propose(const std::vector<Completion*>& batch) {
  constexpr double kKeptWhileIdle = 0.98;  // So it tries again after some dozens of tokens.
  if (std::ssize(batch) > runner_.limits().drafting_rows) return;
  std::vector<Drafter::Wanted> wanted;
  for (Completion* one : batch) {
    Draft& draft = one->draft;
    draft.checked = worthwhile_tokens(*one, std::ssize(batch));
    // A guess that costs nothing is scored even when it is not worth checking.
    if (draft.checked > 0 || drafter_->cost() == 0) {
      wanted.push_back({one, std::max<int64_t>(1, draft.checked)});
    } else {
      forget(draft, kKeptWhileIdle);
    }
  }
  drafter_->draft(wanted);
  for (Completion* one : batch)
    one->draft.checked = std::min(one->draft.checked, std::ssize(one->draft.tokens));
}

void Speculation::learn(Completion& completion, std::span<const int32_t> generated) {
  constexpr double kKept = 0.85;
  Draft& draft = completion.draft;
  if (draft.tokens.empty()) return;
  const int64_t hits = std::ranges::mismatch(draft.tokens, generated).in1 - draft.tokens.begin();
  forget(draft, kKept);
  draft.hits += static_cast<double>(hits);
  draft.misses += hits < std::min(std::ssize(draft.tokens), std::ssize(generated)) ? 1 : 0;
  drafter_->accept(completion, hits);
  draft.tokens.clear();
  draft.checked = 0;
}

}  // namespace weft
