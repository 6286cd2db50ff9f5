// One row of a norm, a rotary embedding or a gated activation.
namespace weft::cpu::HWY_NAMESPACE {

template <typename T>
float inverse_rms(const T* x, float epsilon, int64_t n) {
  return 1 / std::sqrt(sum_of_squares(x, n) / static_cast<float>(n) + epsilon);
}

template <typename T>
void rms_norm(const T* x, const float* scale, float epsilon, T* out, int64_t n) {
  const Vec factor = splat(inverse_rms(x, epsilon, n));
  for_vectors(n, [&](auto v) HWY_ATTR { v.write(v.read(x) * factor * v.read(scale), out); });
}

template <typename T>
void rms_norm_grad(const T* x, const float* scale, const T* cotangent, float epsilon, T* x_gradient,
                   float* scale_sums, int64_t n) {
  const Vec factor = splat(inverse_rms(x, epsilon, n));
  Vec alignment = splat(0);
  for_vectors(n, [&](auto v) HWY_ATTR {
    const Vec weighted = v.read(cotangent) * v.read(x) * factor;
    v.write(v.read(scale_sums) + weighted, scale_sums);
    alignment = hn::MulAdd(weighted, v.read(scale), alignment);
  });
  const Vec along_x = splat(sum_of_lanes(alignment) / static_cast<float>(n)) * factor;
  for_vectors(n, [&](auto v) HWY_ATTR {
    v.write(hn::NegMulAdd(along_x, v.read(x), v.read(cotangent) * v.read(scale)) * factor,
            x_gradient);
  });
}

// Rotates one head's pairs while they fill whole vectors, and returns how many it did. The compiler
// vectorizes the plain loop well only for float32.
template <bool kInterleaved>
HWY_INLINE int64_t rotate_vectors(int64_t pairs, float sign, const BFloat16* x, const float* cos,
                                  const float* sin, BFloat16* out) {
  const FloatBits words;
  int64_t pair = 0;
  for (; pair + kLanes <= pairs; pair += kLanes) {
    const Vec cosine = load(cos + pair);
    const Vec sine = splat(sign) * load(sin + pair);
    if constexpr (kInterleaved) {
      const auto both = hn::LoadU(words, reinterpret_cast<const uint32_t*>(x) + pair);
      const Vec a = hn::BitCast(Floats(), hn::ShiftLeft<16>(both));
      const Vec b = hn::BitCast(Floats(), hn::And(both, hn::Set(words, 0xFFFF0000)));
      hn::StoreU(hn::Or(bfloat16_bits(a * cosine - b * sine),
                        hn::ShiftLeft<16>(bfloat16_bits(b * cosine + a * sine))),
                 words, reinterpret_cast<uint32_t*>(out) + pair);
    } else {
      const Vec a = load(x + pair);
      const Vec b = load(x + pairs + pair);
      store(a * cosine - b * sine, out + pair);
      store(b * cosine + a * sine, out + pairs + pair);
    }
  }
  return pair;
}

template <bool kInterleaved, typename T>
void rotate_heads(const Rotation& rotation, const T* x, const float* cos, const float* sin,
                  T* out) {
  const int64_t pairs = rotation.pairs;
  const float sign = rotation.inverse ? -1 : 1;
  for (int64_t head = 0; head < rotation.heads; ++head, x += 2 * pairs, out += 2 * pairs) {
    int64_t done = 0;
    if constexpr (std::is_same_v<T, BFloat16>)
      done = rotate_vectors<kInterleaved>(pairs, sign, x, cos, sin, out);
#pragma omp simd
    for (int64_t pair = done; pair < pairs; ++pair) {
      const int64_t first = kInterleaved ? 2 * pair : pair;
      const int64_t second = first + (kInterleaved ? 1 : pairs);
      const float a = x[first];
      const float b = x[second];
      out[first] = T(a * cos[pair] - b * (sign * sin[pair]));
      out[second] = T(b * cos[pair] + a * (sign * sin[pair]));
    }
  }
}

template <typename T>
void rotate(const Rotation& rotation, const T* x, const float* cos, const float* sin, T* out) {
  (rotation.interleaved ? rotate_heads<true, T> : rotate_heads<false, T>)(rotation, x, cos, sin,
                                                                          out);
}

// Both gates are x * logistic(x * (linear + cubic * x^2)).
struct GateCurve {
  explicit GateCurve(Gate kind)
      : linear(kind == Gate::kSilu ? 1 : kGeluLinear),
        cubic(kind == Gate::kSilu ? 0 : kGeluCubic) {}

  HWY_INLINE Vec opening(Vec x) const {
    return logistic(x * hn::MulAdd(splat(cubic) * x, x, splat(linear)));
  }
  HWY_INLINE Vec inner_slope(Vec x) const {
    return hn::MulAdd(splat(3 * cubic) * x, x, splat(linear));
  }

  float linear;
  float cubic;
};

template <typename T>
void gate(Gate kind, const T* x, const T* up, T* out, int64_t n) {
  const GateCurve curve(kind);
  for_vectors(n, [&](auto v) HWY_ATTR {
    const Vec input = v.read(x);
    v.write(input * curve.opening(input) * v.read(up), out);
  });
}

template <typename T>
void gate_grad(Gate kind, const T* x, const T* up, const T* cotangent, T* x_gradient,
               T* up_gradient, int64_t n) {
  const GateCurve curve(kind);
  for_vectors(n, [&](auto v) HWY_ATTR {
    const Vec input = v.read(x);
    const Vec arriving = v.read(cotangent);
    const Vec through_gate = arriving * v.read(up);
    const Vec opening = curve.opening(input);
    const Vec activated = input * opening;
    const Vec slope =
        hn::MulAdd(activated * (splat(1) - opening), curve.inner_slope(input), opening);
    v.write(through_gate * slope, x_gradient);
    v.write(arriving * activated, up_gradient);
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
