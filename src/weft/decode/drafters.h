#pragma once

#include <memory>

#include "weft/decode/completion.h"
#include "weft/decode/runner.h"

namespace weft {

// Guesses the tokens that follow, for speculative decoding. A wrong guess costs only time.
class Drafter {
 public:
  struct Wanted {
    Completion* completion;
    int64_t tokens;
  };

  virtual ~Drafter() = default;

  // The time of a guess, as a share of one step of the model.
  virtual double cost() const { return 0; }
  // Gives each request's empty draft up to so many tokens.
  virtual void draft(std::span<const Wanted> batch) = 0;
  // So many of a draft's first tokens were right.
  virtual void accept(Completion& /*completion*/, int64_t /*tokens*/) {}
  // The request has ended or been preempted.
  virtual void release(Completion& completion) { completion.draft.cached.clear(); }
};

// For options that choose a method. `draft` runs the draft model, if that is the one.
std::unique_ptr<Drafter> make_drafter(const SchedulerOptions& options, Runner& runner,
                                      Runner* draft);

// Up to `most` of the tokens that followed the longest earlier match of the end of `tokens`, and
// fewer after a short match. Among equal matches, the latest counts.
Tokens look_up_ngram(std::span<const int32_t> tokens, int64_t most,
                     const SpeculationOptions& options);

}  // namespace weft
