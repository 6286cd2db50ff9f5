// Each way to multiply bfloat16 that this machine can run, against sums in double precision.
#include "weft/backend/cpu/kernels/bfloat16_matmul.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <thread>

#include "support/bench.h"
#include "support/rounding.h"
#include "support/tags.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/bfloat16_kernels.h"
#include "weft/backend/cpu/simd/work_stealing.h"
#include "weft/base/error.h"

namespace weft::testing {
namespace {

// A matrix whose rows are followed by `gap` NaNs, which must be neither read nor written.
class StoredMatrix {
 public:
  StoredMatrix(int64_t rows, int64_t columns, bool transposed, DType dtype, int64_t gap,
               std::mt19937& random)
      : stride_((transposed ? rows : columns) + gap), transposed_(transposed), dtype_(dtype) {
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (int64_t at = 0; at < (transposed ? columns : rows) * stride_; ++at) {
      const float value = at % stride_ < stride_ - gap ? uniform(random) : NAN;
      wide_.push_back(value);
      narrow_.emplace_back(value);
      rounded_.push_back(nearest_bfloat16(value));
    }
  }

  bool is_narrow() const { return dtype_ == DType::kBFloat16; }
  void* data() { return is_narrow() ? static_cast<void*>(narrow_.data()) : wide_.data(); }
  cpu::MatrixView view() { return {data(), stride_, transposed_, dtype_}; }
  cpu::Matrix matrix() { return {data(), transposed_, dtype_}; }
  int64_t stride() const { return stride_; }

  // The values as they are multiplied, and the steps between a row's and a column's.
  const float* rounded() const { return rounded_.data(); }
  int64_t row_step() const { return transposed_ ? 1 : stride_; }
  int64_t column_step() const { return transposed_ ? stride_ : 1; }
  Values values() const { return is_narrow() ? Values(narrow_.begin(), narrow_.end()) : wide_; }

 private:
  int64_t stride_;
  bool transposed_;
  DType dtype_;
  Values wide_;
  std::vector<cpu::BFloat16> narrow_;
  Values rounded_;
};

// The seed's bits choose the transposes, the result's type and whether it is added to.
struct MatmulCase {
  MatmulCase(uint32_t seed, cpu::MatmulShape sizes, int64_t gap)
      : random(seed),
        shape(sizes),
        adds((seed & 1) != 0),
        a(shape.rows, shape.depth, (seed & 2) != 0, wide_if(seed % 7 == 1), gap, random),
        b(shape.depth, shape.columns, (seed & 4) != 0, wide_if(seed % 7 > 4), gap, random),
        out(shape.rows, shape.columns, false, wide_if((seed & 8) != 0), gap, random),
        before(out.values()) {}

  static DType wide_if(bool is_wide) { return is_wide ? DType::kFloat32 : DType::kBFloat16; }

  cpu::PackedMatmul packed(const cpu::BFloat16Matmul& way) {
    cpu::PackedMatmul product = {shape.rows, shape.columns, shape.depth,  a.view(),
                                 b.view(),   nullptr,       out.stride(), adds};
    if (!out.is_narrow()) {
      product.out = static_cast<float*>(out.data());
      return product;
    }
    product.rounded = static_cast<cpu::BFloat16*>(out.data());
    product.rounded_stride = out.stride();
    partial_sums.assign(before.size(), NAN);
    if (shape.depth > way.whole_depth) product.out = partial_sums.data();
    return product;
  }

  // A sum may be off by a few roundings of its terms' size, and a bfloat16 by one of its own.
  std::string complaint() const {
    const Values actual = out.values();
    const int64_t left_step = a.column_step();
    const int64_t right_step = b.row_step();
    for (int64_t at = 0; at < std::ssize(actual); ++at) {
      const int64_t row = at / out.stride();
      const int64_t column = at % out.stride();
      if (column >= shape.columns) {
        if (!std::isnan(actual[at])) return "it wrote between the rows";
        continue;
      }
      double sum = adds ? before[at] : 0;
      double size = std::abs(sum);
      const float* left = a.rounded() + row * a.row_step();
      const float* right = b.rounded() + column * b.column_step();
      for (int64_t k = 0; k < shape.depth; ++k) {
        const double term = double{left[k * left_step]} * right[k * right_step];
        sum += term;
        size += term < 0 ? -term : term;
      }
      const double allowed = 4 * 0x1p-23 * size + (out.is_narrow() ? 0x1p-8 * std::abs(sum) : 0);
      if (!(std::abs(actual[at] - sum) <= allowed)) {
        return fmt::format("{} x {} x {} has {} for {} at ({}, {})", shape.rows, shape.depth,
                           shape.columns, actual[at], sum, row, column);
      }
    }
    return "";
  }

