// Documents that are sorted by label come out with each label near its share all through an epoch.
#include <fstream>
#include <random>

#include "data/numbered_files.h"
#include "support/process.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

constexpr int kSortedDocuments = 12000;

// Labels have half, a quarter, an eighth and an eighth of the numbers. In a perfect shuffle, the
// first one's share of 800 documents has a deviation of 0.018.
void expect_labels_in_shares(const Numbers& order, int documents) {
  constexpr int kWindow = 800;
  constexpr std::array kEighths = {0, 4, 6, 7, 8};
  ASSERT_TRUE(sorted(order) == numbers_from(0, documents));
  for (int start = 0; start + kWindow <= documents; start += kWindow / 2) {
    for (size_t label = 0; label + 1 < kEighths.size(); ++label) {
      const auto count = std::count_if(&order[start], &order[start] + kWindow, [&](int number) {
        const int eighth = 8 * number / documents;
        return eighth >= kEighths[label] && eighth < kEighths[label + 1];
      });
      ASSERT_NEAR(static_cast<double>(count) / kWindow,
                  (kEighths[label + 1] - kEighths[label]) / 8.0, 0.1)
          << "label " << label << " from document " << start;
    }
  }
}

// A run that is stopped and resumed at a random row is the unbroken one.
void expect_shuffled_and_resumable(const std::string& files, const ShuffleSizes& sizes,
                                   std::mt19937& random, int documents = kSortedDocuments) {
  const NumberedRun run(
      fmt::format("grain_train_files={} data_shuffle_seed={}", files, random() % 1000), sizes);
  SCOPED_TRACE(fmt::format("{}, with windows of {} and small sources of {}", run.keys,
                           sizes.window_bytes_per_lane, sizes.small_source));
  const Numbers first = run.read(1 + static_cast<int64_t>(random() % (documents / 4 - 1)));
  const NumberedRun resumed = run.resumed();
  const Numbers rest = run.read();
  const Numbers again = resumed.read(600);
  ASSERT_LE(again.size(), rest.size());
  EXPECT_TRUE(!again.empty() && std::equal(again.begin(), again.end(), rest.begin()));
  expect_labels_in_shares(joined(first, rest), documents);
}

class SortedFiles : public ::testing::TestWithParam<std::string> {
 protected:
  bool is_table() const { return GetParam() == "parquet" || GetParam() == "arrow"; }

  // The files begin at these numbers.
  std::string write(const std::string& name, const Numbers& starts) const {
    for (size_t i = 0; i < starts.size(); ++i) {
      write_numbered(
          dir_, fmt::format("{}-{:03}.{}", name, i, GetParam()),
          numbers_from(starts[i], i + 1 < starts.size() ? starts[i + 1] : kSortedDocuments));
    }
    return dir_.path(name + "-*." + GetParam());
  }

  Strings layouts() const {
    if (is_table()) {
      Strings files = {fixture("sorted/one." + GetParam()),
                       fixture("sorted/shard-*." + GetParam())};
      if (GetParam() == "parquet") files.push_back(fixture("sorted/groups.parquet"));
      return files;
    }
    Numbers shards;
    for (int first = 0; first < kSortedDocuments; first += 400) shards.push_back(first);
    return {write("one", {0}), write("label", {0, 6000, 9000, 10500}), write("shard", shards)};
  }

  TempDir dir_;
};

TEST_P(SortedFiles, GiveEachLabelItsShareOfEveryWindowAndResumeExactly) {
  std::mt19937 random(GetParam().size());
  for (const std::string& files : layouts()) {
    for (const ShuffleSizes& sizes : {ShuffleSizes(), kCopiedSizes, kLargeSizes}) {
      // Concatenation keeps small plain files from being indexed.
      const bool is_real = sizes.window_bytes_per_lane == ShuffleSizes().window_bytes_per_lane;
      expect_shuffled_and_resumable(
          files + (is_real ? "" : " grain_packing_type=concat_then_split"), sizes, random);
    }
  }
}

TEST_P(SortedFiles, GiveOnlyTheirSlices) {
  DataFile file = file_set(glob_entries(layouts()[0]), {}).files.at(0);
  EXPECT_EQ(count_records(file), kSortedDocuments);
  const Column column = {"text", false, 128, Split::kTrain};
  file.first = 130;
  file.end = 9000;
  Numbers numbers;
  for (int64_t third = 0; third < 3; ++third) {
    const auto scanner = scan_range(file, column, {share_of(third, 3), share_of(third + 1, 3)});
    while (const std::optional<StoredRecord> record = scanner->next()) {
      const Tokens ids = parse_stored(file, *record, column).ids;
      numbers.push_back(ids[1] << 7 | ids[2]);
    }
  }
  EXPECT_TRUE(numbers == numbers_from(130, 9000));
}

