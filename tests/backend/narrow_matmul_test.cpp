// The integer and bfloat16 matmuls on packed weights, with every instruction that this machine has.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <numeric>
#include <random>

#include "support/rounding.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/narrow.h"
#include "weft/quant/packing.h"

namespace weft::testing {
namespace {

constexpr std::array kNarrowFormats = {NumberFormat::kInt8, NumberFormat::kInt4,
                                       NumberFormat::kBFloat16};

// Random operands, and what each activation is to be rounded to.
class NarrowCase {
 public:
  // With `is_extreme`, every code is at an end of its range, where a sum could saturate.
  NarrowCase(NumberFormat format, uint32_t seed, bool is_extreme = false)
      : random_(seed), is_extreme_(is_extreme), rows(between(1, 20)), layout{format,
                                                                             1,
                                                                             between(1, 200),
                                                                             between(1, 90),
                                                                             kLineWords,
                                                                             false} {
    draw_weights();
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < layout.depth; k += 32) draw_group(std::min(32L, layout.depth - k));
    }
  }

  std::vector<float> product(const cpu::NarrowKernels& kernels, int64_t first,
                             int64_t count) const {
    std::vector<cpu::ActivationGroup> groups(
        count * ceil_div(layout.depth, cpu::group_depth(layout.format)));
    for (int64_t row = 0; row < count; ++row)
      kernels.narrow(&x[(first + row) * layout.depth], layout.depth, &groups[row], count);
    std::vector<float> out(count * layout.columns);
    std::vector<float> sums(count * cpu::kNarrowColumns);
    const cpu::PackedMatrix matrix = {layout, reinterpret_cast<const int32_t*>(words_.data())};
    kernels.multiply(groups.data(), count, matrix, 0, layout.panels(), out.data(), sums.data());
    return out;
  }

  // A sum has at most some twenty roundings, each relative to its terms' sizes.
  void expect_right(const std::vector<float>& out) const {
    for (int64_t at = 0; at < rows * layout.columns; ++at) {
      double sum = 0;
      double sizes = 0;
      for (int64_t k = 0; k < layout.depth; ++k) {
        const double term = rounded_[at / layout.columns * layout.depth + k] *
                            weights_[k * layout.columns + at % layout.columns];
        sum += term;
        sizes += std::abs(term);
      }
      ASSERT_NEAR(out[at], sum, 20 * 0x1p-24 * sizes) << "at " << at;
    }
  }

 private:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  float real(float low, float high) { return std::uniform_real_distribution(low, high)(random_); }
  int8_t code(int64_t low, int64_t high) {
    return static_cast<int8_t>(!is_extreme_ ? between(low, high) : between(0, 9) == 0 ? low : high);
  }

  void draw_weights() {
    MatrixPart part = {std::vector<int64_t>(layout.depth), std::vector<int64_t>(layout.columns)};
    std::iota(part.depths.begin(), part.depths.end(), 0);
    std::iota(part.columns.begin(), part.columns.end(), 0);
    const MatrixForm form = {layout.depth, layout.columns, false};
    if (!is_integer(layout.format)) {
      while (std::ssize(weights_) < form.elements())
        weights_.push_back(nearest_bfloat16(real(-1, 1)));
      words_ = pack(layout, part, form, weights_);
      return;
    }
    QuantizedMatrix matrix({layout.format, form});
    for (float& scale : matrix.scales) scale = real(0.01F, 1);
    for (QuantizedMatrix::Group& group : matrix.groups) group = {code(-128, 127), code(-128, 127)};
    for (int8_t& own : matrix.codes) own = layout.has_groups() ? code(-8, 7) : code(-128, 127);
    weights_ = matrix.values();
    words_ = pack(layout, part, matrix);
  }

  // One activation has the code 127 exactly, and the others lie off their codes.
  void draw_group(int64_t size) {
    const float scale = std::exp2(real(-10, 10));
    const int64_t peak = between(0, size - 1);
    for (int64_t k = 0; k < size; ++k) {
      const float whole = k == peak ? 127.0F : code(-127, 127);
      x.push_back(scale * (whole + (std::abs(whole) == 127 ? 0 : real(-0.45F, 0.45F))));
      rounded_.push_back(is_integer(layout.format) ? double{scale} * whole
                                                   : nearest_bfloat16(x.back()));
    }
  }

  std::mt19937 random_;
  bool is_extreme_;
  std::vector<float> weights_;
  std::vector<uint32_t> words_;
  std::vector<double> rounded_;

 public:
  int64_t rows;
  PackedLayout layout;
  std::vector<float> x;
};

std::vector<cpu::NarrowKernels> on_every_target(NumberFormat format) {
  std::vector<cpu::NarrowKernels> all;
  for (const int64_t target : cpu::each_simd_target()) {
    hwy::SetSupportedTargetsForTest(target);
    std::ranges::copy(cpu::narrow_kernels({format}), std::back_inserter(all));
  }
  hwy::SetSupportedTargetsForTest(0);
  return all;
}

class NarrowMatmuls : public ::testing::TestWithParam<NumberFormat> {
 protected:
  void SetUp() override {
    if (kernels_.empty()) GTEST_SKIP() << "this processor has no faster instructions for them";
  }

  const std::vector<cpu::NarrowKernels> kernels_ = on_every_target(GetParam());
};

TEST_P(NarrowMatmuls, MultiplyTheRoundedActivationsExactly) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    const NarrowCase drawn(GetParam(), seed, seed % 4 == 0);
    const std::vector<float> first = drawn.product(kernels_[0], 0, drawn.rows);
    drawn.expect_right(first);
    for (const cpu::NarrowKernels& kernels : kernels_)
      ASSERT_TRUE(drawn.product(kernels, 0, drawn.rows) == first) << kernels.instructions << seed;
  }
}

TEST_P(NarrowMatmuls, ARowHasTheSameBitsAlone) {
  for (uint32_t seed = 0; seed < 6; ++seed) {
    const NarrowCase drawn(GetParam(), seed);
    for (const cpu::NarrowKernels& kernels : kernels_) {
      std::vector<float> alone;
      for (int64_t row = 0; row < drawn.rows; ++row)
        std::ranges::copy(drawn.product(kernels, row, 1), std::back_inserter(alone));
      ASSERT_TRUE(alone == drawn.product(kernels, 0, drawn.rows)) << kernels.instructions;
    }
  }
}

TEST_P(NarrowMatmuls, ZerosGiveZerosAndWhatIsNotFiniteSpreads) {
  NarrowCase drawn(GetParam(), 1);
  for (const cpu::NarrowKernels& kernels : kernels_) {
    std::ranges::fill(drawn.x, 0.0F);
    for (const float value : drawn.product(kernels, 0, 1)) ASSERT_EQ(value, 0);
    for (const float bad : {NAN, -NAN, INFINITY}) {
      drawn.x[drawn.layout.depth / 2] = bad;
      for (const float value : drawn.product(kernels, 0, 1))
        ASSERT_FALSE(std::isfinite(value)) << kernels.instructions;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Of, NarrowMatmuls, ::testing::ValuesIn(kNarrowFormats),
                         [](const auto& one) { return std::string(facts_of(one.param).name); });

}  // namespace
}  // namespace weft::testing