  std::mt19937 random;
  cpu::MatmulShape shape;
  bool adds;
  StoredMatrix a;
  StoredMatrix b;
  StoredMatrix out;
  Values before;
  Values partial_sums;
};

// Sizes of 1, and on both sides of each block's.
cpu::MatmulShape drawn_shape(uint32_t seed) {
  Bench bench(seed);
  std::array<int64_t, 3> sizes = {bench.between(1, 20), bench.between(1, 80), bench.between(1, 40)};
  sizes[seed % 3] = bench.between(150, seed % 3 == 2 ? 4300 : 2300);
  if (seed % 5 == 0) sizes[bench.between(0, 2)] = 1;
  return {sizes[0], sizes[1], sizes[2]};
}

void multiply_on_this_thread(const cpu::BFloat16Matmul& way, const cpu::PackedMatmul& product) {
  thread_local Values packing(cpu::kPackingFloats, NAN);
  way.multiply(product, packing.data());
}

void check_sums(const cpu::BFloat16Matmul& way) {
  for_seeds(40, [&](uint32_t seed) {
    MatmulCase drawn(seed, drawn_shape(seed), seed / 16 % 3);
    multiply_on_this_thread(way, drawn.packed(way));
    return drawn.complaint();
  });
}

TEST(BFloat16Matmuls, AreRightWhenWidened) { check_sums({cpu::multiply_widened}); }

TEST(BFloat16Matmuls, AreRightByOneDnn) { check_sums({cpu::multiply_bfloat16_by_onednn}); }

class PairedMatmuls : public ::testing::Test {
 protected:
  void SetUp() override {
    if (cpu::bfloat16_kernels().paired == nullptr) GTEST_SKIP() << "needs AVX-512 with bfloat16";
  }

  static cpu::BFloat16Matmul way() {
    return {cpu::bfloat16_kernels().paired->multiply, cpu::kWholePairedDepth};
  }
};

SUITE_THREADED(PairedMatmuls);

TEST_F(PairedMatmuls, AreRight) { check_sums(way()); }

TEST_F(PairedMatmuls, AreRightWhereTheLeftMatrixFillsItsPacking) {
  for (const cpu::MatmulShape shape : {cpu::MatmulShape{1024, 2, 2048}, {1985, 2, 1055}}) {
    MatmulCase drawn(2, shape, 0);
    multiply_on_this_thread(way(), drawn.packed(way()));
    EXPECT_EQ(drawn.complaint(), "");
  }
}

TEST_F(PairedMatmuls, KeepTheirBitsWhenRowsAreHandedOver) {
  for (uint32_t seed = 0; seed < 4; ++seed) {
    MatmulCase alone(seed, {200, 270, 2100}, 0);
    MatmulCase shared = alone;
    multiply_on_this_thread(way(), alone.packed(way()));
    cpu::WorkStealing stealing;
    cpu::PackedMatmul product = shared.packed(way());
    product.stealing = &stealing;
    const auto help = [](const cpu::PackedMatmul& rest) { multiply_on_this_thread(way(), rest); };
    std::jthread helper;
    const auto lead = [&] {
      helper = std::jthread([&] { stealing.take_part([] {}, help); });
      while (seed % 2 == 0 && !stealing.is_wanted()) std::this_thread::yield();
      help(product);
    };
    stealing.take_part(lead, help);
    helper.join();
    EXPECT_TRUE(shared.out.values() == alone.out.values()) << "seed " << seed;
  }
}

Values multiplied_on(int threads, MatmulCase& drawn) {
  const int before = cpu::thread_count();
  cpu::set_thread_count(threads);
  const cpu::Matrix out = drawn.out.matrix();
  cpu::matmul_each(
      1,
      [&](int64_t /*index*/) {
        return cpu::Matmul{
            drawn.shape, drawn.a.matrix(), drawn.b.matrix(), {drawn.out.data(), out.dtype}, true};
      },
      drawn.adds ? cpu::Write::kAdd : cpu::Write::kReplace);
  cpu::set_thread_count(before);
  return drawn.out.values();
}

TEST(BFloat16Matmuls, HaveTheSameBitsOnAnyNumberOfThreads) {
  for_seeds(12, [](uint32_t seed) -> std::string {
    MatmulCase one(seed, drawn_shape(seed), 0);
    MatmulCase three = one;
    return multiplied_on(1, one) == multiplied_on(3, three) ? one.complaint() : "the bits differ";
  });
}

// Only the first and last terms of a sum are not zero, and they are equal.
TEST(BFloat16Matmuls, CutAResultWhosePartialSumsWouldNotFitOneThread) {
  const int64_t depth = cpu::bfloat16_matmul().whole_depth + 2;
  constexpr int64_t kSide = 1500;
  const auto factor = [](int64_t index) { return static_cast<float>(index % 251 - 125); };
  std::vector<cpu::BFloat16> operand;
  for (int64_t at = 0; at < kSide * depth; ++at) operand.emplace_back(factor(at / depth) / 4);
  for (int64_t at = 0; at < kSide * depth; ++at) {
    if (at % depth != 0 && at % depth != depth - 1) operand[at] = cpu::BFloat16(0);
  }
  std::vector<cpu::BFloat16> out(kSide * kSide);
  cpu::matmul({kSide, kSide, depth}, {operand.data(), false, DType::kBFloat16},
              {operand.data(), true, DType::kBFloat16}, {out.data(), DType::kBFloat16});
  for (int64_t at = 0; at < kSide * kSide; ++at)
    ASSERT_EQ(static_cast<float>(out[at]),
              nearest_bfloat16(factor(at / kSide) * factor(at % kSide) / 8));
}

TEST(BFloat16Matmuls, KeepANaNThatTheyRound) {
  const float not_a_number = std::bit_cast<float>(0x7FFFFFFFU);
  const cpu::BFloat16 one(1);
  cpu::BFloat16 out(0);
  cpu::matmul({1, 1, 1}, {&one, false, DType::kBFloat16}, {&not_a_number},
              {&out, DType::kBFloat16});
  EXPECT_TRUE(std::isnan(static_cast<float>(out)));
}

}  // namespace
}  // namespace weft::testing
