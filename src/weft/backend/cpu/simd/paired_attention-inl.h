// Attention whose matmuls are of bfloat16 pairs. The scores, the softmax and all sums are float32.
namespace weft::cpu::HWY_NAMESPACE {

// A block's operands in pairs. The layouts are those of AttentionTiles, with the depth halved.
class PairedTiles : public AttentionScores {
 public:
  PairedTiles(const AttentionBlock& block, float* memory)
      : AttentionScores(block, memory, kPairedLanes),
        query_columns_(in_columns(block.query, block.features)) {}

  // [feature / 2, query]
  const float* in_columns(const void* from, int64_t features) {
    const int64_t rows = ceil_div(features, 2);
    float* columns = block_.queries.count < kAttentionBlock ? take_zeroed(rows) : take(rows);
    pair_columns(static_cast<const BFloat16*>(from), block_.queries.heads * features,
                 block_.queries.count, features, columns, kAttentionBlock);
    return columns;
  }

  // [query / 2, feature]
  const float* in_rows(const void* from, int64_t features) {
    float* rows = take(width_ / 2);
    pair_rows(static_cast<const BFloat16*>(from), block_.queries.heads * features,
              block_.queries.count, features, rows, width_);
    return rows;
  }

  // Moves to the keys from `first` and scores them, unless no query sees any. An odd key is paired
  // with one that is masked.
  bool score_keys(int64_t first) {
    if (!move_to(first)) return false;
    pair_up(block_.key, query_columns_, block_.features, scores_, -kInfinity);
    cap_and_mask();
    return true;
  }

  // products[key, query] = head[key, :] . columns[:, query]
  void pair_up(const float* head, const float* columns, int64_t features, float* products,
               float padding) const {
    const int64_t pairs = ceil_div(features, 2);
    multiply_tiles<PairedMultiplyAdd>({head + first_key_ * pairs, pairs, 1, columns,
                                       kAttentionBlock, products, kAttentionBlock, pairs, false},
                                      keys_, lanes_);
    if (keys_ % 2 != 0) std::fill_n(products + keys_ * kAttentionBlock, lanes_, padding);
  }

  // columns[feature, query] += paired_tokens[:, feature] . weights[:, query]
  void add_to_queries(const float* weights, int64_t features, float* columns) const {
    multiply_tiles<PairedMultiplyAdd>(
        {block_.paired_tokens + first_key_ / 2 * width_, 1, width_, weights, kAttentionBlock,
         columns, kAttentionBlock, ceil_div(keys_, 2), true},
        features, lanes_);
  }

  // sums[key, feature] += weights[key, :] . rows[:, feature]
  void add_to_keys(const float* weights, const float* rows, int64_t features, float* sums) const {
    multiply_tiles<PairedMultiplyAdd>(
        {weights, kAttentionBlock / 2, 1, rows, width_, sums + first_key_ * width_, width_,
         ceil_div(block_.queries.count, 2), true},
        keys_, round_up(features, kLanes));
  }

  void copy_from_columns(const float* columns, int64_t features, void* to) const {
    const TokenRows& queries = block_.queries;
    for (int64_t query = 0; query < queries.count; query += kLanes) {
      for (int64_t feature = 0; feature < features; feature += kPairedLanes) {
        __m512i square[kLanes];
        load_columns(columns + feature * kAttentionBlock + query, kAttentionBlock,
                     features - feature, kLanes, square);
        BFloat16* row = static_cast<BFloat16*>(to) + query * queries.heads * features + feature;
        for (int i = 0; i < std::min(kLanes, queries.count - query); ++i) {
          _mm512_mask_storeu_epi16(row + i * queries.heads * features,
                                   first_lanes(features - feature), square[i]);
        }
      }
    }
  }

