#include "weft/base/random.h"

#include <gtest/gtest.h>

#include <set>

#include "weft/base/checksum.h"
#include "weft/base/dtype.h"

namespace weft::testing {
namespace {

TEST(Random, ThreefryGivesThePublishedVectors) {
  EXPECT_EQ(threefry({0, 0}, {0, 0}), (RandomKey{0x6b200159, 0x99ba4efe}));
  EXPECT_EQ(threefry({~0U, ~0U}, {~0U, ~0U}), (RandomKey{0x1cb996fc, 0xbb002be7}));
  EXPECT_EQ(threefry({0x13198a2e, 0x03707344}, {0x243f6a88, 0x85a308d3}),
            (RandomKey{0xc4923a9c, 0x483df7a0}));
}

TEST(Random, AShuffleVisitsEachIndexOnce) {
  for (const int64_t size : {1, 2, 3, 64, 65, 1000}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < size; ++i) seen.insert(shuffled_index({7, 8}, i, size));
    EXPECT_EQ(std::ssize(seen), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(Random, AShuffleSendsAnIndexAnywhereAlike) {
  std::array<int, 5> counts = {};
  for (uint32_t seed = 0; seed < 5000; ++seed) ++counts[shuffled_index({seed, 0}, 2, 5)];
  for (const int count : counts) EXPECT_NEAR(count, 1000, 120);  // Over four deviations.
}

TEST(Checksum, IsXxh3) { EXPECT_EQ(to_hex(checksum("")), "2d06800538d394c2"); }

TEST(HalfFloats, WidenExactly) {
  EXPECT_EQ(bfloat16_to_float(0xC020), -2.5F);
  EXPECT_EQ(float16_to_float(0xC100), -2.5F);
  EXPECT_EQ(float16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(float16_to_float(0x7BFF), 65504.0F);
}

}  // namespace
}  // namespace weft::testing
