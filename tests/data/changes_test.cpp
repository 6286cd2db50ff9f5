// What becomes of a run whose data changes, repeats or is bad.
#include <filesystem>
#include <random>
#include <set>

#include "data/numbered_files.h"
#include "support/text_run.h"
#include "weft/data/resume/list_sketch.h"
#include "weft/io/file.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

// A fingerprint's form chooses the order of the first release.
constexpr const char* kLegacyIndexed = "0 documents with checksum 0";
constexpr const char* kLegacyStreamed = "0 files of 0 bytes with layout 0";

Numbers within(Numbers numbers, int first, int end) {
  std::erase_if(numbers, [&](int number) { return number < first || number >= end; });
  return numbers;
}

int64_t repeats_in(const Numbers& numbers) {
  return std::ssize(numbers) - std::ssize(std::set(numbers.begin(), numbers.end()));
}

// Of `count` documents, none is read twice, and no more than so many are left out.
void expect_each_once(const Numbers& numbers, int count, int most_lost) {
  EXPECT_EQ(repeats_in(numbers), 0);
  EXPECT_LE(std::ssize(numbers), count);
  EXPECT_GE(std::ssize(numbers), count - most_lost);
}

struct Reading {
  std::string ending;
  std::string keys;
  ShuffleSizes sizes;
  int most_lost = 0;  // A window of rows has 512 documents, and may span two windows of those.
};

void PrintTo(const Reading& reading, std::ostream* out) {
  *out << reading.ending << ' ' << reading.keys << ' ' << reading.sizes.small_source << ' '
       << reading.most_lost;
}

class DataChanges : public ::testing::TestWithParam<Reading> {
 protected:
  static constexpr int kShard = 500;
  static constexpr int kAll = 20 * kShard;

  void SetUp() override {
    for (int shard = 0; shard < kAll / kShard; ++shard) write_shard(shard);
  }

  std::string write_shard(int shard, int skipped = -1) const {
    Numbers numbers = numbers_from(shard * kShard, (shard + 1) * kShard);
    std::erase(numbers, skipped);
    return write_numbered(dir_, fmt::format("a/{:02}.{}", shard, GetParam().ending), numbers);
  }

  std::string pattern() const { return dir_.path("a/*." + GetParam().ending); }

  NumberedRun start() const {
    return NumberedRun(GetParam().keys + " grain_train_files=" + pattern(), GetParam().sizes);
  }

  TempDir dir_;
};

TEST_P(DataChanges, ANewSeedOrLengthGoesOnWithWhatIsUnreadAndCanBeResumedOrChangedAgain) {
  const NumberedRun first = start();
  Numbers all = first.read(700);
  const NumberedRun second = first.carried("data_shuffle_seed=5").carried("max_target_length=24");
  all = joined(all, second.read(30));
  const NumberedRun third = second.resumed().carried("data_shuffle_seed=6");
  all = joined(all, third.read(200));
  const NumberedRun resumed = third.resumed();
  const Numbers rest = third.read();
  EXPECT_TRUE(resumed.read() == rest);
  expect_each_once(joined(all, rest), kAll, 3 * GetParam().most_lost);
}

TEST_P(DataChanges, ASourceKeepsItsPlaceInANewMixture) {
  const NumberedRun first = start();
  Numbers all = first.read(900);
  const std::string other = write_numbered(dir_, "b/00.txt", numbers_from(kAll, 2 * kAll));
  const auto mixture = [&](int weight) {
    return fmt::format("grain_train_files={},{};{},1", other, weight, pattern());
  };
  const NumberedRun second = first.carried(mixture(1));
  const Numbers even = second.read(256);
  const NumberedRun third = second.carried(mixture(3));
  const Numbers uneven = third.read(256);
  EXPECT_NEAR(within(even, 0, kAll).size(), 512, 2);
  EXPECT_NEAR(within(uneven, 0, kAll).size(), 256, 2);
  all = joined(joined(all, even), uneven);
  const int lost = 3 * GetParam().most_lost;
  expect_each_once(
      joined(within(all, 0, kAll), third.carried("grain_train_files=" + pattern()).read()), kAll,
      lost);
  expect_each_once(
      joined(within(all, kAll, 2 * kAll), third.carried("grain_train_files=" + other).read()), kAll,
      lost);
}

