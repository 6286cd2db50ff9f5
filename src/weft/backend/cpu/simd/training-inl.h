// The loss of one token, and the optimizer's update.
namespace weft::cpu::HWY_NAMESPACE {

inline RowLoss softmax_loss(float* logits, int64_t n, const RowTarget& target) {
  constexpr int64_t kRun = 1024;  // Longer sums in single precision would lose digits.
  const bool has_target = target.token >= 0 && target.token < n;
  const float target_logit = has_target ? logits[target.token] : 0;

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

  const double log_total = hn::GetLane(peak) + std::log(total);
  if (target.with_gradient) {
    const Vec factor =
        splat(static_cast<float>(target.weight * (1 + 2 * target.z_loss * log_total) / total));
    for_vectors(n, [&](auto v) HWY_ATTR { v.write(v.read(logits) * factor, logits); });
    if (has_target) logits[target.token] -= target.weight;
  }
  const double z_loss = target.z_loss * log_total * log_total;
  return {static_cast<float>(target.weight * (log_total - target_logit + z_loss)),
          static_cast<float>(target.weight * z_loss)};
}

inline float adam(const AdamFactors& factors, const float* gradient, AdamArrays<const float> from,
                  AdamArrays<float> to, int64_t n) {
  const AdamFactors f = factors;  // A local copy, which the stores below cannot alias.
  Vec squares = splat(0);
  for_vectors(n, [&](auto v) HWY_ATTR {
    const Vec g = v.read(gradient) * splat(f.gradient_scale);
    const Vec mu = hn::MulAdd(splat(f.beta1), v.read(from.mu), splat(1 - f.beta1) * g);
    const Vec nu = hn::MulAdd(splat(f.beta2), v.read(from.nu), splat(1 - f.beta2) * g * g);
    const Vec spread =
        hn::Sqrt(hn::MulAdd(nu, splat(f.nu_scale), splat(f.epsilon_root))) + splat(f.epsilon);
    const Vec old = v.read(from.parameter);
    const Vec direction = hn::MulAdd(splat(f.weight_decay), old, mu * splat(f.mu_scale) / spread);
    const Vec parameter = v.valid(hn::NegMulAdd(splat(f.learning_rate), direction, old));
    v.write(mu, to.mu);
    v.write(nu, to.nu);
    v.write(parameter, to.parameter);
    squares = hn::MulAdd(parameter, parameter, squares);
  });
  return sum_of_lanes(squares);
}

}  // namespace weft::cpu::HWY_NAMESPACE
