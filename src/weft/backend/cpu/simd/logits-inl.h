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

// Two vectors of neighbours, which need no shuffle to come apart or together.
struct EvenAndOdd {
  HWY_INLINE static EvenAndOdd at(const BFloat16* from) {
    const auto bits = hn::LoadU(FloatBits(), reinterpret_cast<const uint32_t*>(from));
    return {hn::BitCast(Floats(), hn::ShiftLeft<16>(bits)), hn::BitCast(Floats(), upper(bits))};
  }

  // A tie goes away from zero. A NaN that came of bfloat16 has no low bits to carry from.
  HWY_INLINE void write(BFloat16* to) const {
    const auto half = hn::Set(FloatBits(), 0x8000);
    hn::StoreU(hn::Or(hn::ShiftRight<16>(hn::BitCast(FloatBits(), even) + half),
                      upper(hn::BitCast(FloatBits(), odd) + half)),
               FloatBits(), reinterpret_cast<uint32_t*>(to));
  }

  HWY_INLINE static hn::Vec<FloatBits> upper(hn::Vec<FloatBits> bits) {
    return hn::And(bits, hn::Set(FloatBits(), 0xFFFF0000));
  }

  Vec even;
  Vec odd;
};

template <bool kIsCapped>
Exponentials sum_exponentials(const BFloat16* logits, float cap, int64_t n) {
  constexpr int64_t kRun = 1024;  // Longer sums in single precision would lose digits.
  const int64_t whole = n / (2 * kLanes) * (2 * kLanes);
  Vec peaks = splat(-kInfinity);
  for (int64_t at = 0; at < whole; at += 2 * kLanes) {
    const auto [even, odd] = EvenAndOdd::at(logits + at);
    peaks = hn::Max(peaks, hn::Max(even, odd));
  }
  for_vectors(n - whole,
              [&](auto v) HWY_ATTR { peaks = hn::Max(peaks, v.read(logits + whole, -kInfinity)); });
  const Vec peak = capped<kIsCapped>(hn::MaxOfLanes(Floats(), peaks), cap);
  const auto weight = [&](Vec logit) HWY_ATTR {
    return coarse_exponential(capped<kIsCapped>(logit, cap) - peak);
  };
  double total = 0;
  for (int64_t first = 0; first < whole; first += kRun) {
    Vec sums = splat(0);
    for (int64_t at = first; at < std::min(whole, first + kRun); at += 2 * kLanes) {
      __builtin_prefetch(logits + n + at, 0, 3);  // The next token's.
      const auto [even, odd] = EvenAndOdd::at(logits + at);
      sums += weight(even) + weight(odd);
    }
    total += sum_of_lanes(sums);
  }
  for_vectors(n - whole, [&](auto v) HWY_ATTR {
    total += sum_of_lanes(v.valid(weight(v.read(logits + whole))));
  });
  return {hn::GetLane(peak), static_cast<float>(total)};
}

inline Exponentials exponentials_of(const BFloat16* logits, float cap, int64_t n) {
  return cap > 0 ? sum_exponentials<true>(logits, cap, n) : sum_exponentials<false>(logits, cap, n);
}

template <bool kIsCapped>
void write_softmax_slopes(BFloat16* logits, float cap, float peak, float factor, int64_t n) {
  const auto slope_at = [&](Vec uncapped) HWY_ATTR {
    const Vec logit = capped<kIsCapped>(uncapped, cap);
    const Vec slope = coarse_exponential(logit - splat(peak)) * splat(factor);
    return kIsCapped ? slope * slope_of_cap(logit, cap) : slope;
  };
  for (; n >= 2 * kLanes; n -= 2 * kLanes, logits += 2 * kLanes) {
    const auto [even, odd] = EvenAndOdd::at(logits);
    EvenAndOdd{slope_at(even), slope_at(odd)}.write(logits);
  }
  for_vectors(n, [&](auto v) HWY_ATTR { v.write(slope_at(v.read(logits)), logits); });
}

inline void softmax_slopes(BFloat16* logits, float cap, float peak, float factor, int64_t n) {
  cap > 0 ? write_softmax_slopes<true>(logits, cap, peak, factor, n)
          : write_softmax_slopes<false>(logits, cap, peak, factor, n);
}

}  // namespace weft::cpu::HWY_NAMESPACE