TEST_P(DataChanges, ShardsMayBeDroppedAndAdded) {
  const NumberedRun first = start();
  const Numbers before = first.read(1000);
  for (const int shard : {0, 7, 15}) remove_file(write_shard(shard));
  write_shard(20);
  write_shard(21);
  EXPECT_THAT(first.changes(), ElementsAre(HasSubstr("the training data was")));
  const NumberedRun second = first.carried();
  Numbers after = second.read(100);
  after = joined(after, second.resumed().read());
  Numbers all = joined(before, after);
  const auto is_dropped = [](int number) { return std::set{0, 7, 15}.contains(number / kShard); };
  EXPECT_TRUE(std::ranges::none_of(after, is_dropped));
  std::erase_if(all, is_dropped);
  expect_each_once(all, 19 * kShard, GetParam().most_lost);
  EXPECT_EQ(sorted(within(after, kAll, 2 * kAll)), numbers_from(kAll, kAll + 2 * kShard));
}

// Only the repaired file's documents can move, and only those at a cut between windows.
TEST_P(DataChanges, ARepairedShardKeepsItsPlace) {
  const NumberedRun first = start();
  const Numbers before = first.read(1100);
  write_shard(8, 8 * kShard + 490);
  const Numbers all = joined(before, first.carried().read());
  const Numbers repaired = within(all, 8 * kShard, 9 * kShard);
  const int moved = GetParam().most_lost == 0 ? 0 : 30;
  EXPECT_EQ(repeats_in(all), repeats_in(repaired));
  EXPECT_LE(repeats_in(repaired), moved);
  EXPECT_GE(std::ssize(all), kAll - 1 - moved - GetParam().most_lost);
}

TEST_P(DataChanges, FilesMayMoveButNotBeEditedOrReplaced) {
  NumberedRun run = start();
  run.read(300);
  copy_tree(dir_.path("a"), dir_.path("moved"));
  run.keys += " grain_train_files=" + dir_.path("moved/*." + GetParam().ending);
  EXPECT_EQ(run.changes(), Strings());
  const std::string edited = dir_.path("moved/13." + GetParam().ending);
  flip_byte(edited, File::open(edited).size() / 2);
  if (GetParam().ending != "txt") EXPECT_THAT(run.changes(), ElementsAre(HasSubstr(edited)));

  const NumberedRun repeated(start().keys + " num_epoch=2", GetParam().sizes);
  repeated.read(1);
  const std::string shorter = write_numbered(dir_, "short." + GetParam().ending, {1, 2, 3});
  std::filesystem::rename(shorter, dir_.path("a/13." + GetParam().ending));
  EXPECT_THAT(error_of([&] { repeated.read(); }), HasSubstr("13." + GetParam().ending));
}

INSTANTIATE_TEST_SUITE_P(
    Of, DataChanges,
    ::testing::Values(Reading{"txt"}, Reading{"txt", "enable_data_shuffling=false", {}, 1},
                      Reading{"txt.gz"}, Reading{"txt.gz", "", kCopiedSizes, 512},
                      Reading{"txt.gz", "", kLargeSizes, 512},
                      Reading{"tfrecord", "enable_data_shuffling=false", kLargeSizes, 512},
                      Reading{"bin", "grain_packing_type=concat_then_split", kLargeSizes, 512}));

class ChangedData : public TextRun {
 protected:
  std::string numbered(const std::string& name, int first, int end) const {
    return write_numbered(dir_, name, numbers_from(first, end));
  }
};

TEST_F(ChangedData, ARunOfTheFirstReleaseKeepsItsPlaces) {
  const std::string plain = numbered("a.txt", 0, 20000);
  const std::string packed = numbered("b.tfrecord", 20000, 40000);
  for (const std::string keys : {"", " enable_data_shuffling=false"}) {
    const NumberedRun indexed("grain_train_files=" + plain + keys, {}, kLegacyIndexed);
    Numbers all = indexed.read(2500);
    const NumberedRun longer = indexed.carried("max_target_length=24 data_shuffle_seed=1");
    all = joined(all, longer.read(100));
    expect_each_once(joined(all, longer.resumed().carried("data_shuffle_seed=2").read()), 20000, 0);

    const NumberedRun mixed(fmt::format("grain_train_files={},1;{},1{}", plain, packed, keys), {},
                            kLegacyStreamed);
    all = mixed.read(1000);
    const NumberedRun weighted =
        mixed.carried(fmt::format("grain_train_files={},3;{},1", packed, plain));
    all = joined(all, weighted.read(1000));
    all = joined(all, weighted.resumed().carried("grain_train_files=" + packed).read());
    expect_each_once(within(all, 20000, 40000), 20000, 2 * 512);
  }
}

TEST_F(ChangedData, ARunOfTheFirstReleaseCannotFollowADroppedShard) {
  numbered("a.txt.gz", 0, 3000);
  const std::string second = numbered("b.txt.gz", 3000, 6000);
  const NumberedRun run("grain_train_files=" + dir_.path("*.gz"), {}, kLegacyStreamed);
  run.read(10);
  remove_file(second);
  EXPECT_THAT(error_of([&] { run.carried(); }), mentions("a.txt.gz", "max_bad_records"));
  EXPECT_EQ(sorted(run.carried("grain_train_files=" + numbered("new.txt", 0, 50)).read()),
            numbers_from(0, 50));
}

