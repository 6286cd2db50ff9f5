#include "weft/backend/cpu/simd/work_stealing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "support/tags.h"
#include "weft/backend/cpu/simd/kernels.h"

namespace weft::testing {
namespace {

// Small whole numbers, whose sums are exact in any order.
std::vector<float> whole_numbers(int64_t count, std::mt19937& random) {
  std::vector<float> numbers(count);
  for (float& number : numbers) number = static_cast<float>(random() % 17) - 8;
  return numbers;
}

void multiply_alone(const cpu::PackedMatmul& product) {
  thread_local std::vector<float> packing(cpu::kPackingFloats);
  cpu::simd().multiply_packed(product, packing.data());
}

// Helpers wait from the start, or join after a while. Returns the parts that were handed over.
int multiply_with_helpers(cpu::PackedMatmul product, int helpers, std::chrono::microseconds late) {
  cpu::WorkStealing stealing;
  product.stealing = &stealing;
  std::atomic<int> parts = 0;
  const auto help = [&](const cpu::PackedMatmul& rest) {
    ++parts;
    multiply_alone(rest);
  };
  std::vector<std::jthread> threads;
  const auto lead = [&] {
    for (int helper = 0; helper < helpers; ++helper) {
      threads.emplace_back(
          [&] { stealing.take_part([&] { std::this_thread::sleep_for(late); }, help); });
    }
    while (late.count() == 0 && !stealing.is_wanted()) std::this_thread::yield();
    multiply_alone(product);
  };
  stealing.take_part(lead, help);
  threads.clear();
  return parts;
}

SUITE_THREADED(WorkStealing);

TEST(WorkStealing, EveryTermIsAddedOnceWheneverHelpersCome) {
  constexpr int64_t kRows = 251;
  constexpr int64_t kColumns = 267;
  constexpr int64_t kDepth = 530;
  std::mt19937 random(1);
  const std::vector<float> a = whole_numbers(kRows * kDepth, random);
  const std::vector<float> b = whole_numbers(kDepth * kColumns, random);
  const std::vector<float> before = whole_numbers(kRows * kColumns, random);
  std::vector<float> a_by_columns(a.size());
  for (int64_t at = 0; at < kRows * kDepth; ++at)
    a_by_columns[at % kDepth * kRows + at / kDepth] = a[at];
  std::vector<float> sums(before.size());
  for (int64_t at = 0; at < kRows * kColumns; ++at) {
    const float* row = &a[at / kColumns * kDepth];
    sums[at] = std::inner_product(row, row + kDepth, &b[at % kColumns * kDepth], 0.0F);
  }
  for (int form = 0; form < 4; ++form) {
    const cpu::MatrixView left = form % 2 == 0 ? cpu::MatrixView{a.data(), kDepth, false}
                                               : cpu::MatrixView{a_by_columns.data(), kRows, true};
    const cpu::MatrixView right = {b.data(), kDepth, true};
    const bool adds = form >= 2;
    std::vector<float> expected = sums;
    if (adds) std::ranges::transform(sums, before, expected.begin(), std::plus());
    for (int turn = 0; turn < 24; ++turn) {
      std::vector<float> out = before;
      const int64_t block = turn % 2 == 0 ? cpu::kPackedColumns : cpu::kMostPackedColumns;
      const int parts = multiply_with_helpers(
          {kRows, kColumns, kDepth, left, right, out.data(), kColumns, adds, block}, 1 + turn % 3,
          std::chrono::microseconds(turn / 3 * 50));
      EXPECT_TRUE(turn >= 3 || parts > 0);
      ASSERT_TRUE(out == expected) << "form " << form << ", turn " << turn;
    }
  }
}

TEST(WorkStealing, AnOfferIsRefusedUnlessAThreadWaits) {
  cpu::WorkStealing stealing;
  const auto offer = [&] { EXPECT_FALSE(stealing.offer({})); };
  for (int turn = 0; turn < 2; ++turn)
    stealing.take_part(offer, [](const cpu::PackedMatmul& /*rest*/) { ADD_FAILURE(); });
}

}  // namespace
}  // namespace weft::testing
