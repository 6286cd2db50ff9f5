// Attention for one block of queries, a tile of keys at a time. Scores are held transposed, one
// query to a lane, so that the softmax needs no step across lanes.
namespace weft::cpu::HWY_NAMESPACE {

// A block's tiles in a worker's scratch memory. "Columns" hold one query each, and rows are
// kAttentionBlock floats apart; "rows" hold one token each, the block's width() apart.
class AttentionTiles {
 public:
  AttentionTiles(const AttentionBlock& block, float* memory)
      : block_(block),
        width_(block.width()),
        lanes_(round_up(block.queries.count, kLanes)),
        span_(TokenSpan::of(block.queries.segments, block.queries.positions, block.queries.count)),
        free_(memory) {
    copy_to_columns(block.query, block.features, query_columns_);
    for (int64_t i = 0; i < lanes_; ++i) {
      segments_[i] = i < block.queries.count ? block.queries.segments[i] : 0;
      positions_[i] = i < block.queries.count ? block.queries.positions[i] : 0;
      earliest_[i] = static_cast<int32_t>(block.pattern.earliest(positions_[i]));
    }
  }

  float* take(int64_t rows) { return std::exchange(free_, free_ + rows * kAttentionBlock); }
  float* take_features() { return take(width_); }
  float* take_zeroed(int64_t rows) {
    return std::fill_n(take(rows), rows * kAttentionBlock, 0.0F) - rows * kAttentionBlock;
  }

  int64_t lanes() const { return lanes_; }
  int64_t keys() const { return keys_; }
  MatrixView key_rows() const { return tile_of(block_.key, block_.features); }
  MatrixView value_rows() const { return tile_of(block_.value, block_.value_features); }
  float* scores() const { return scores_; }

  // Moves to the keys from `first` and scores them, unless no query sees any.
  bool score_keys(int64_t first) {
    const TokenSpan& key_span = block_.key_spans[first / kAttentionBlock];
    if (span_.sees_none_of(key_span, block_.pattern)) return false;
    keys_ = std::min(kAttentionBlock, block_.keys.count - first);
    first_key_ = first;
    pair_up(key_rows(), query_columns_, block_.features, scores_);
    if (block_.pattern.soft_cap > 0) cap_scores();
    if (!span_.sees_all_of(key_span, block_.pattern)) mask(first);
    return true;
  }

  // pairs[key, query] = rows[key, :] . columns[:, query]
  void pair_up(MatrixView rows, const float* columns, int64_t features, float* pairs) const {
    multiply_tiles({rows.data, rows.stride, 1, columns, kAttentionBlock, pairs, kAttentionBlock,
                    features, false},
                   keys_, lanes_);
  }

