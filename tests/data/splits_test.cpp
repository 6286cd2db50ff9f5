#include "support/text_run.h"
#include "weft/data/sample.h"
#include "weft/data/source.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

// Each document is its number, twice.
class Splits : public ::testing::Test {
 protected:
  std::string write_numbers(const std::string& name, int first, int end) const {
    std::string lines;
    for (int number = first; number < end; ++number) lines += fmt::format("{0} {0}\n\n", number);
    return dir_.write(name, lines);
  }

  static Config with_ids(const std::string& keys) {
    return config_of(
        "tokenize_train_data=false tokenize_eval_data=false add_bos=false add_eos=false "
        "packing=false max_target_length=32 enable_data_shuffling=false " +
        keys);
  }

  static Tokens read(const Config& config, Split split) {
    Tokens numbers;
    const auto source = make_source(data_options(config, split), std::nullopt);
    while (const std::optional<Batch> row = source->next(1))
      numbers.push_back(row->field(Batch::kInputs)[0]);
    return numbers;
  }
  static Tokens trained(const std::string& keys) { return read(with_ids(keys), Split::kTrain); }
  static Tokens evaluated(const std::string& keys) { return read(with_ids(keys), Split::kEval); }

  static Tokens from_to(int first, int end) {
    Tokens numbers;
    for (int number = first; number < end; ++number) numbers.push_back(number);
    return numbers;
  }

  TempDir dir_;
};

// Python gives round(22.5) == 22, round(2.5) == 2 and round(7.5) == 8.
TEST_F(Splits, SlicesRoundAsDatasetsAndTfdsDo) {
  const std::string all = write_numbers("all.txt", 0, 25);
  write_numbers("set/train-1.txt", 0, 3);
  write_numbers("set/train-2.txt", 3, 3);
  write_numbers("set/train-3.txt", 3, 25);
  for (const std::string& source :
       {"hf_path=" + all, "hf_path=" + dir_.path("set"), "hf_train_files=" + dir_.path("set/*"),
        "grain_train_files=" + dir_.path("set/*")}) {
    const std::string halves = source + " train_split=train[:90%] eval_split=train[90%:]";
    EXPECT_EQ(trained(halves), from_to(0, 22)) << source;
    EXPECT_EQ(evaluated(halves), from_to(22, 25)) << source;
    const auto slice = [&](const std::string& text) {
      return trained(fmt::format("{} train_split={}", source, text));
    };
    EXPECT_EQ(slice("train[10%:30%]"), from_to(2, 8));
    EXPECT_EQ(slice("train[10:30%]"), from_to(2, 8));
    EXPECT_EQ(slice("train[-30%:]"), from_to(17, 25));
    EXPECT_EQ(slice("train[2:-5]"), from_to(2, 20));
    EXPECT_EQ(slice("train[20:1_000]"), from_to(20, 25));
    EXPECT_THAT(slice("train[-1:]+train[:2]"), ElementsAre(24, 0, 1));
    for (const char* wrong : {"nonsense", "train+test", "train[5:5]", "train[:101%]", "train[3]",
                              "train[:1.5]", "train[:2", "train+"})
      EXPECT_THAT(error_of([&] { slice(wrong); }), HasSubstr("split")) << source << wrong;
  }
}

TEST_F(Splits, EveryFormatIsCutAtTheSameRecord) {
  const Tokenizer bytes = Tokenizer::load(fixture("tuning/base"));
  const Strings texts = read_json(fixture("records/expected.json"))["texts"];
  for (const char* name : {"a.jsonl.gz", "a.jsonl.zst", "a.parquet", "a.tfrecord", "a.tfrecord.gz",
                           "zstd.array_record", "file.arrow", "stream.arrow"}) {
    const Config config = config_of(
        "train_split=train[:65%] eval_split=train[65%:] packing=false add_bos=false add_eos=false "
        "max_target_length=512 hf_path=" +
        fixture("records/") + name);
    const auto expect = [&](Split split, const Strings& expected) {
      Strings found;
      const auto source = make_source(data_options(config, split), bytes);
      while (std::optional<Batch> row = source->next(1)) {
        row->field(Batch::kInputs).resize(std::ranges::count(row->field(Batch::kSegments), 1));
        found.push_back(bytes.decode(row->field(Batch::kInputs)));
      }
      EXPECT_THAT(found, ::testing::UnorderedElementsAreArray(expected)) << name;
    };
    expect(Split::kTrain, {texts.begin(), texts.begin() + 13});
    expect(Split::kEval, {texts.begin() + 13, texts.end()});
  }
}

// Each of a mixture's two small files is read from its start.
TEST_F(Splits, ATokenizersSampleComesFromAllOfASortedFile) {
  const std::string keys =
      fmt::format("grain_train_files={0},1;{0},1", write_numbers("a.txt", 1000, 5000));
  const Strings sample = sample_text(data_options(config_of(keys), Split::kTrain), 8000);
  EXPECT_EQ(sample.size(), 800);
  EXPECT_NEAR(std::ranges::count_if(sample, [](const std::string& text) { return text >= "3"; }),
              400, 80);
}

