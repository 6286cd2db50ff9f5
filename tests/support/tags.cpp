#include "support/tags.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "weft/base/environment.h"
#include "weft/base/error.h"

namespace weft::testing {
namespace {

using TestInfos = std::vector<const ::testing::TestInfo*>;

// There may be another tag between a tag and its test, and the test's heading may be wrapped.
constexpr int kMostLinesBelowTag = 3;

std::vector<TestTag>& test_tags() {
  static std::vector<TestTag> tags;
  return tags;
}

TestInfos tests_in_file(const std::string& file) {
  const ::testing::UnitTest& all = *::testing::UnitTest::GetInstance();
  TestInfos found;
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const ::testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      if (suite.GetTestInfo(j)->file() == file) found.push_back(suite.GetTestInfo(j));
    }
  }
  return found;
}

std::string_view after_last_slash(std::string_view name) {
  return name.substr(name.rfind('/') + 1);
}

TestInfos tests_under(const TestTag& tag) {
  TestInfos found = tests_in_file(tag.file);
  int next_line = tag.line + kMostLinesBelowTag;
  for (const auto* test : found) {
    if (test->line() > tag.line) next_line = std::min(next_line, test->line());
  }
  std::erase_if(found, [&](const auto* test) {
    return tag.suite.empty() ? test->line() != next_line
                             : after_last_slash(test->test_suite_name()) != tag.suite;
  });
  if (found.empty()) fail("{}:{}: this tag is on no test", tag.file, tag.line);
  return found;
}

TestInfos cases_called(const std::string& word, const TestInfos& cases) {
  TestInfos named;
  TestInfos printed;
  for (const auto* test : cases) {
    if (test->value_param() == nullptr) continue;
    if (after_last_slash(test->name()) == word) named.push_back(test);
    if (std::string_view(test->value_param()).find(word) != std::string_view::npos)
      printed.push_back(test);
  }
  return named.empty() ? printed : named;
}

TestInfos sample_under(const TestTag& tag) {
  TestInfos cases = tests_under(tag);
  if (tag.sampled_cases.empty()) return cases;
  TestInfos sample;
  for (const std::string& word : tag.sampled_cases) {
    const TestInfos some = cases_called(word, cases);
    if (some.empty()) fail("{}:{}: this test has no case '{}'", tag.file, tag.line, word);
    sample.insert(sample.end(), some.begin(), some.end());
  }
  return sample;
}

}  // namespace

bool add_test_tag(TestTag tag) {
  test_tags().push_back(std::move(tag));
  return true;
}

std::string filter_of_tagged(std::string_view set) {
  std::set<std::string> names;
  const auto take = [&](const TestInfos& tests) {
    for (const auto* test : tests)
      names.insert(fmt::format("{}.{}", test->test_suite_name(), test->name()));
  };
  for (const TestTag& tag : test_tags()) {
    const bool is_sampled_on_xla = tag.kind == TestTag::kXla;
    const bool suits_xla = is_sampled_on_xla || tag.kind == TestTag::kXlaUnsampled;
    if ((set == "xla" && is_sampled_on_xla) || (set == "threads" && tag.kind == TestTag::kThreads))
      take(sample_under(tag));
    if ((set == "xla_all" && suits_xla) || (set == "sweeps" && tag.kind == TestTag::kSweep))
      take(tests_under(tag));
  }
  if (names.empty())
    fail("no test is tagged '{}'; the sets are xla, xla_all, sweeps and threads", set);
  return fmt::format("{}", fmt::join(names, ":"));
}

bool is_full_sweep() { return environment_variable("WEFT_FULL_SWEEPS") == "1"; }

int sweep_cases(int sample, int full) {
  if (const auto asked = environment_variable("WEFT_MESH_CASES")) return std::stoi(*asked);
  return is_full_sweep() ? full : sample;
}

}  // namespace weft::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  constexpr std::string_view kFlag = "--tagged=";
  for (int i = 1; i < argc; ++i) {
    const std::string_view argument = argv[i];
    if (!argument.starts_with(kFlag)) continue;
    try {
      ::testing::GTEST_FLAG(filter) =
          weft::testing::filter_of_tagged(argument.substr(kFlag.size()));
    } catch (const weft::Error& error) {
      std::cerr << "error: " << error.what() << '\n';
      return 1;
    }
  }
  return RUN_ALL_TESTS();
}