INSTANTIATE_TEST_SUITE_P(Of, SortedFiles,
                         ::testing::Values("txt", "jsonl", "jsonl.gz", "txt.zst", "tfrecord",
                                           "tfrecord.gz", "array_record", "parquet", "arrow",
                                           "bin"));

TEST(Shuffle, SortedGzipAndParquetOfManyWindowsAtTheRealSizes) {
  constexpr int kDocuments = 240000;
  const TempDir dir;
  std::mt19937 random(1);
  for (const std::string& file : {write_numbered(dir, "a.txt.gz", numbers_from(0, kDocuments)),
                                  fixture("sorted/large.parquet")})
    expect_shuffled_and_resumable(file, {}, random, kDocuments);
}

TEST(Shuffle, ShardsThatAreEachSortedAreNotReadInStep) {
  constexpr int kShards = 60;
  const TempDir dir;
  for (int shard = 0; shard < kShards; ++shard) {
    Numbers numbers;
    for (int number = shard; number < kSortedDocuments; number += kShards)
      numbers.push_back(number);
    write_numbered(dir, fmt::format("{:02}.txt.gz", shard), numbers);
  }
  std::mt19937 random(2);
  expect_shuffled_and_resumable(dir.path("*.gz"), kLargeSizes, random);
}

int64_t bytes_read_so_far() {
  std::ifstream counts("/proc/self/io");
  std::string name;
  int64_t bytes = -1;
  counts >> name >> bytes;
  return bytes;
}

TEST(Shuffle, ManyShardsNeedNoPassToStartAndOnePassInAll) {
  const TempDir dir;
  int64_t bytes = 0;
  for (int shard = 0; shard < 640; ++shard) {
    const Numbers numbers = numbers_from(100 * shard, 100 * shard + 100);
    bytes +=
        File::open(write_numbered(dir, fmt::format("{:03}.tfrecord.gz", shard), numbers)).size();
  }
  const NumberedRun run("grain_train_files=" + dir.path("*.gz"), kLargeSizes);
  const int64_t before = bytes_read_so_far();
  if (before < 0) GTEST_SKIP() << "needs /proc/self/io";
  EXPECT_EQ(run.read(1).size(), 4);
  EXPECT_LT(bytes_read_so_far() - before, bytes / 2);
  EXPECT_EQ(run.read().size(), 63996);
}

TEST(Shuffle, SkippedRowsAreThoseThatARunWouldHaveRead) {
  const TempDir dir;
  for (const char* name : {"a.txt", "a.txt.gz"}) {
    const std::string keys =
        "grain_train_files=" + write_numbered(dir, name, numbers_from(0, 3000));
    const NumberedRun read(keys);
    const NumberedRun skipped(keys);
    read.read(333);
    skipped.source->skip(333);
    EXPECT_EQ(skipped.read(), read.read());
  }
}

TEST(Shuffle, ALongSkipGoesByTheRateOfItsStart) {
  const TempDir dir;
  ShuffleSizes sizes = kCopiedSizes;
  sizes.tokens_skipped_exactly = 12000;
  const NumberedRun run("num_epoch=3 grain_train_files=" +
                            write_numbered(dir, "a.txt.gz", numbers_from(0, kSortedDocuments)),
                        sizes);
  run.source->skip(7000);
  const Numbers rest = run.resumed().read();
  EXPECT_NEAR(static_cast<double>(rest.size()), 3 * kSortedDocuments - 4 * 7000, 600);
  EXPECT_TRUE(rest == run.read());
}

// It is in the second of the file's six windows.
TEST(Shuffle, AStratifiedRunOfVersionTwoGoesOnAsItDid) {
  const TempDir dir;
  const std::string saved = source_path("tests/fixtures/checkpoint-v1-stratified/");
  const Outcome outcome =
      run_weft("train", {saved + "run.yml", "grain_train_files=" + fixture("sorted/large.parquet"),
                         "load_full_state_path=" + saved + "60", "enable_checkpointing=false",
                         "metrics_file=" + dir.path("run.jsonl")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, Not(HasSubstr("keeps its place")));
  std::vector<double> losses;
  for (const Json& line : json_lines(dir.path("run.jsonl"))) {
    if (line.contains("learning/loss")) losses.push_back(line["learning/loss"]);
  }
  const std::vector<double> then = read_json(saved + "later-losses.json");
  EXPECT_THAT(losses, ::testing::Pointwise(::testing::DoubleNear(2e-5), then));
}

}  // namespace
}  // namespace weft::testing
