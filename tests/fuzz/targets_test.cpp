// A brief, seeded run of each target. scripts/fuzz gives them to libFuzzer.
#include "fuzz/targets.h"

#include <random>

#include "weft/base/error.h"

namespace weft::testing {
namespace {

class Fuzzed : public ::testing::TestWithParam<FuzzTarget> {};

TEST_P(Fuzzed, ReadsItsSeedsAndAnswersDamageWithAnError) {
  const TempDir scratch;
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string& seed : GetParam().seeds()) {
    ASSERT_NO_THROW(GetParam().parse(seed, scratch)) << seed;
    for (int round = 0; round < 20; ++round) {
      std::string changed = with_json_changed(seed, random());
      if (changed.empty()) (changed = seed)[random() % seed.size()] = static_cast<char>(random());
      try {
        GetParam().parse(changed, scratch);
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Parsers, Fuzzed, ::testing::ValuesIn(fuzz_targets()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace weft::testing
