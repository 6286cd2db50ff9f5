#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "weft/grammar/token_mask.h"

namespace weft {

struct Sampling {
  double temperature = 0;  // 0 gives the likeliest token.
  int64_t top_k = 0;       // If positive, only so many of the likeliest are drawn from.
  double top_p = 1;        // And of those, the fewest that have this share.
  // That share is of the tempered distribution, as in OpenAI's API, and not as in MaxText.
  bool tempers_first = false;
  double min_p = 0;  // And of those, the ones with this share of the likeliest's tempered chance.
  bool applies_min_p_first = false;  // Before top_p, as in vLLM, and not as in Transformers.
  uint64_t seed = 0;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  // For each token of the prompt or the output, it divides a positive logit and multiplies another.
  double repetition_penalty = 1;
  std::map<int32_t, float> bias;
  std::vector<int32_t> suppressed;  // Any past the vocabulary have no effect.
};

// Whether it has penalties, biases or suppressed tokens.
bool moves_logits(const Sampling& sampling);

// The token to follow those `generated` so far, as if only those `allowed` existed. Throws if a
// logit is not finite.
int32_t sample_token(std::span<const float> logits, const Sampling& sampling,
                     std::span<const int32_t> generated, std::span<const int32_t> prompt = {},
                     const TokenMask* allowed = nullptr);

// The tokens with the largest logits, likeliest first. Ids are floats, as the device gives them.
struct Candidates {
  std::span<const float> tokens;
  std::span<const float> logits;
};

// What sample_token() would give for the first `vocab` logits, if these few are enough to tell.
std::optional<int32_t> sample_among(const Candidates& candidates, int64_t vocab,
                                    const Sampling& sampling, std::span<const int32_t> generated,
                                    const TokenMask* allowed = nullptr);

struct TokenChance {
  int32_t token;
  float log_probability;
};

// Of the model itself, whatever the sampling.
struct TokenScore {
  TokenChance own;
  std::vector<TokenChance> likeliest;
};

TokenScore score_token(std::span<const float> logits, int32_t token, int64_t alternatives);

}  // namespace weft