TEST_F(ChangedData, OtherDataOfTheSameNameAndSizeStartsAtItsStart) {
  const NumberedRun run("grain_train_files=" + numbered("a/train.bin", 0, 2000));
  run.read(200);
  EXPECT_EQ(sorted(run.carried("grain_train_files=" + numbered("b/train.bin", 2000, 4000)).read()),
            numbers_from(2000, 4000));
}

TEST_F(ChangedData, ManyFilesAreListedInLittleRoomAndStillFollowed) {
  constexpr int kFiles = 5000;
  for (int i = 0; i < kFiles; ++i) numbered(fmt::format("many/{:04}.txt", i), 2 * i, 2 * i + 2);
  const NumberedRun run(
      "grain_packing_type=concat_then_split grain_train_files=" + dir_.path("many/*"), kLargeSizes);
  const Numbers before = run.read(1000);
  EXPECT_LT(run.source->fingerprint().size(), 60000);
  EXPECT_LT(run.source->position().cursors.size(), 700);
  // This one is not sampled, and is in no window that is read again.
  const std::string file = dir_.path(fmt::format("many/{:04}.txt", kFiles - 2));
  std::filesystem::last_write_time(file,
                                   std::filesystem::last_write_time(file) + std::chrono::hours(1));
  if (!parse_json(run.source->fingerprint())["sources"][0]["stamps"].is_null())
    EXPECT_THAT(run.changes(), ElementsAre(HasSubstr("has been written to")));
  for (int i = 0; i < 300; ++i) remove_file(dir_.path(fmt::format("many/{:04}.txt", i)));
  expect_each_once(within(joined(before, run.carried().read()), 600, 2 * kFiles), 2 * kFiles - 600,
                   512);
  for (int i = 1000; i < 3000; ++i) remove_file(dir_.path(fmt::format("many/{:04}.txt", i)));
  EXPECT_THAT(error_of([&] { run.carried(); }), HasSubstr("too many of the files"));
}

TEST(ListSketch, GivesBackALongListAfterScatteredChanges) {
  std::mt19937_64 random(1);
  std::vector<SketchItem> items;
  for (uint64_t name = 1; name <= 100000; ++name) items.push_back({name, random()});
  std::vector<SketchItem> changed = items;
  for (uint64_t i = 0; i < 70; ++i) {
    changed.erase(changed.begin() + static_cast<int64_t>(random() % changed.size()));
    changed[random() % changed.size()].value = 0;
    changed.insert(changed.begin() + static_cast<int64_t>(random() % changed.size()),
                   {200000 + i, i});
  }
  EXPECT_TRUE(recover_list(sketch_list(items, 1200), changed) == items);
}

TEST_F(ChangedData, TheWindowThatIsReadAgainIsCompared) {
  const std::string file = numbered("a.bin", 0, 1000);
  const NumberedRun run("grain_train_files=" + file);
  run.read(200);
  const NumberedRun later(run.keys);
  std::string bytes = contents_of(file);
  bytes[600] = 99;
  dir_.write("a.bin", bytes);
  EXPECT_THAT(later.source->changes_since(run.source->fingerprint(), run.source->position()),
              ElementsAre(mentions("a.bin", "edited")));
}

TEST_F(ChangedData, AFileThatIsReplacedAfterItWasReadAheadIsNoticed) {
  const NumberedRun run("grain_train_files=" + numbered("a.txt.gz", 0, 3000));
  run.read(1);
  numbered("a.txt.gz", 0, 100);
  EXPECT_THAT(error_of([&] { run.read(); }), mentions("a.txt.gz", "changed while it was in use"));
}

TEST_F(ChangedData, ASmallSourceRepeatsUntilTheLastHasDoneItsEpochs) {
  const std::string files = fmt::format("grain_train_files={},7;{},3", numbered("a.txt", 0, 2100),
                                        numbered("b.txt", 5000, 5050));
  for (const char* saved : {"", kLegacyStreamed}) {
    const Numbers order = NumberedRun(files + " num_epoch=2", {}, saved).read();
    EXPECT_TRUE(sorted(within(order, 0, 2100)) ==
                sorted(joined(numbers_from(0, 2100), numbers_from(0, 2100))));
    EXPECT_NEAR(within(order, 5000, 5050).size(), 1800, 1);
  }
  // The first release ended with the small source's first epoch, and those rows stay as they were.
  const Numbers first = NumberedRun(files + " steps=5", {}, kLegacyStreamed).read(42);
  EXPECT_EQ(sorted(within(first, 5000, 5050)), numbers_from(5000, 5050));
  EXPECT_EQ(NumberedRun(files + " steps=5").read(3000).size(), 12000);
  EXPECT_NEAR(NumberedRun(files + " steps=5 num_epoch=1").read().size(), 3000, 1);
  EXPECT_THAT(error_of([&] { NumberedRun(files + ';' + dir_.write("c.txt", "\n") + ",1").read(); }),
              mentions("c.txt", "empty"));

  const Outcome outcome =
      train("run", fmt::format("steps=40 grain_train_files={},0.7;{},0.3", dir_.path("train.txt"),
                               dir_.write("small.txt", sentences(5))));
  EXPECT_EQ(series("run", "learning/loss").size(), 40);
  EXPECT_THAT(outcome.err, HasSubstr("small.txt starts epoch 2"));
}

