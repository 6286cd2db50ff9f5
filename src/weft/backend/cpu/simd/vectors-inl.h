// Vector helpers. Like each -inl.h file, kernels.cpp includes it once per instruction set.
namespace weft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kWidestVector>;
using Ints = hn::RebindToSigned<Floats>;
using FloatBits = hn::RebindToUnsigned<Floats>;
using Vec = hn::Vec<Floats>;

inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Floats(), to); }

HWY_INLINE Vec load(const BFloat16* from) {
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Floats>(), &from->bits);
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(FloatBits(), halves)));
}

// The nearest bfloat16's bits, in the low half of each lane. A tie goes to the even one, and a NaN
// stays one.
HWY_INLINE hn::Vec<FloatBits> bfloat16_bits(Vec value) {
  const FloatBits tag;
  const auto bits = hn::BitCast(tag, value);
  const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(tag, 1));
  return hn::ShiftRight<16>(hn::IfThenElse(hn::RebindMask(tag, hn::IsNaN(value)),
                                           hn::Or(bits, hn::Set(tag, 0x400000)),
                                           bits + hn::Set(tag, 0x7FFF) + is_odd));
}

HWY_INLINE void store(Vec value, BFloat16* to) {
  const hn::Rebind<uint16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(Ints(), bfloat16_bits(value))), halves, &to->bits);
}

// What storing it as T and loading it again would give.
template <typename T>
HWY_INLINE Vec as_stored(Vec value) {
  if constexpr (std::is_same_v<T, float>) return value;
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(bfloat16_bits(value)));
}

HWY_INLINE float sum_of_lanes(Vec value) { return hn::GetLane(hn::SumOfLanes(Floats(), value)); }

// How a loop body reaches one whole vector of each of its arrays.
struct WholeVector {
  template <typename T>
  HWY_INLINE Vec read(const T* array, float /*padding*/ = 0) const {
    return load(array + at);
  }
  template <typename T>
  HWY_INLINE void write(Vec value, T* array) const {
    store(value, array + at);
  }
  HWY_INLINE static Vec valid(Vec value) { return value; }

  int64_t at;
};

// The same for the last few elements. They go through the same arithmetic as the others.
struct PartialVector {
  template <typename T>
  HWY_INLINE Vec read(const T* array, float padding = 0) const {
    std::array<float, kLanes> lanes;
    for (int64_t i = 0; i < kLanes; ++i)
      lanes[i] = i < count ? static_cast<float>(array[at + i]) : padding;
    return load(lanes.data());
  }
  template <typename T>
  HWY_INLINE void write(Vec value, T* array) const {
    std::array<float, kLanes> lanes;
    store(value, lanes.data());
    for (int64_t i = 0; i < std::min(count, kLanes); ++i) array[at + i] = T(lanes[i]);
  }
  // Zero in the lanes past the end.
  HWY_INLINE Vec valid(Vec value) const {
    return hn::IfThenElseZero(hn::FirstN(Floats(), count), value);
  }

  int64_t at;
  int64_t count;
};

template <typename Body>
HWY_INLINE void for_vectors(int64_t n, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes <= n; at += kLanes) body(WholeVector{at});
  if (at < n) body(PartialVector{at, n - at});
}

// Coefficients run from the highest power down.
template <size_t kTerms>
HWY_INLINE Vec polynomial(Vec x, const std::array<float, kTerms>& coefficients) {
  Vec result = splat(coefficients[0]);
  for (size_t i = 1; i < kTerms; ++i) result = hn::MulAdd(result, x, splat(coefficients[i]));
  return result;
}

// Within two units in the last place. Unlike Highway's, it passes a NaN on, so that a run that has
// diverged cannot look healthy.
HWY_INLINE Vec exponential(Vec x) {
  constexpr float kLn2High = 0.693359375F;  // Few enough bits that multiples of it are exact.
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  constexpr float kRounder = 0x1.8p23F + 127;  // Leaves the biased exponent in the low bits.
  constexpr std::array kSeries = {1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F,
                                  1 / 6.0F,    0.5F,       1.0F,       1.0F};
  const Vec shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Vec whole = shifted - splat(kRounder);
  const Vec rest = hn::NegMulAdd(whole, splat(kLn2Low), hn::NegMulAdd(whole, splat(kLn2High), x));
  const Vec scale = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Ints(), shifted)));
  const Vec result = hn::IfThenZeroElse(x < splat(-87.3F), polynomial(rest, kSeries) * scale);
  return hn::IfThenElse(x > splat(88.3F), splat(kInfinity), result);
}

HWY_INLINE Vec logistic(Vec x) { return splat(1) / (splat(1) + exponential(hn::Neg(x))); }

// Highway's can lose a NaN.
HWY_INLINE Vec hyperbolic_tangent(Vec x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(Floats(), x));
}

template <typename T>
void sum_rows(const T* from, int64_t rows, int64_t stride, T* out, int64_t n) {
  for_vectors(n, [&](auto v) HWY_ATTR {
    Vec total = v.read(from);
    for (int64_t row = 1; row < rows; ++row) total += v.read(from + row * stride);
    v.write(total, out);
  });
}

template <typename T>
float inner_product(const T* a, const T* b, int64_t n) {
  Vec total = splat(0);
  for_vectors(n, [&](auto v) HWY_ATTR { total = hn::MulAdd(v.read(a), v.read(b), total); });
  return sum_of_lanes(total);
}

template <typename T>
float sum_of_squares(const T* x, int64_t n) {
  return inner_product(x, x, n);
}

}  // namespace weft::cpu::HWY_NAMESPACE
