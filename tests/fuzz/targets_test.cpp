// A brief, seeded run of each target. scripts/fuzz gives them to libFuzzer.
#include "fuzz/targets.h"

#include <map>
#include <random>

#include "weft/base/error.h"

namespace weft::testing {
namespace {

// About two thirds of the share that each refuses. Much damage leaves a valid input, such as a
// changed letter of a text.
const std::map<std::string, int> kLeastPercentRefused = {
    {"adapters", 45},      {"array_record", 40}, {"calibration", 55}, {"card", 45},
    {"configuration", 45}, {"conversation", 65}, {"csv", 45},         {"descriptions", 35},
    {"hlo", 45},           {"hostlist", 10},     {"json_array", 60},  {"lines", 60},
    {"orbax", 50},         {"reply", 40},        {"request", 50},     {"responses", 45},
    {"tokenizing", 45},    {"run_table", 60},    {"safetensors", 45}, {"template", 60},
    {"tfrecord", 55},      {"tokenizer", 50},    {"schema", 45},      {"tools", 60}};

// Never the seed itself.
std::string damaged(const std::string& seed, std::mt19937& random) {
  std::string changed = with_json_changed(seed, random());
  if (!changed.empty() && parse_json(changed) != parse_json(seed)) return changed;
  changed = seed;
  char& byte = changed[random() % seed.size()];
  byte = static_cast<char>(byte ^ (1 + random() % 255));
  return changed;
}

class Fuzzed : public ::testing::TestWithParam<FuzzTarget> {};

// Any other exception fails the test.
TEST_P(Fuzzed, ReadsItsSeedsAndRefusesItsShareOfDamageWithAnError) {
  const TempDir scratch;
  std::mt19937 random(1);
  int tried = 0;
  int refused = 0;
  for (const std::string& seed : GetParam().seeds()) {
    ASSERT_NO_THROW(GetParam().parse(seed, scratch)) << seed;
    for (int round = 0; round < 20; ++round, ++tried) {
      const std::string changed = damaged(seed, random);
      try {
        GetParam().parse(changed, scratch);
      } catch (const Error& error) {
        EXPECT_STRNE(error.what(), "");
        ++refused;
      }
    }
  }
  ASSERT_GT(tried, 0);
  RecordProperty("percent_refused", 100 * refused / tried);
  ASSERT_TRUE(kLeastPercentRefused.contains(GetParam().name));
  EXPECT_GE(100 * refused / tried, kLeastPercentRefused.at(GetParam().name));
}

INSTANTIATE_TEST_SUITE_P(Parsers, Fuzzed, ::testing::ValuesIn(fuzz_targets()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace weft::testing
