#include <re2/re2.h>

#include <filesystem>

#include "support/errors.h"
#include "support/process.h"

namespace weft::testing {
namespace {

TEST(Installed, EveryFilesReferencesResolve) {
  const TempDir prefix;
  const Outcome installed = run_program(
      {"cmake", "--install", built_path(""), "--component", "program", "--prefix", prefix.path()});
  ASSERT_EQ(installed.status, 0) << installed.out;
  const std::string root = prefix.path("share/doc/weft");
  int references = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string path = entry.path().string();
    const auto expect_found = [&](const std::string& folder, const RE2& pattern) {
      const std::string text = contents_of(path);
      re2::StringPiece rest(text);
      for (std::string name; RE2::FindAndConsume(&rest, pattern, &name); ++references)
        EXPECT_TRUE(path_exists(join_path(folder, name))) << path << " names " << name;
    };
    if (path.ends_with(".md")) expect_found(parent_of(path), R"(\]\(([\w./-]+)[#)])");
    if (!path.ends_with(".yml")) continue;
    expect_found(parent_of(path), R"(\bconfig: ([\w./-]+))");
    expect_found(root, R"(: (configs/[\w./-]+))");
  }
  EXPECT_GT(references, 50);
  const Outcome nightly = run_program({prefix.path("bin/weft"), "bench", "--dry-run",
                                       join_path(root, "configs/recipes/nightly.yml")});
  EXPECT_THAT(nightly.out, HasSubstr("share/doc/weft/configs/tpu/v5e/128b.yml"));
}

}  // namespace
}  // namespace weft::testing
