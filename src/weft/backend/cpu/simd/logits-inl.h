// One token's softmax, where its logits and their gradients are bfloat16.
namespace weft::cpu::HWY_NAMESPACE {

// For results that are about to be rounded to bfloat16: within 1e-5 of the truth, relatively, and
// exact at 0. It passes a NaN on.
HWY_INLINE Vec coarse_exponential(Vec x) {
#if WEFT_HAS_AVX512
  constexpr std::array kPowerOfTwo = {0.01342715F, 0.05224172F, 0.24128056F, 0.6930448F, 1.0F};
  const Vec power = x * splat(std::numbers::log2e_v<float>);
  const Vec fraction{_mm512_reduce_ps(power.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  return Vec{_mm512_maskz_scalef_ps(0xFFFF, polynomial(fraction, kPowerOfTwo).raw, power.raw)};
#else
  return exponential(x);
#endif
}

template <bool kIsCapped>
HWY_INLINE Vec capped(Vec logits, float cap) {
  return kIsCapped ? hyperbolic_tangent(logits * splat(1 / cap)) * splat(cap) : logits;
}

template <bool kIsCapped>
Exponentials sum_exponentials(const BFloat16* logits, float cap, int64_t n) {
  constexpr int64_t kRun = 1024;  // Longer sums in single precision would lose digits.
  Vec peaks = splat(-kInfinity);
  for_vectors(n, [&](auto v) HWY_ATTR { peaks = hn::Max(peaks, v.read(logits, -kInfinity)); });
  const Vec peak = capped<kIsCapped>(hn::MaxOfLanes(Floats(), peaks), cap);
  double total = 0;
  for (int64_t first = 0; first < n; first += kRun) {
    Vec sums = splat(0);
    for_vectors(std::min(kRun, n - first), [&](auto v) HWY_ATTR {
      sums += v.valid(coarse_exponential(capped<kIsCapped>(v.read(logits + first), cap) - peak));
    });
    total += sum_of_lanes(sums);
  }
  return {hn::GetLane(peak), static_cast<float>(total)};
}

inline Exponentials exponentials_of(const BFloat16* logits, float cap, int64_t n) {
  return cap > 0 ? sum_exponentials<true>(logits, cap, n) : sum_exponentials<false>(logits, cap, n);
}

template <bool kIsCapped>
void write_softmax_slopes(BFloat16* logits, float cap, float peak, float factor, int64_t n) {
  for_vectors(n, [&](auto v) HWY_ATTR {
    const Vec logit = capped<kIsCapped>(v.read(logits), cap);
    const Vec slope = coarse_exponential(logit - splat(peak)) * splat(factor);
    v.write(kIsCapped ? slope * slope_of_cap(logit, cap) : slope, logits);
  });
}

inline void softmax_slopes(BFloat16* logits, float cap, float peak, float factor, int64_t n) {
  cap > 0 ? write_softmax_slopes<true>(logits, cap, peak, factor, n)
          : write_softmax_slopes<false>(logits, cap, peak, factor, n);
}

}  // namespace weft::cpu::HWY_NAMESPACE
