// Attention to a paged cache: all of a few queries' scores, their softmax, and then the values.
namespace weft::cpu::HWY_NAMESPACE {

class PagedAttention {
 public:
  PagedAttention(const PagedQueries& queries, float* block) : q_(queries), block_(block) {
    for (int64_t row = 0; row < q_.rows; ++row) {
      if (q_.positions[row] < 0) continue;
      first_ = std::min(first_, earliest(row) / kLineWords * kLineWords);
      end_ = std::max<int64_t>(end_, q_.positions[row] + 1);
    }
    first_ = std::min(first_, end_);
    stride_ = round_up(end_ - first_, kStripColumns) + kLineWords;  // Rows fall in different sets.
    const int64_t features = q_.keys.layout.features;
    // Few queries wait on memory, so they score in parts that each fetch a block of the next keys.
    part_ = q_.rows > 2 * kBlockRows
                ? kBlockDepth
                : std::min(kBlockDepth, round_up(ceil_div(features, kStripPanels), kLineWords));
    key_step_ = ceil_div(4 * q_.keys.block_words, fetches(kStripColumns, part_));
    value_step_ = ceil_div(4 * q_.values.block_words, fetches(width(), kLineWords));
  }

  void run() const {
    for (int64_t key = first_; key < end_; key += kStripColumns) score(key);
    scale_by_token(q_.keys);
    for (int64_t row = 0; row < q_.rows; ++row) q_.logsumexps[row] = softmax(row);
    scale_by_token(q_.values);
    std::fill_n(q_.context, q_.rows * width(), 0.0F);
    for (int64_t key = first_; key < end_; key += kLineWords) mix(key);
  }

 private:
  int64_t earliest(int64_t row) const {
    return std::max<int64_t>(0, q_.pattern.earliest(q_.positions[row]));
  }
  int64_t width() const { return round_up(q_.values.layout.features, kStripColumns); }

  int32_t* block_at(const CachedHead& head, int64_t position) const {
    return head.block(q_.blocks[position / kLineWords]);
  }

  Upcoming fetching(const CachedHead& head, int64_t position, int64_t step) const {
    if (position >= end_) return {reinterpret_cast<const char*>(block_)};
    return Upcoming::in_one_run(block_at(head, position), step);
  }

  int64_t fetches(int64_t columns, int64_t depth) const {
    if (!in_registers_) return fetches_of(q_.rows, columns, depth);
    return columns / kStripColumns * fetches_in_registers(q_.rows, q_.keys.layout.format, depth);
  }

  void multiply(const BlockMatmul& product, const Strip& strip, Upcoming& next) const {
    if (in_registers_) return in_registers_(product, strip, next);
    unpack_strip(strip, 0, product.depth, block_);
    multiply_block(product, q_.rows, strip.panels * kLineWords, next);
  }

  void score(int64_t key) const {
    const int64_t features = q_.keys.layout.features;
    Strip strip = {q_.keys.layout.format, std::min(kStripPanels, ceil_div(end_ - key, kLineWords))};
    for (int64_t i = 0; i < strip.panels; ++i)
      strip.codes[i] = block_at(q_.keys, key + i * kLineWords);
    for (int64_t first = 0, later = key + kStripColumns; first < features;
         first += part_, later += kLineWords) {
      const int64_t depth = std::min(part_, features - first);
      // After the last keys come the first values.
      Upcoming next =
          later < end_
              ? fetching(q_.keys, later, key_step_)
              : fetching(q_.values, first_ + (later - end_) / kLineWords * kLineWords, key_step_);
      multiply({q_.queries + first, features, block_, depth, q_.scores + key - first_, stride_,
                first > 0},
               strip, next);
      for (int64_t i = 0; i < strip.panels; ++i)
        strip.codes[i] += depth * bits_of(strip.format) / 32 * kLineWords;
    }
  }

  void scale_by_token(const CachedHead& head) const {
    if (!is_scaled(head.layout.format)) return;
    for (int64_t key = first_; key < end_; key += kLineWords) {
      const float* scales = head.scales(block_at(head, key));
      for (int64_t row = 0; row < q_.rows; ++row) {
        float* scores = q_.scores + row * stride_ + key - first_;
        for_vectors(kLineWords,
                    [&](auto v) HWY_ATTR { v.write(v.read(scores) * v.read(scales), scores); });
      }
    }
  }

  // Returns the log of the sum.
  float softmax(int64_t row) const {
    float* const all = q_.scores + row * stride_;
    const bool sees_any = q_.positions[row] >= 0;
    float* const seen = all + (sees_any ? earliest(row) - first_ : 0);
    const int64_t count = sees_any ? q_.positions[row] + 1 - earliest(row) : 0;
    std::fill(all, seen, 0.0F);
    std::fill(seen + count, all + end_ - first_, 0.0F);
    if (!sees_any) return kSeesNothing;
    if (const float cap = q_.pattern.soft_cap; cap != 0) {
      for_vectors(count, [&](auto v) HWY_ATTR {
        v.write(hyperbolic_tangent(v.read(seen) * splat(1 / cap)) * splat(cap), seen);
      });
    }
    const auto [peak, total] = simd().exponentiate(seen, count);
    simd().scale(seen, 1 / total, count);
    return peak + std::log(total);
  }

  // Stops at the last key, since what an earlier owner left in the page may not be finite.
  void mix(int64_t key) const {
    constexpr int64_t kLead = 4 * kLineWords;
    const int64_t depth = std::min(kLineWords, end_ - key);
    const int32_t* words = block_at(q_.values, key);
    Upcoming next = fetching(q_.values, key + kLead, value_step_);
    for (int64_t feature = 0; feature < q_.values.layout.features; feature += kStripColumns) {
      multiply(
          {q_.scores + key - first_, stride_, block_, depth, q_.context + feature, width(), true},
          q_.values.values(words, feature), next);
    }
  }

  const PagedQueries& q_;
  float* block_;
  RegisterMatmul in_registers_ = register_matmul(q_.keys.layout.format, false, q_.rows);
  int64_t first_ = std::numeric_limits<int32_t>::max();
  int64_t end_ = 0;
  int64_t stride_;
  int64_t part_;
  int64_t key_step_;
  int64_t value_step_;
};

inline void attend_to_pages(const PagedQueries& queries, float* scratch) {
  PagedAttention(queries, scratch).run();
}

}  // namespace weft::cpu::HWY_NAMESPACE
