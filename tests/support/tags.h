// Tags, which stand on the line above a test. `weft_tests --tagged=SET` runs one of their sets:
// `xla` (the sample), `xla_all`, `sweeps` or `threads`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::testing {

struct TestTag {
  enum Kind : uint8_t { kXla, kXlaUnsampled, kSweep, kThreads };

  Kind kind;
  std::string file;
  int line;
  std::string suite;  // If it is not empty, the tag is on that suite of the file.
  // Each is a case's name, or else part of a printed parameter. None stands for every case.
  std::vector<std::string> sampled_cases;
};

bool add_test_tag(TestTag tag);

// GoogleTest's filter for a set. Throws if the set is empty, or if a tag or a case finds no test.
std::string filter_of_tagged(std::string_view set);

// Whether scripts/sweeps is running, which takes the cases that scripts/test only samples.
bool is_full_sweep();

// The number of a sweep's random cases. $WEFT_MESH_CASES overrides both.
int sweep_cases(int sample, int full);

}  // namespace weft::testing

#define WEFT_TAG_NAME_(number) kTestTag##number
#define WEFT_TAG_(number, kind, suite, ...)                                           \
  [[maybe_unused]] const bool WEFT_TAG_NAME_(number) = ::weft::testing::add_test_tag( \
      {::weft::testing::TestTag::kind, __FILE__, __LINE__, suite, {__VA_ARGS__}})

// The test also runs through XLA. If cases are named, the others run only in `xla_all`.
#define ON_XLA(...) WEFT_TAG_(__COUNTER__, kXla, "", __VA_ARGS__)
#define ON_XLA_UNSAMPLED() WEFT_TAG_(__COUNTER__, kXlaUnsampled, "", )
#define SUITE_ON_XLA(suite) WEFT_TAG_(__COUNTER__, kXla, #suite, )
// The test asks is_full_sweep() or sweep_cases() how much to do.
#define SWEEP() WEFT_TAG_(__COUNTER__, kSweep, "", )
// The suite, or the cases of it that are named, also run under TSan in scripts/sanitize.
#define SUITE_THREADED(suite, ...) WEFT_TAG_(__COUNTER__, kThreads, #suite, __VA_ARGS__)
