// The optimizer's update.
namespace weft::cpu::HWY_NAMESPACE {

inline float adam(const AdamFactors& factors, const AdamArrays& arrays, int64_t n) {
  // Local copies, which the stores below cannot alias.
  const AdamFactors f = factors;
  const AdamArrays a = arrays;
  Vec squares = splat(0);
  for_vectors(n, [&](auto v) HWY_ATTR {
    const auto read = [&](const AdamArray& array) HWY_ATTR {
      return array.is_bfloat16 ? v.read(reinterpret_cast<const BFloat16*>(array.from))
                               : v.read(reinterpret_cast<const float*>(array.from));
    };
    const auto write = [&](Vec value, const AdamArray& array) HWY_ATTR {
      array.is_bfloat16 ? v.write(value, reinterpret_cast<BFloat16*>(array.to))
                        : v.write(value, reinterpret_cast<float*>(array.to));
    };
    const Vec g = read(a.gradient) * splat(f.gradient_scale);
    const Vec mu = hn::MulAdd(splat(f.beta1), read(a.mu), splat(1 - f.beta1) * g);
    const Vec nu = hn::MulAdd(splat(f.beta2), read(a.nu), splat(1 - f.beta2) * g * g);
    const Vec spread =
        hn::Sqrt(hn::MulAdd(nu, splat(f.nu_scale), splat(f.epsilon_root))) + splat(f.epsilon);
    const Vec old = read(a.parameter);
    const Vec direction = hn::MulAdd(splat(f.weight_decay), old, mu * splat(f.mu_scale) / spread);
    const Vec parameter = v.valid(hn::NegMulAdd(splat(f.learning_rate), direction, old));
    write(mu, a.mu);
    write(nu, a.nu);
    write(parameter, a.parameter);
    squares = hn::MulAdd(parameter, parameter, squares);
  });
  return sum_of_lanes(squares);
}

}  // namespace weft::cpu::HWY_NAMESPACE
