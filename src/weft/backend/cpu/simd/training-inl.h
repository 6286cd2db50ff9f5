// One token's softmax.
namespace weft::cpu::HWY_NAMESPACE {

inline Exponentials exponentiate(float* logits, int64_t n) {
  constexpr int64_t kRun = 1024;  // Longer sums in single precision would lose digits.
  Vec peaks = splat(-kInfinity);
  for_vectors(n, [&](auto v) HWY_ATTR { peaks = hn::Max(peaks, v.read(logits, -kInfinity)); });
  const Vec peak = hn::MaxOfLanes(Floats(), peaks);
  double total = 0;
  for (int64_t first = 0; first < n; first += kRun) {
    Vec sums = splat(0);
    for_vectors(std::min(kRun, n - first), [&](auto v) HWY_ATTR {
      const Vec weight = exponential(v.read(logits + first, -kInfinity) - peak);
      v.write(weight, logits + first);
      sums += weight;
    });
    total += sum_of_lanes(sums);
  }
  return {hn::GetLane(peak), static_cast<float>(total)};
}

inline void soft_cap(float cap, float* x, float* slopes, int64_t n) {
  for_vectors(n, [&](auto v) HWY_ATTR {
    const Vec unit = hyperbolic_tangent(v.read(x) * splat(1 / cap));
    v.write(unit * splat(cap), x);
    v.write(hn::NegMulAdd(unit, unit, splat(1)), slopes);
  });
}

inline void scale(float* x, float factor, int64_t n) {
  for_vectors(n, [&](auto v) HWY_ATTR { v.write(v.read(x) * splat(factor), x); });
}

}  // namespace weft::cpu::HWY_NAMESPACE
