#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "weft/base/arithmetic.h"
#include "weft/graph/attention_pattern.h"

namespace weft::cpu {

inline constexpr int64_t kAttentionBlock = 64;  // Queries, and keys, in one tile of scores.
inline constexpr int64_t kWidestVector = 16;    // Floats.

constexpr int64_t padded_features(int64_t features) { return round_up(features, kWidestVector); }

// The scratch memory of one worker.
constexpr int64_t attention_tile_floats(int64_t features) {
  return kAttentionBlock * (5 * padded_features(features) + 7 * kAttentionBlock / 2 + 5);
}

// The first and last of some tokens, ordered by segment and then position. It tells, without a
// look at each pair, whether a tile of scores is wholly masked or wholly visible.
struct TokenSpan {
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t last = std::numeric_limits<int64_t>::min();
  bool has_padding = false;

  static TokenSpan of(const int32_t* segments, const int32_t* positions, int64_t count) {
    TokenSpan span;
    for (int64_t i = 0; i < count; ++i) {
      span.has_padding |= segments[i] == 0;
      if (segments[i] == 0) continue;
      const int64_t place =
          (int64_t{segments[i]} << 32) + (int64_t{positions[i]} + (int64_t{1} << 31));
      span.first = std::min(span.first, place);
      span.last = std::max(span.last, place);
    }
    return span;
  }

  // The first place that the query at `place` sees.
  static int64_t reach(int64_t place, const AttentionPattern& pattern) {
    constexpr int64_t kOffset = int64_t{1} << 31;
    return (place >> 32 << 32) + kOffset + pattern.earliest((place & (2 * kOffset - 1)) - kOffset);
  }

  bool sees_none_of(const TokenSpan& keys, const AttentionPattern& pattern = {}) const {
    return keys.first > last || keys.last < reach(first, pattern);
  }
  bool sees_all_of(const TokenSpan& keys, const AttentionPattern& pattern = {}) const {
    return !has_padding && !keys.has_padding && keys.first >= reach(last, pattern) &&
           keys.last <= first;
  }
};

struct TokenRows {
  int64_t count;
  int64_t heads;  // That each token has.
  const int32_t* segments;
  const int32_t* positions;
};

// At most kAttentionBlock queries of one head, and all of that head's keys. For the kernels of
// pairs, the queries are bfloat16, and a row of keys or values is in pairs of features.
struct AttentionBlock {
  int64_t features;
  TokenRows queries;
  TokenRows keys;
  const TokenSpan* key_spans;
  const void* query;
  const float* key;
  const float* value;
  int64_t value_features;
  AttentionPattern pattern;
  // [key / 2, width()], in pairs of keys: the values going forward, and the keys going back.
  const float* paired_tokens = nullptr;

  // Of a row in the scratch memory.
  int64_t width() const { return padded_features(std::max(features, value_features)); }
};

// What has no type here has that of the block's queries.
struct AttentionGradients {
  const void* context;
  const float* logsumexps;
  const void* cotangent;
  void* query;
  // Added to, with the block's width() floats for each key.
  float* key_sums;
  float* value_sums;
  const float* logsumexp_cotangents;  // Null if there are none.
};

}  // namespace weft::cpu
