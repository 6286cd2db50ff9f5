// The scores of one block of queries, a tile of keys at a time, and their softmax. Scores are held
// transposed, one query to a lane, so that the softmax needs no step across lanes.
namespace weft::cpu::HWY_NAMESPACE {

// It hands out a worker's scratch memory, in rows of kAttentionBlock floats.
class AttentionScores {
 public:
  // The queries are padded to a multiple of `unit`.
  AttentionScores(const AttentionBlock& block, float* memory, int64_t unit)
      : block_(block),
        width_(block.width()),
        lanes_(round_up(block.queries.count, unit)),
        scores_(memory),
        span_(TokenSpan::of(block.queries.segments, block.queries.positions, block.queries.count)),
        free_(memory + kAttentionBlock * kAttentionBlock) {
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
  float* scores() const { return scores_; }

 protected:
  // To the keys from `first`, unless no query sees any.
  bool move_to(int64_t first) {
    if (span_.sees_none_of(block_.key_spans[first / kAttentionBlock], block_.pattern)) return false;
    keys_ = std::min(kAttentionBlock, block_.keys.count - first);
    first_key_ = first;
    return true;
  }

  void cap_and_mask() {
    if (block_.pattern.soft_cap > 0) cap_scores();
    if (!span_.sees_all_of(block_.key_spans[first_key_ / kAttentionBlock], block_.pattern))
      mask(first_key_);
  }

  const AttentionBlock& block_;
  int64_t width_;
  int64_t lanes_;
  float* scores_;
  int64_t first_key_ = 0;
  int64_t keys_ = 0;

 private:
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

  TokenSpan span_;
  float* free_;
  std::array<int32_t, kAttentionBlock> segments_;
  std::array<int32_t, kAttentionBlock> positions_;
  std::array<int32_t, kAttentionBlock> earliest_;
};

// At a score that has been capped. A masked one is infinite.
HWY_INLINE Vec slope_of_cap(Vec score, float cap) {
  const Vec unit = hn::Max(score * splat(1 / cap), splat(-1));
  return hn::NegMulAdd(unit, unit, splat(1));
}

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

class OnlineSoftmax {
 public:
  OnlineSoftmax(AttentionScores& tiles, const AttentionBlock& block)
      : tiles_(tiles),
        block_(block),
        sums_(tiles.take_zeroed(block.value_features)),
        totals_(tiles.take_zeroed(1)),
        peaks_(tiles.take(1)) {
    // Finite, so that a query that has seen no key yet subtracts no infinity from another.
    std::fill_n(peaks_, kAttentionBlock, std::numeric_limits<float>::lowest());
  }

  // [feature, query]. The caller adds each tile's weighted values.
  float* sums() const { return sums_; }

  // `weigh(lane, peak, total)` turns a vector's scores into weights, and adds them to the total.
  template <typename Weigh>
  HWY_INLINE void add_tile(const Weigh& weigh) const {
    float* const sums = sums_;
    const int64_t end = block_.value_features * kAttentionBlock;
    for (int64_t lane = 0; lane < tiles_.lanes(); lane += kLanes) {
      const Vec peak = highest_score(load(peaks_ + lane), tiles_.scores() + lane, tiles_.keys());
      const Vec shrink = exponential(load(peaks_ + lane) - peak);
      store(weigh(lane, peak, load(totals_ + lane) * shrink), totals_ + lane);
      store(peak, peaks_ + lane);
      if (hn::AllTrue(Floats(), shrink == splat(1))) continue;
      for (int64_t at = lane; at < end; at += kAttentionBlock)
        store(load(sums + at) * shrink, sums + at);
    }
  }

  // Divides the sums by their totals.
  void finish(float* logsumexps) const {
    float* const sums = sums_;
    float* const totals = totals_;
    for (int64_t query = 0; query < block_.queries.count; ++query) {
      const bool sees_any = totals[query] != 0;
      logsumexps[query] = sees_any ? peaks_[query] + std::log(totals[query]) : kSeesNothing;
      totals[query] = sees_any ? 1 / totals[query] : 0;
    }
    const int64_t end = block_.value_features * kAttentionBlock;
    for (int64_t lane = 0; lane < tiles_.lanes(); lane += kLanes) {
      const Vec share = load(totals + lane);
      for (int64_t at = lane; at < end; at += kAttentionBlock)
        store(load(sums + at) * share, sums + at);
    }
  }

 private:
  const AttentionScores& tiles_;
  const AttentionBlock& block_;
  float* sums_;
  float* totals_;
  float* peaks_;
};

}  // namespace weft::cpu::HWY_NAMESPACE
