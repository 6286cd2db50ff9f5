// Attention in float32, for one block of queries.
namespace weft::cpu::HWY_NAMESPACE {

// A block's tiles in a worker's scratch memory. "Columns" hold one query each, and rows are
// kAttentionBlock floats apart; "rows" hold one token each, the block's width() apart.
class AttentionTiles : public AttentionScores {
 public:
  AttentionTiles(const AttentionBlock& block, float* memory)
      : AttentionScores(block, memory, kLanes) {
    copy_to_columns(static_cast<const float*>(block.query), block.features, query_columns_);
  }

  MatrixView key_rows() const { return tile_of(block_.key, block_.features); }
  MatrixView value_rows() const { return tile_of(block_.value, block_.value_features); }

  // Moves to the keys from `first` and scores them, unless no query sees any.
  bool score_keys(int64_t first) {
    if (!move_to(first)) return false;
    pair_up(key_rows(), query_columns_, block_.features, scores_);
    cap_and_mask();
    return true;
  }

  // pairs[key, query] = rows[key, :] . columns[:, query]
  void pair_up(MatrixView rows, const float* columns, int64_t features, float* pairs) const {
    multiply_tiles({rows.as<float>(), rows.stride, 1, columns, kAttentionBlock, pairs,
                    kAttentionBlock, features, false},
                   keys_, lanes_);
  }

  // columns[feature, query] += rows[:, feature] . pairs[:, query]
  void add_to_queries(MatrixView rows, const float* pairs, int64_t features, float* columns) const {
    multiply_tiles({rows.as<float>(), 1, rows.stride, pairs, kAttentionBlock, columns,
                    kAttentionBlock, keys_, true},
                   features, lanes_);
  }

  // sums[key, feature] += pairs[key, :] . rows[:, feature]
  void add_to_keys(const float* pairs, const float* rows, int64_t features, float* sums) const {
    multiply_tiles(
        {pairs, kAttentionBlock, 1, rows, width_, sums, width_, block_.queries.count, true}, keys_,
        round_up(features, kLanes));
  }

  // Packing also spares the cache, in which the tensors' own strides would collide.
  void copy_to_rows(const float* from, int64_t heads, int64_t features, int64_t count,
                    float* rows) const {
    for (int64_t i = 0; i < count; ++i) {
      for_vectors(features, [&](auto v) HWY_ATTR {
        store(v.read(from + i * heads * features), rows + i * width_ + v.at);
      });
    }
  }

  void copy_to_columns(const float* from, int64_t features, float* columns) const {
    const int64_t count = block_.queries.count;
    transpose(from, block_.queries.heads * features, count, features, columns, kAttentionBlock);
    for (int64_t feature = 0; count < lanes_ && feature < features; ++feature)
      std::fill_n(columns + feature * kAttentionBlock + count, lanes_ - count, 0.0F);
  }

  void copy_from_columns(const float* columns, int64_t features, float* to) const {
    transpose(columns, kAttentionBlock, features, block_.queries.count, to,
              block_.queries.heads * features);
  }

 private:
  MatrixView tile_of(const float* head, int64_t features) const {
    return MatrixView{head, block_.keys.heads * features, false}.from(first_key_, 0);
  }

  float* query_columns_ = take_features();
};

inline void attend(const AttentionBlock& block, float* context, float* logsumexps, float* memory) {
  AttentionTiles tiles(block, memory);
  const OnlineSoftmax softmax(tiles, block);
  for (int64_t first = 0; first < block.keys.count; first += kAttentionBlock) {
    if (!tiles.score_keys(first)) continue;
    const int64_t end = tiles.keys() * kAttentionBlock;
    softmax.add_tile([&](int64_t lane, Vec peak, Vec total) HWY_ATTR {
      float* scores = tiles.scores() + lane;
      for (int64_t at = 0; at < end; at += kAttentionBlock) {
        const Vec weight = exponential(load(scores + at) - peak);
        store(weight, scores + at);
        total += weight;
      }
      return total;
    });
    tiles.add_to_queries(tiles.value_rows(), tiles.scores(), block.value_features, softmax.sums());
  }
  softmax.finish(logsumexps);
  tiles.copy_from_columns(softmax.sums(), block.value_features, context);
}

inline void attend_grad(const AttentionBlock& block, const AttentionGradients& gradients,
                        float* memory) {
  const int64_t width = block.width();
  const int64_t features = block.features;
  const int64_t value_features = block.value_features;
  const float cap = block.pattern.soft_cap;
  const TokenRows& queries = block.queries;
  const auto* context = static_cast<const float*>(gradients.context);
  const auto* cotangent = static_cast<const float*>(gradients.cotangent);
  AttentionTiles tiles(block, memory);
  float* query_rows = tiles.take_features();
  float* cotangent_rows = tiles.take_features();
  float* cotangent_columns = tiles.take_features();
  float* query_sums = tiles.take_zeroed(width);
  float* slopes = tiles.take(kAttentionBlock);
  float* logsumexps = tiles.take_zeroed(1);
  float* mean_slopes = tiles.take_zeroed(1);
  tiles.copy_to_rows(static_cast<const float*>(block.query), queries.heads, features, queries.count,
                     query_rows);
  tiles.copy_to_rows(cotangent, queries.heads, value_features, queries.count, cotangent_rows);
  tiles.copy_to_columns(cotangent, value_features, cotangent_columns);
  for (int64_t query = 0; query < queries.count; ++query) {
    logsumexps[query] = gradients.logsumexps[query];
    mean_slopes[query] = inner_product(context + query * queries.heads * value_features,
                                       cotangent_rows + query * width, value_features);
    if (gradients.logsumexp_cotangents != nullptr)
      mean_slopes[query] -= gradients.logsumexp_cotangents[query];
  }

  for (int64_t first = 0; first < block.keys.count; first += kAttentionBlock) {
    if (!tiles.score_keys(first)) continue;
    tiles.pair_up(tiles.value_rows(), cotangent_columns, value_features, slopes);
    float* weights = tiles.scores();
    const int64_t end = tiles.keys() * kAttentionBlock;
    for (int64_t lane = 0; lane < tiles.lanes(); lane += kLanes) {
      const Vec logsumexp = load(logsumexps + lane);
      const Vec mean_slope = load(mean_slopes + lane);
      for (int64_t at = lane; at < end; at += kAttentionBlock) {
        const Vec score = load(weights + at);
        const Vec weight = exponential(score - logsumexp);
        Vec slope = weight * (load(slopes + at) - mean_slope);
        if (cap > 0) slope *= slope_of_cap(score, cap);
        store(weight, weights + at);
        store(slope, slopes + at);
      }
    }
    tiles.add_to_keys(weights, cotangent_rows, value_features,
                      gradients.value_sums + first * width);
    tiles.add_to_keys(slopes, query_rows, features, gradients.key_sums + first * width);
    tiles.add_to_queries(tiles.key_rows(), slopes, features, query_sums);
  }
  tiles.copy_from_columns(query_sums, features, static_cast<float*>(gradients.query));
}

}  // namespace weft::cpu::HWY_NAMESPACE
