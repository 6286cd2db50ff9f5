#include "weft/backend/cpu/kernels/bfloat16_matmul.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "support/bench.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/base/error.h"

namespace weft::testing {
namespace {

class BFloat16Matmuls : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!cpu::has_bfloat16_matmuls()) GTEST_SKIP() << "needs a processor that multiplies bfloat16";
  }

  // To eight significant bits, with ties to even.
  static double rounded(float value) {
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
  }
};

// Sizes of 1, and on both sides of each block's, against sums in double precision.
TEST_F(BFloat16Matmuls, AreSumsOfRoundedOperandsOnAnyNumberOfThreads) {
  const int threads = cpu::thread_count();
  for_seeds(96, [](uint32_t seed) -> std::string {
    Bench bench(seed);
    std::array<int64_t, 3> sizes = {bench.between(1, 60), bench.between(1, 60),
                                    bench.between(1, 60)};
    sizes[seed % 3] = bench.between(150, 3300);
    if (seed % 2 == 0) sizes[bench.between(0, 2)] = 1;
    const int64_t rows = sizes[0];
    const int64_t columns = sizes[1];
    const int64_t depth = sizes[2];
    const Values a = bench.run(bench.uniform({kA(rows * depth)}));
    const Values b = bench.run(bench.uniform({kA(depth * columns)}));
    const cpu::Matrix left = {a.data(), bench.between(0, 1) == 1};
    const cpu::Matrix right = {b.data(), bench.between(0, 1) == 1};
    const bool adds = bench.between(0, 1) == 1;
    Values expected;
    for (int64_t at = 0; at < rows * columns; ++at) {
      const int64_t row = at / columns;
      const int64_t column = at % columns;
      double sum = adds ? 1 : 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += rounded(a[left.transposed ? k * rows + row : row * depth + k]) *
               rounded(b[right.transposed ? column * depth + k : k * columns + column]);
      }
      expected.push_back(static_cast<float>(sum));
    }
    const auto on_threads = [&](int count) {
      cpu::set_thread_count(count);
      Values out(expected.size(), 1);
      cpu::matmul({rows, columns, depth}, left, right, out.data(),
                  adds ? cpu::Write::kAdd : cpu::Write::kReplace, true);
      return out;
    };
    const double error = std::max(relative_error(on_threads(1), expected, 1),
                                  relative_error(on_threads(3), expected, 1));
    if (error < 64 * 0x1p-23) return "";
    return fmt::format("{} x {} x {} is off by {}", rows, depth, columns, error);
  });
  cpu::set_thread_count(threads);
}

TEST_F(BFloat16Matmuls, KeepANaNAndLeaveExactMatmulsAlone) {
  const float not_a_number = std::bit_cast<float>(0x7FFFFFFFU);
  const float one = 1;
  float out = 0;
  cpu::matmul({1, 1, 1}, {&not_a_number}, {&one}, &out, cpu::Write::kReplace, true);
  EXPECT_TRUE(std::isnan(out));

  Bench bench(1);
  const Tensor a = bench.uniform({kA(20), kC(30)});
  const Tensor b = bench.uniform({kC(30), kB(20)});
  const Tensors products = {exact_dot(a, b, {kC}), dot(a, b, kC)};
  const std::vector<Values> wide = bench.run_all(products);
  const std::vector<Values> narrow = bench.run_all(products, {}, {.allows_bfloat16_matmuls = true});
  EXPECT_EQ(narrow[0], wide[0]);
  EXPECT_NE(narrow[1], wide[1]);
}

}  // namespace
}  // namespace weft::testing
