#pragma once

#include "weft/decode/drafters.h"

namespace weft {

// Decides how long each request's draft is. A token is drafted only if its chance of being accepted
// outweighs the time that it adds to the step, so it backs off after misses and in a large batch.
class Speculation {
 public:
  // Throws if the runner's state cannot be rolled back.
  Speculation(std::unique_ptr<Drafter> drafter, const Runner& runner);

  // Gives the requests of a decode step their drafts.
  void propose(const std::vector<Completion*>& batch);
  // Compares a request's draft, which it then clears, with what the step generated.
  void learn(Completion& completion, std::span<const int32_t> generated);
  void release(Completion& completion) { drafter_->release(completion); }

 private:
  int64_t worthwhile_tokens(const Completion& completion, int64_t batch) const;

  std::unique_ptr<Drafter> drafter_;
  const Runner& runner_;
};

}  // namespace weft