TEST_F(ChangedData, EvaluationReadsEverySourceOnce) {
  const Config config = config_of(
      fmt::format("tokenize_eval_data=false add_bos=false add_eos=false max_target_length=12 "
                  "grain_eval_files={},7;{},3",
                  numbered("a.txt", 0, 20), numbered("b.txt", 20, 900)));
  const auto source = make_source(data_options(config, Split::kEval), std::nullopt);
  for (int pass = 0; pass < 2; ++pass, source->seek({}))
    EXPECT_EQ(sorted(read_numbers(*source)), numbers_from(0, 900));
}

TEST_F(ChangedData, BadRecordsAreSkippedUpToALimitThatEpochsAndResumesShare) {
  const std::string good = contents_of(numbered("good.txt", 0, 12000));
  const std::string file = dir_.write("a.txt", "1,2,x\n" + good + "\xFF\n1,2,500\n");
  for (const char* saved : {"", kLegacyIndexed, kLegacyStreamed}) {
    for (const char* packing : {"first_fit", "concat_then_split"}) {
      const auto keys = [&](int limit) {
        return fmt::format(
            "grain_train_files={} grain_packing_type={} num_epoch=2 max_bad_records={}", file,
            packing, limit);
      };
      EXPECT_THAT(error_of([&] { NumberedRun(keys(2), kLargeSizes, saved).read(); }),
                  mentions("a.txt", "max_bad_records=3", "load_full_state_path"));
      const NumberedRun run(keys(3), kLargeSizes, saved);
      const Numbers first = run.read(1700);
      const NumberedRun resumed = run.resumed();
      const Numbers rest = run.read();
      EXPECT_TRUE(resumed.read() == rest);
      EXPECT_EQ(first.size() + rest.size(), 24000);
    }
  }
  NumberedRun run(
      "enable_data_shuffling=false grain_packing_type=concat_then_split "
      "max_bad_records=2 grain_train_files=" +
          file,
      kLargeSizes);
  run.read(1500);
  EXPECT_THAT(error_of([&] { run.resumed().read(); }), HasSubstr("max_bad_records=3"));
}

TEST_F(ChangedData, ACorruptRecordOfABinaryFormatIsSkipped) {
  for (const auto& [name, lost] :
       {std::pair("a.tfrecord", 1), {"a.array_record", 100}, {"a.bin", 1}}) {
    const std::string file = numbered(name, 0, 1000);
    flip_byte(file, 2057);
    const std::string keys = "grain_train_files=" + file;
    EXPECT_THAT(error_of([&] { NumberedRun(keys).read(); }), mentions(name, "max_bad_records=1"));
    EXPECT_EQ(NumberedRun(keys + " max_bad_records=100").read().size(), 1000 - lost) << name;
  }
}

TEST_F(ChangedData, RanksSkipTheSameBadRecordAndNameIt) {
  const std::string lines = "{\"text\": \"the cat\"}\n{\"text\": \"the sea sees the loom\"}\n";
  const std::string keys =
      fmt::format("max_bad_records=1 grain_train_files={},1;{},1 ", dir_.path("train.txt"),
                  dir_.write("b.jsonl", lines + "{\"text\": 7}\n" + lines));
  EXPECT_THAT(train("one", keys + "per_device_batch_size=4").err,
              mentions("skipping bad record 1", "b.jsonl"));
  const Outcome outcome = run_weft(mpirun(2) + command("two", keys));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expect_close_runs("two", "one");
}

TEST_F(ChangedData, AGitLfsPointerIsRefusedInAnyFormat) {
  const std::string pointer =
      fmt::format("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12345\n",
                  std::string(64, 'a'));
  for (const char* name : {"a.txt", "a.jsonl.gz", "a.parquet", "a.tfrecord", "a.bin"}) {
    const std::string file = dir_.write(name, pointer);
    EXPECT_THAT(error_of([&] { NumberedRun("grain_train_files=" + file); }),
                mentions(name, "Git LFS pointer", "git lfs pull"));
  }
}

}  // namespace
}  // namespace weft::testing
