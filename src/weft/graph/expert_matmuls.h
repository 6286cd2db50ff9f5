#pragma once

#include <functional>

#include "weft/graph/expert_rows.h"
#include "weft/graph/experts.h"

// What a device's own experts make of the tokens that have reached it.
namespace weft::moe {

struct RoutedTokens {
  Tensor x;        // [tokens, embed]
  Tensor choices;  // [picks, tokens]
  Tensor weights;  // Like the choices; or none, if x has been weighed.
};

// The rows that a device's experts may get, and the room that is made for them.
struct Load {
  int64_t even = 0;          // In all, under even routing.
  int64_t most_for_one = 0;  // For one expert.
  int64_t buffer = 0;        // In all, in a round.
  int64_t room_for_one = 0;  // In the batched matmul of all experts. It may be 0.
};

class LocalExperts {
 public:
  LocalExperts(const op::Experts& op, ExpertWeights weights, const Target& target)
      : op_(op), weights_(std::move(weights)), target_(target) {}

  Dim experts() const { return weights_.gate.shape()[0]; }

  // The weighted sum of what the experts make of each token: [tokens, embed].
  Tensor run(const RoutedTokens& tokens, const Load& load) const;

 private:
  Tensor grouped(const RoutedTokens& tokens, const Sorting& sorting, const Load& load) const;
  Tensor batched(const RoutedTokens& tokens, const Sorting& sorting, int64_t capacity) const;
  Tensor plus_tiles(const Tensor& y, const RoutedTokens& tokens, const Sorting& sorting,
                    const Load& load) const;

  const op::Experts& op_;
  ExpertWeights weights_;
  const Target& target_;
};

// `x` times `weights` if there are any, in its own type.
Tensor weighted(const Tensor& x, const Tensor& weights);

// `y` plus what `round` gives for each of 1 to `count`. That is at most `most`, and `usually` under
// even routing.
Tensor plus_overflow_rounds(const Tensor& y, const Tensor& count, int64_t most, int64_t usually,
                            const std::function<Tensor(const Tensor&)>& round);

}  // namespace weft::moe