 private:
  const float* query_columns_;
};

inline void attend_in_pairs(const AttentionBlock& block, BFloat16* context, float* logsumexps,
                            float* memory) {
  PairedTiles tiles(block, memory);
  const OnlineSoftmax softmax(tiles, block);
  float* weights = tiles.take(kAttentionBlock / 2);
  for (int64_t first = 0; first < block.keys.count; first += kAttentionBlock) {
    if (!tiles.score_keys(first)) continue;
    const int64_t end = tiles.keys() * kAttentionBlock;
    softmax.add_tile([&](int64_t lane, Vec peak, Vec total) HWY_ATTR {
      const float* scores = tiles.scores() + lane;
      for (int64_t at = 0; at < end; at += 2 * kAttentionBlock) {
        const Vec even = coarse_exponential(load(scores + at) - peak);
        const Vec odd = coarse_exponential(load(scores + at + kAttentionBlock) - peak);
        store_pairs(interleaved(even, odd), weights + at / 2 + lane);
        total += even + odd;
      }
      return total;
    });
    tiles.add_to_queries(weights, block.value_features, softmax.sums());
  }
  softmax.finish(logsumexps);
  tiles.copy_from_columns(softmax.sums(), block.value_features, context);
}

// What the backward pass finds for a tile. Each query's slope is wanted paired both ways.
struct PairedSlopes {
  const float* logsumexps;
  const float* mean_slopes;
  float* weight_slopes;
  float* weights;        // [key, query / 2]
  float* slopes;         // [key, query / 2]
  float* slopes_by_key;  // [key / 2, query]
};

template <bool kIsCapped>
void find_slopes(const PairedTiles& tiles, const PairedSlopes to, float cap) {
  const float* scores = tiles.scores();
  const int64_t end = tiles.keys() * kAttentionBlock;
  for (int64_t lane = 0; lane < tiles.lanes(); lane += kPairedLanes) {
    const Vec logsumexps[] = {load(to.logsumexps + lane), load(to.logsumexps + lane + kLanes)};
    const Vec means[] = {load(to.mean_slopes + lane), load(to.mean_slopes + lane + kLanes)};
    const auto of_key = [&](int64_t at) HWY_ATTR {
      Vec weights[2];
      Vec slopes[2];
      for (int v = 0; v < 2; ++v) {
        const Vec score = load(scores + at + v * kLanes);
        weights[v] = coarse_exponential(score - logsumexps[v]);
        slopes[v] = weights[v] * (load(to.weight_slopes + at + v * kLanes) - means[v]);
        if (kIsCapped) slopes[v] *= slope_of_cap(score, cap);
      }
      const __m512i narrow = rounded(slopes[0], slopes[1]);
      store_pairs(rounded(weights[0], weights[1]), to.weights + at / 2);
      store_pairs(narrow, to.slopes + at / 2);
      return narrow;
    };
    for (int64_t row = 0; row < end; row += 2 * kAttentionBlock) {
      const __m512i even = of_key(row + lane);
      const __m512i odd = of_key(row + kAttentionBlock + lane);
      for (int half = 0; half < 2; ++half)
        store_pairs(interleaved(even, odd, half),
                    to.slopes_by_key + row / 2 + lane + half * kLanes);
    }
  }
}

inline void attend_grad_in_pairs(const AttentionBlock& block, const AttentionGradients& gradients,
                                 float* memory) {
  const int64_t features = block.features;
  const int64_t value_features = block.value_features;
  const float cap = block.pattern.soft_cap;
  PairedTiles tiles(block, memory);
  const float* query_rows = tiles.in_rows(block.query, features);
  const float* cotangent_rows = tiles.in_rows(gradients.cotangent, value_features);
  const float* cotangent_columns = tiles.in_columns(gradients.cotangent, value_features);
  const float* context_columns = tiles.in_columns(gradients.context, value_features);
  float* query_sums = tiles.take_zeroed(features);
  float* logsumexps = tiles.take_zeroed(1);
  float* mean_slopes = tiles.take(1);
  std::copy_n(gradients.logsumexps, block.queries.count, logsumexps);
  for (int64_t lane = 0; lane < tiles.lanes(); lane += kLanes) {
    Vec total = splat(0);
    for (int64_t at = lane; at < ceil_div(value_features, 2) * kAttentionBlock;
         at += kAttentionBlock) {
      total =
          PairedMultiplyAdd::apply(load(context_columns + at), load(cotangent_columns + at), total);
    }
    store(total, mean_slopes + lane);
  }
  for (int64_t i = 0; gradients.logsumexp_cotangents != nullptr && i < block.queries.count; ++i)
    mean_slopes[i] -= gradients.logsumexp_cotangents[i];

  const PairedSlopes found = {logsumexps,
                              mean_slopes,
                              tiles.take(kAttentionBlock),
                              tiles.take(kAttentionBlock / 2),
                              tiles.take(kAttentionBlock / 2),
                              tiles.take(kAttentionBlock / 2)};
  for (int64_t first = 0; first < block.keys.count; first += kAttentionBlock) {
    if (!tiles.score_keys(first)) continue;
    tiles.pair_up(block.value, cotangent_columns, value_features, found.weight_slopes, 0);
    cap > 0 ? find_slopes<true>(tiles, found, cap) : find_slopes<false>(tiles, found, cap);
    tiles.add_to_keys(found.weights, cotangent_rows, value_features, gradients.value_sums);
    tiles.add_to_keys(found.slopes, query_rows, features, gradients.key_sums);
    tiles.add_to_queries(found.slopes_by_key, features, query_sums);
  }
  tiles.copy_from_columns(query_sums, features, gradients.query);
}

inline void pair_tokens(const BFloat16* from, int64_t stride, int64_t tokens, int64_t features,
                        float* to, int64_t width) {
  pair_rows(from, stride, tokens, features, to, width);
}

}  // namespace weft::cpu::HWY_NAMESPACE
