// Elementwise functions and random numbers. The compiler vectorizes the plain loops.
namespace weft::cpu::HWY_NAMESPACE {

// Giles's single-precision approximation, from "Approximating the erfinv function" (2010).
HWY_INLINE Vec inverse_erf(Vec x) {
  constexpr std::array kCentre = {2.81022636e-08F,  3.43273939e-07F, -3.5233877e-06F,
                                  -4.39150654e-06F, 0.00021858087F,  -0.00125372503F,
                                  -0.00417768164F,  0.246640727F,    1.50140941F};
  constexpr std::array kTails = {-0.000200214257F, 0.000100950558F, 0.00134934322F,
                                 -0.00367342844F,  0.00573950773F,  -0.0076224613F,
                                 0.00943887047F,   1.00167406F,     2.83297682F};
  const Vec w = hn::Neg(hn::Log(Floats(), (splat(1) - x) * (splat(1) + x)));
  return x * hn::IfThenElse(w < splat(5), polynomial(w - splat(2.5F), kCentre),
                            polynomial(hn::Sqrt(w) - splat(3), kTails));
}

template <typename Out, typename Element>
HWY_INLINE void fill_with(void* out, int64_t n, const Element& element) {
  for (int64_t i = 0; i < n; ++i) static_cast<Out*>(out)[i] = element(i);
}

// Integers are added and multiplied as unsigned, so that overflow wraps.
template <typename T, typename Wrapping>
void map_binary(Fn fn, const T* a, const T* b, void* out, int64_t n) {
  const auto arithmetic = [&](auto operation) HWY_ATTR {
    fill_with<Wrapping>(out, n, [&](int64_t i) HWY_ATTR {
      return operation(static_cast<Wrapping>(a[i]), static_cast<Wrapping>(b[i]));
    });
  };
  const auto first_if = [&](auto prefers) HWY_ATTR {
    fill_with<T>(out, n, [&](int64_t i) HWY_ATTR {
      return prefers(a[i], b[i]) || std::isnan(a[i]) ? a[i] : b[i];  // A NaN on either side wins.
    });
  };
  const auto compare = [&](auto holds) HWY_ATTR {
    fill_with<int32_t>(out, n, [&](int64_t i) HWY_ATTR { return holds(a[i], b[i]) ? 1 : 0; });
  };
  switch (fn) {
    case Fn::kAdd:
      return arithmetic(std::plus());
    case Fn::kSubtract:
      return arithmetic(std::minus());
    case Fn::kMultiply:
      return arithmetic(std::multiplies());
    case Fn::kMaximum:
      return first_if(std::greater());
    case Fn::kMinimum:
      return first_if(std::less());
    case Fn::kLess:
      return compare(std::less());
    default:
      return compare(std::equal_to());
  }
}

inline void map(Fn fn, DType dtype, const void* a, const void* b, const void* c, void* out,
                int64_t n) {
  const auto* x = static_cast<const float*>(a);
  const auto* y = static_cast<const float*>(b);
  const auto* integers = static_cast<const int32_t*>(a);
  auto* result = static_cast<float*>(out);
  const auto each = [&](auto element) HWY_ATTR { fill_with<float>(out, n, element); };
  switch (fn) {
    case Fn::kExp:
      return for_vectors(n, [&](auto v) HWY_ATTR { v.write(exponential(v.read(x)), result); });
    case Fn::kSigmoid:
      return for_vectors(n, [&](auto v) HWY_ATTR { v.write(logistic(v.read(x)), result); });
    case Fn::kErfInv:
      return for_vectors(n, [&](auto v) HWY_ATTR { v.write(inverse_erf(v.read(x)), result); });
    case Fn::kRound:
      return for_vectors(n, [&](auto v) HWY_ATTR { v.write(hn::Round(v.read(x)), result); });
    case Fn::kBinade:
      return for_vectors(
          n, [&](auto v) HWY_ATTR { v.write(hn::And(v.read(x), splat(kInfinity)), result); });
    case Fn::kLog:
      return each([&](int64_t i) HWY_ATTR { return std::log(x[i]); });
    case Fn::kSqrt:
      return each([&](int64_t i) HWY_ATTR { return std::sqrt(x[i]); });
    case Fn::kTanh:
      return for_vectors(n,
                         [&](auto v) HWY_ATTR { v.write(hyperbolic_tangent(v.read(x)), result); });
    case Fn::kSin:
      return each([&](int64_t i) HWY_ATTR { return std::sin(x[i]); });
    case Fn::kCos:
      return each([&](int64_t i) HWY_ATTR { return std::cos(x[i]); });
    case Fn::kDivide:
      return each([&](int64_t i) HWY_ATTR { return x[i] / y[i]; });
    case Fn::kPower:
      return each([&](int64_t i) HWY_ATTR { return std::pow(x[i], y[i]); });
    case Fn::kToFloat:
      return each([&](int64_t i) HWY_ATTR { return static_cast<float>(integers[i]); });
    case Fn::kQuotient:
      return fill_with<int32_t>(out, n, [&](int64_t i) HWY_ATTR {
        return integers[i] / std::max(1, static_cast<const int32_t*>(b)[i]);
      });
    case Fn::kSelect:
      return fill_with<int32_t>(out, n, [&](int64_t i) HWY_ATTR {
        const int32_t if_true = static_cast<const int32_t*>(b)[i];
        const int32_t if_false = static_cast<const int32_t*>(c)[i];
        return integers[i] != 0 ? if_true : if_false;
      });
    case Fn::kAdd:
    case Fn::kSubtract:
    case Fn::kMultiply:
    case Fn::kMaximum:
    case Fn::kMinimum:
    case Fn::kLess:
    case Fn::kEqual:
      if (dtype == DType::kFloat32) return map_binary<float, float>(fn, x, y, out, n);
      return map_binary<int32_t, uint32_t>(fn, integers, static_cast<const int32_t*>(b), out, n);
  }
}

inline void copy_strided(const void* from, int64_t step, void* out, int64_t n) {
  const auto* words = static_cast<const int32_t*>(from);
  if (step == 0)
    return fill_with<int32_t>(out, n, [word = *words](int64_t) HWY_ATTR { return word; });
  if (step == 1) return fill_with<int32_t>(out, n, [&](int64_t i) HWY_ATTR { return words[i]; });
  fill_with<int32_t>(out, n, [&](int64_t i) HWY_ATTR { return words[i * step]; });
}

inline void random_uniform(const uint32_t* key, int64_t first, void* out, int64_t n) {
  const RandomKey words = {key[0], key[1]};
  fill_with<float>(out, n,
                   [&](int64_t i) HWY_ATTR { return weft::random_uniform(words, first + i); });
}

}  // namespace weft::cpu::HWY_NAMESPACE