  // columns[feature, query] += rows[:, feature] . pairs[:, query]
  void add_to_queries(MatrixView rows, const float* pairs, int64_t features, float* columns) const {
    multiply_tiles(
        {rows.data, 1, rows.stride, pairs, kAttentionBlock, columns, kAttentionBlock, keys_, true},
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

  void cap_scores() {
    const float cap = block_.pattern.soft_cap;
    for (int64_t row = 0; row < keys_ * kAttentionBlock; row += kAttentionBlock) {
      for (float* at = scores_ + row; at < scores_ + row + lanes_; at += kLanes)
        store(hyperbolic_tangent(load(at) * splat(1 / cap)) * splat(cap), at);
    }
  }

  void mask(int64_t first) {
    for (int64_t key = 0; key < keys_; ++key) {
      const int32_t segment = block_.keys.segments[first + key];
      const auto key_segment = hn::Set(Ints(), segment);
      const auto key_position = hn::Set(Ints(), block_.keys.positions[first + key]);
      for (int64_t lane = 0; lane < lanes_; lane += kLanes) {
        const auto visible = hn::AndNot(hn::Or(hn::LoadU(Ints(), &positions_[lane]) < key_position,
                                               key_position < hn::LoadU(Ints(), &earliest_[lane])),
                                        hn::LoadU(Ints(), &segments_[lane]) == key_segment);
        float* at = scores_ + key * kAttentionBlock + lane;
        const Vec hidden = splat(-kInfinity);
        store(hn::IfThenElse(hn::RebindMask(Floats(), visible), segment == 0 ? hidden : load(at),
                             hidden),
              at);
      }
    }
  }

  const AttentionBlock& block_;
  int64_t width_;
  int64_t lanes_;
  TokenSpan span_;
  float* free_;
  float* query_columns_ = take_features();
  float* scores_ = take(kAttentionBlock);
  int64_t first_key_ = 0;
  int64_t keys_ = 0;
  std::array<int32_t, kAttentionBlock> segments_;
  std::array<int32_t, kAttentionBlock> positions_;
  std::array<int32_t, kAttentionBlock> earliest_;
};

// Of `peak` and a column of scores. Four chains hide each comparison's latency.
HWY_INLINE Vec highest_score(Vec peak, const float* scores, int64_t keys) {
  Vec peaks[] = {peak, peak, peak, peak};
  int64_t key = 0;
  while (key + 4 <= keys) {
    for (Vec& own : peaks) own = hn::Max(own, load(scores + key++ * kAttentionBlock));
  }
  for (; key < keys; ++key) peak = hn::Max(peak, load(scores + key * kAttentionBlock));
  for (const Vec& own : peaks) peak = hn::Max(peak, own);
  return peak;
}

inline void attend(const AttentionBlock& block, float* context, float* logsumexps, float* memory) {
  AttentionTiles tiles(block, memory);
  float* sums = tiles.take_zeroed(block.value_features);
  float* totals = tiles.take_zeroed(1);
  float* peaks = tiles.take(1);
  // Finite, so that a query that has seen no key yet subtracts no infinity from another.
  std::fill_n(peaks, kAttentionBlock, std::numeric_limits<float>::lowest());

  for (int64_t first = 0; first < block.keys.count; first += kAttentionBlock) {
    if (!tiles.score_keys(first)) continue;
    const int64_t end = tiles.keys() * kAttentionBlock;
    for (int64_t lane = 0; lane < tiles.lanes(); lane += kLanes) {
      float* scores = tiles.scores() + lane;
      const Vec peak = highest_score(load(peaks + lane), scores, tiles.keys());
      const Vec shrink = exponential(load(peaks + lane) - peak);
      Vec total = load(totals + lane) * shrink;
      for (int64_t at = 0; at < end; at += kAttentionBlock) {
        const Vec weight = exponential(load(scores + at) - peak);
        store(weight, scores + at);
        total += weight;
      }
      store(peak, peaks + lane);
      store(total, totals + lane);
      if (hn::AllTrue(Floats(), shrink == splat(1))) continue;
      for (int64_t at = lane; at < block.value_features * kAttentionBlock; at += kAttentionBlock) {
        store(load(sums + at) * shrink, sums + at);
      }
    }
    tiles.add_to_queries(tiles.value_rows(), tiles.scores(), block.value_features, sums);
  }

  for (int64_t query = 0; query < block.queries.count; ++query) {
    const bool sees_any = totals[query] != 0;
    logsumexps[query] = sees_any ? peaks[query] + std::log(totals[query]) : kSeesNothing;
    totals[query] = sees_any ? 1 / totals[query] : 0;
  }
  for (int64_t row = 0; row < block.value_features * kAttentionBlock; row += kAttentionBlock) {
    for (int64_t lane = 0; lane < tiles.lanes(); lane += kLanes)
      store(load(sums + row + lane) * load(totals + lane), sums + row + lane);
  }
  tiles.copy_from_columns(sums, block.value_features, context);
}

inline void attend_grad(const AttentionBlock& block, const AttentionGradients& gradients,
                        float* memory) {
  const int64_t width = block.width();
  const int64_t features = block.features;
  const int64_t value_features = block.value_features;
  const float cap = block.pattern.soft_cap;
  const TokenRows& queries = block.queries;
  AttentionTiles tiles(block, memory);
  float* query_rows = tiles.take_features();
  float* cotangent_rows = tiles.take_features();
  float* cotangent_columns = tiles.take_features();
  float* query_sums = tiles.take_zeroed(width);
  float* slopes = tiles.take(kAttentionBlock);
  float* logsumexps = tiles.take_zeroed(1);
  float* mean_slopes = tiles.take_zeroed(1);
  tiles.copy_to_rows(block.query, queries.heads, features, queries.count, query_rows);
  tiles.copy_to_rows(gradients.cotangent, queries.heads, value_features, queries.count,
                     cotangent_rows);
  tiles.copy_to_columns(gradients.cotangent, value_features, cotangent_columns);
  for (int64_t query = 0; query < queries.count; ++query) {
    logsumexps[query] = gradients.logsumexps[query];
    mean_slopes[query] = inner_product(gradients.context + query * queries.heads * value_features,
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
        if (cap > 0) {  // A masked score is infinite.
          const Vec unit = hn::Max(score * splat(1 / cap), splat(-1));
          slope *= hn::NegMulAdd(unit, unit, splat(1));
        }
        store(weight, weights + at);
        store(slope, slopes + at);
      }
    }
    tiles.add_to_keys(weights, cotangent_rows, value_features,
                      gradients.value_sums + first * width);
    tiles.add_to_keys(slopes, query_rows, features, gradients.key_sums + first * width);
    tiles.add_to_queries(tiles.key_rows(), slopes, features, query_sums);
  }
  tiles.copy_from_columns(query_sums, features, gradients.query);
}

}  // namespace weft::cpu::HWY_NAMESPACE
