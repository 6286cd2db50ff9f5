#include "weft/decode/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/base/random.h"

namespace weft {
namespace {

constexpr float kExcluded = -std::numeric_limits<float>::infinity();

void require_finite(std::span<const float> logits) {
  if (!std::isfinite(cpu::sum_of_squares(logits)))
    fail("the model's logits are not finite, so its weights are damaged or have diverged");
}

// Few blocks hold a new peak, and the compiler vectorizes the test for one.
int32_t likeliest_token(std::span<const float> logits) {
  constexpr int32_t kBlock = 32;
  const auto size = static_cast<int32_t>(logits.size());
  int32_t best = 0;
  float peak = logits[0];
  for (int32_t first = 0; first < size; first += kBlock) {
    if (first + kBlock <= size) {
      const float* block = &logits[first];
      int32_t larger = 0;
      for (int32_t i = 0; i < kBlock; ++i) larger += block[i] > peak ? 1 : 0;
      if (larger == 0) continue;
    }
    for (int32_t token = first; token < std::min(size, first + kBlock); ++token) {
      if (logits[token] > peak) peak = logits[best = token];
    }
  }
  return best;
}

// In proportion to the tempered probabilities.
std::vector<float> weights_of(std::span<const float> logits, double temperature) {
  const float peak = logits[likeliest_token(logits)];
  const auto sharpness = static_cast<float>(std::min(1 / temperature, 1e30));
  std::vector<float> weights;
  weights.reserve(logits.size());
  for (const float logit : logits)
    weights.push_back(logit == kExcluded ? logit : (logit - peak) * sharpness);
  cpu::exponentiate(weights);
  return weights;
}

// Likeliest first. A tie goes to the earlier.
std::vector<int32_t> ranked(std::span<const float> logits, int64_t count) {
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  count = std::min(count, std::ssize(tokens));
  std::partial_sort(tokens.begin(), tokens.begin() + count, tokens.end(),
                    [&](int32_t a, int32_t b) {
                      return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
                    });
  tokens.resize(count);
  return tokens;
}

void keep_only(std::span<const int32_t> tokens, std::vector<float>& logits) {
  std::vector<float> kept(logits.size(), kExcluded);
  for (const int32_t token : tokens) kept[token] = logits[token];
  logits = std::move(kept);
}

// The nucleus is usually small, so it ranks a few tokens, and more if those fall short.
void keep_nucleus(double share, double temperature, std::vector<float>& logits) {
  const std::vector<float> weights = weights_of(logits, temperature);
  const double wanted = share * std::accumulate(weights.begin(), weights.end(), 0.0);
  for (int64_t count = 64; count / 32 < std::ssize(logits) || count == 64; count *= 32) {
    const std::vector<int32_t> tokens = ranked(logits, count);
    double total = 0;
    for (size_t i = 0; i < tokens.size(); ++i) {
      if ((total += weights[tokens[i]]) >= wanted)
        return keep_only(std::span(tokens).first(i + 1), logits);
    }
  }
}

void keep_likely(double least_share, double temperature, std::vector<float>& logits) {
  const double least = logits[likeliest_token(logits)] + temperature * std::log(least_share);
  std::ranges::replace_if(
      logits, [&](float logit) { return logit < least; }, kExcluded);
}

void move_logits(const Sampling& sampling, std::span<const int32_t> generated,
                 std::span<const int32_t> prompt, std::vector<float>& logits) {
  for (const auto& [token, bias] : sampling.bias) logits.at(token) += bias;
  if (const auto penalty = static_cast<float>(sampling.repetition_penalty); penalty != 1) {
    std::vector<bool> is_done(logits.size());
    for (const std::span<const int32_t> tokens : {prompt, generated}) {
      for (const int32_t token : tokens) {
        if (is_done[token]) continue;
        is_done[token] = true;
        logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
      }
    }
  }
  for (std::vector<bool> is_present(logits.size()); const int32_t token : generated) {
    logits[token] -= static_cast<float>(sampling.frequency_penalty +
                                        (is_present[token] ? 0 : sampling.presence_penalty));
    is_present[token] = true;
  }
  for (const int32_t token : sampling.suppressed) {
    if (token < std::ssize(logits)) logits[token] = kExcluded;
  }
}

// Most words of a mask are all ones or all zeros.
void keep_allowed(const TokenMask& allowed, std::vector<float>& logits) {
  const auto size = static_cast<int32_t>(logits.size());
  for (int32_t first = 0; first < size; first += TokenMask::kWordBits) {
    const uint32_t word = allowed.words[first / TokenMask::kWordBits];
    const int32_t count = std::min(TokenMask::kWordBits, size - first);
    if (word == 0) {
      std::fill_n(&logits[first], count, kExcluded);
      continue;
    }
    for (uint32_t barred = ~word; barred != 0 && std::countr_zero(barred) < count;
         barred &= barred - 1)
      logits[first + std::countr_zero(barred)] = kExcluded;
  }
}

int32_t draw_token(std::span<const float> logits, double temperature, double draw) {
  const std::vector<float> weights = weights_of(logits, temperature);
  double left = draw * std::accumulate(weights.begin(), weights.end(), 0.0);
  for (int32_t token = 0; token < std::ssize(weights); ++token) {
    if ((left -= weights[token]) < 0) return token;
  }
  return likeliest_token(logits);
}

}  // namespace

bool moves_logits(const Sampling& sampling) {
  return sampling.presence_penalty != 0 || sampling.frequency_penalty != 0 ||
         sampling.repetition_penalty != 1 || !sampling.bias.empty() || !sampling.suppressed.empty();
}

int32_t sample_token(std::span<const float> logits, const Sampling& sampling,
                     std::span<const int32_t> generated, std::span<const int32_t> prompt,
                     const TokenMask* allowed) {
  require_finite(logits);
  const bool moves = moves_logits(sampling);
  if (sampling.temperature == 0 && !moves && allowed == nullptr) return likeliest_token(logits);

  std::vector<float> own(logits.begin(), logits.end());
  if (moves) move_logits(sampling, generated, prompt, own);
  if (allowed != nullptr) keep_allowed(*allowed, own);
  if (sampling.temperature == 0) return likeliest_token(own);
  if (sampling.top_k > 0) keep_only(ranked(own, sampling.top_k), own);
  if (sampling.min_p > 0 && sampling.applies_min_p_first)
    keep_likely(sampling.min_p, sampling.temperature, own);
  if (sampling.top_p < 1)
    keep_nucleus(sampling.top_p, sampling.tempers_first ? sampling.temperature : 1, own);
  if (sampling.min_p > 0 && !sampling.applies_min_p_first)
    keep_likely(sampling.min_p, sampling.temperature, own);
  return draw_token(own, sampling.temperature,
                    random_uniform(split_words(sampling.seed), generated.size()));
}

// In the order of their ids, the candidates break ties and add up as the whole vocabulary would.
std::optional<int32_t> sample_among(const Candidates& candidates, int64_t vocab,
                                    const Sampling& sampling, std::span<const int32_t> generated,
                                    const TokenMask* allowed) {
  const int64_t needed = sampling.temperature == 0 ? 1 : sampling.top_k;
  if (needed <= 0 || moves_logits(sampling)) return std::nullopt;
  std::vector<std::pair<int32_t, float>> known;
  for (size_t i = 0; i < candidates.tokens.size(); ++i) {
    const auto token = static_cast<int32_t>(candidates.tokens[i]);
    // A token that was left out may tie with the last.
    if (token < vocab && candidates.logits[i] > candidates.logits.back() &&
        (allowed == nullptr || allowed->has(token)))
      known.emplace_back(token, candidates.logits[i]);
  }
  if (std::ssize(known) < needed) return std::nullopt;
  std::ranges::sort(known);
  std::vector<float> logits;
  for (const auto& [token, logit] : known) logits.push_back(logit);
  return known[sample_token(logits, sampling, generated)].first;
}

TokenScore score_token(std::span<const float> logits, int32_t token, int64_t alternatives) {
  require_finite(logits);
  std::vector<float> weights(logits.begin(), logits.end());
  const cpu::Exponentials sum = cpu::exponentiate(weights);
  const auto chance_of = [&](int32_t one) {
    return TokenChance{one, logits[one] - sum.peak - std::log(sum.total)};
  };
  TokenScore score = {chance_of(token)};
  if (alternatives == 0) return score;
  for (const int32_t other : ranked(logits, alternatives))
    score.likeliest.push_back(chance_of(other));
  return score;
}

}  // namespace weft