TEST_F(Splits, EachSourceOfAMixtureIsSliced) {
  const std::string keys =
      fmt::format("grain_train_files={},1;{},1 train_split=train[:-2] eval_split=train[-2:]",
                  write_numbers("a.txt", 0, 10), write_numbers("b.txt", 10, 30));
  EXPECT_THAT(evaluated(keys), ::testing::UnorderedElementsAre(8, 9, 28, 29));
}

TEST_F(Splits, EvaluationOnTrainingDataIsRefusedUnlessBothNameIt) {
  const std::string a = write_numbers("data/a.txt", 0, 10);
  const std::string b = write_numbers("data/b.txt", 10, 12);
  for (const std::string& keys :
       {"eval_interval=5 hf_path=" + a,
        "train_split=train[:90%] eval_split=train[80%:] hf_path=" + a,
        "eval_split=train[90%:] grain_train_files=" + a,
        fmt::format("grain_train_files={0} train_split=train[:5] grain_eval_files={0}", a),
        fmt::format("grain_train_files={} grain_eval_files={}", dir_.path("data/*"), b),
        fmt::format("hf_path={} hf_eval_files={}", dir_.path("data"), dir_.path("data/./b.txt"))})
    EXPECT_THAT(error_of([&] { evaluated(keys); }), mentions("overlaps", "train[90%:]")) << keys;

  EXPECT_EQ(evaluated(fmt::format("grain_train_files={0} grain_eval_files={0}", b)).size(), 2);
  EXPECT_EQ(evaluated("eval_split=train hf_path=" + b).size(), 2);
  EXPECT_EQ(evaluated("grain_train_files=nowhere grain_eval_files=" + b).size(), 2);
  Config scoring = with_ids("hf_path=" + b);
  settle_data_to_score(scoring);
  EXPECT_EQ(read(scoring, Split::kEval), from_to(10, 12));
}

TEST_F(Splits, EachKeyThatNamesFilesIsRead) {
  const std::string a = write_numbers("a.txt", 0, 3);
  const std::string b = write_numbers("b.txt", 3, 5);
  for (const char* train : {"hf_path", "hf_train_files", "grain_train_files"}) {
    const std::string alone = fmt::format("{}={} ", train, a);
    EXPECT_EQ(trained(alone), from_to(0, 3)) << train;
    EXPECT_FALSE(has_eval_data(with_ids(alone)));
    EXPECT_TRUE(has_eval_data(with_ids(alone + "eval_split=train[-1:]")));
    for (const char* eval : {"hf_eval_files", "grain_eval_files"}) {
      const std::string files = fmt::format("{}={} ", eval, b);
      EXPECT_TRUE(has_eval_data(with_ids(alone + files)));
      EXPECT_EQ(evaluated(alone + files), from_to(3, 5)) << train << eval;
      EXPECT_EQ(evaluated(files + "eval_split=validation[1:]"), from_to(4, 5)) << eval;
      EXPECT_THAT(error_of([&] { trained(files); }), HasSubstr("no training data"));
    }
  }
  for (const std::string& unread :
       {"hf_path=" + a + " hf_train_files=" + b, "hf_name=en hf_path=" + a,
        "mmap_npy_split=9,1 grain_train_files=" + a, "hf_data_dir=en grain_train_files=" + a,
        "eval_dataset_name=words hf_path=" + a})
    EXPECT_THAT(error_of([&] { trained(unread); }), HasSubstr(unread.substr(0, unread.find(' '))))
        << unread;
}

TEST_F(Splits, ArgumentsReplaceTheDataOfAFileWithItsSplits) {
  const std::string keys =
      dir_.write("run.yml", "hf_path: a/chats\ntrain_split: train_sft\nhf_eval_split: test_sft\n") +
      " hf_path=" + write_numbers("a.txt", 0, 3);
  EXPECT_TRUE(find_data(data_files(config_of(keys), Split::kTrain)).at(0).files.at(0).is_whole());
  EXPECT_FALSE(has_eval_data(config_of(keys)));
}

TEST_F(Splits, ADataSetsNameAloneIsLookedForWhereTfdsKeepsThem) {
  dir_.write("tensorflow_datasets/words/1.0.0/words-train.tfrecord-00000-of-00001",
             contents_of(fixture("records/ids-a.tfrecord")));
  const auto inspect = [&](const Strings& environment) {
    return run_weft(
        "data inspect --eval --json dataset_name=words train_split=train[:75%] "
        "eval_split=train[75%:] tokenize_train_data=false tokenize_eval_data=false add_bos=false "
        "add_eos=false",
        {}, "", environment);
  };
  for (const Strings& environment : {Strings{"TFDS_DATA_DIR=" + dir_.path("tensorflow_datasets")},
                                     Strings{"TFDS_DATA_DIR=", "HOME=" + dir_.path()}})
    EXPECT_THAT(inspect(environment).out, HasSubstr("\"documents\":5")) << environment[0];
  EXPECT_THAT(inspect({"TFDS_DATA_DIR=" + dir_.path("none")}).err,
              mentions("none/words", "set dataset_path"));
}

}  // namespace
}  // namespace weft::testing
