// The files of hf_path, and how a run keeps them.
#include <atomic>
#include <filesystem>

#include "support/mock_hub.h"
#include "support/text_run.h"
#include "weft/data/catalog/catalog.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

// The files' paths below `folder`, or else the error.
Strings chosen_files(const std::string& folder, const std::string& keys) {
  Strings names;
  try {
    const std::vector<FileSet> sets =
        find_data(data_files(config_of("hf_path=" + folder + ' ' + keys), Split::kTrain));
    for (const DataFile& file : sets.at(0).files)
      names.push_back(file.path.substr(join_path(folder, "").size()));
  } catch (const Error& error) {
    return {std::string("refused: ") + error.what()};
  }
  return names;
}

TEST(DatasetLayouts, GiveEachSplitTheFilesThatDatasetsTakes) {
  const std::vector<Json> layouts = json_lines(fixture("layouts.jsonl"));
  ASSERT_GE(layouts.size(), 60);
  MockHub hub;
  for (int owner = 0; const Json& layout : layouts) {
    const TempDir dir;
    for (const Json& name : layout["files"]) dir.write("set/" + name.get<std::string>(), "x");
    for (const auto& [name, text] : layout["texts"].items())
      dir.write("set/" + name, text.get<std::string>());
    const std::string repository = fmt::format("datasets/layout{}/set", owner++);
    hub.push(repository, files_in(dir.path("set")));

    Json splits = {{"train", nullptr}, {"validation", nullptr}};
    splits.update(layout["splits"]);
    const std::string keys = join(layout["keys"], " ");
    for (const auto& [name, expected] : splits.items()) {
      for (const std::string& folder : {dir.path("set"), "hf://" + repository}) {
        const Strings files = chosen_files(folder, fmt::format("{} train_split={}", keys, name));
        SCOPED_TRACE(fmt::format("{} of {}: {}", name, folder, dump_json(layout)));
        if (expected.is_null()) {
          EXPECT_THAT(files, ElementsAre(HasSubstr("refused: hf_")));
        } else {
          EXPECT_EQ(files, expected.get<Strings>());
        }
      }
    }
  }
}

class DatasetChoice : public ::testing::Test {
 protected:
  std::string chosen(const std::string& names, const std::string& card_fields = "",
                     const std::string& keys = "") const {
    remove_tree(dir_.path("set"));
    for (const std::string& name : words(names)) dir_.write("set/" + name, "x");
    if (!card_fields.empty())
      dir_.write("set/README.md", "---\nconfigs:\n- {config_name: a, " + card_fields + "}\n---\n");
    return join(chosen_files(dir_.path("set"), keys), " ");
  }

  DataFile first_file(const std::string& keys) const {
    return find_data(data_files(config_of(keys), Split::kTrain)).at(0).files.at(0);
  }

  TempDir dir_;
};

TEST_F(DatasetChoice, ARefusalNamesItsCauseAndAWayOut) {
  EXPECT_THAT(chosen("a.jsonl 1.png 2.png"), mentions(".png", "hf_train_files"));
  EXPECT_THAT(chosen("a.jsonl.xz"), mentions("a.jsonl.xz", "unpack"));
  EXPECT_THAT(chosen("a.jsonl b.jsonl c.zip"), mentions("c.zip", "unpack"));
  EXPECT_THAT(chosen("train.txt test.parquet"), mentions("train.txt", "test.parquet"));
  EXPECT_THAT(chosen("urls.txt set.py"), mentions("set.py", "@refs/convert/parquet"));
  EXPECT_THAT(chosen("dev/a.txt test/a.txt"), HasSubstr("only: test, validation"));
  EXPECT_THAT(chosen("a.txt", "data_files: b/*"), mentions("b/*", "its card"));
  EXPECT_THAT(chosen("a.txt", "data_files: [{split: train}]"), HasSubstr("a split and a path"));
  for (const char* field : {"sample_by: document", "header: null", "encoding: latin-1", "sep: ab",
                            "keep_linebreaks: true", "unheard_of: 1"})
    EXPECT_THAT(chosen("a.csv", field), mentions(field, "leave hf_path out"));
  EXPECT_THAT(chosen("a.txt", "sample_by: document", "hf_train_files=*"), HasSubstr("sample_by"));
  EXPECT_EQ(first_file("hf_train_files=" + dir_.path("set/*")).path, dir_.path("set/a.txt"));
}

TEST_F(DatasetChoice, SomeFoldersThatDatasetsRefusesAreRead) {
  EXPECT_EQ(chosen("train.jsonl test.py"), "train.jsonl");
  EXPECT_EQ(chosen("train.py data.jsonl"), "data.jsonl");
  EXPECT_EQ(chosen("A.CSV LICENSE"), "A.CSV");
  EXPECT_EQ(chosen("train.tfrecord-00000-of-00001 features.json"), "train.tfrecord-00000-of-00001");
  EXPECT_EQ(chosen("a.txt b.txt c/d.txt", "", "hf_train_files=**/{a,d}.txt"), "a.txt c/d.txt");
}

TEST_F(DatasetChoice, ACardOrABuilderSaysHowFilesAreRead) {
  const std::string set = dir_.path("set");
  chosen("a.csv", "sep: '|', encoding: UTF-8, header: 0, features: []");
  for (const char* keys : {"", " hf_train_files=*.csv", " hf_data_dir=."})
    EXPECT_EQ(first_file("hf_path=" + set + keys).separator, '|') << keys;
  chosen("a.json", "field: rows");
  EXPECT_EQ(first_file("hf_path=" + set).rows_field, "rows");
  chosen("test.dat train.dat");
  const DataFile file = first_file("hf_path=csv hf_data_dir=" + set);
  EXPECT_EQ(file.path, set + "/train.dat");
  EXPECT_EQ(file.format, Format::kCsv);
}

TEST_F(DatasetChoice, NothingOutsideTheFolderIsTakenButByALinkToAFile) {
  const std::string outside = dir_.write("private/b.txt", "x");
  for (const std::string& field :
       Strings{"data_files: ../private/b.txt", "data_files: " + outside, "data_dir: .."})
    EXPECT_THAT(chosen("a.txt", field), HasSubstr("lies outside")) << field;
  for (const char* field : {"data_files: '{..,x}/*/*.txt'", "data_files: '.?/*/*.txt'"})
    EXPECT_THAT(chosen("a.txt", field), HasSubstr("no data file matches")) << field;
  chosen("a.txt");
  std::filesystem::create_symlink(outside, dir_.path("set/c.txt"));
  std::filesystem::create_symlink(dir_.path("private"), dir_.path("set/linked"));
  EXPECT_THAT(chosen_files(dir_.path("set"), ""), ElementsAre("a.txt", "c.txt"));
}

class KeptFiles : public TextRun {
 protected:
  // The first release saved it at step 2, from the two files of its folder `set`.
  static std::string saved(const std::string& name) {
    return source_path("tests/fixtures/checkpoint-v1-by-words/" + name);
  }

  std::string run(const std::string& name, const std::string& more) const {
    return fmt::format(
        "train {0} base_output_directory={1} run_name={2} metrics_file={1}{2}.jsonl {3}",
        saved("run.yml"), dir_.path(), name, more);
  }

  std::string succeed(const std::string& command) const {
    const Outcome outcome = run_weft(command);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.err;
  }

  void expect_later_losses(const std::string& name) const {
    const std::vector<double> then = read_json(saved("later-losses.json"));
    EXPECT_THAT(series(name, "learning/loss"),
                ::testing::Pointwise(::testing::DoubleNear(1e-4), then));
  }

  const std::string first_ = contents_of(saved("set/data/train-00000-of-00001.txt"));
  const std::string second_ = contents_of(saved("set/raw/train.txt"));
};

TEST_F(KeptFiles, ARunOfTheFirstReleaseGoesOnWithItsOwn) {
  const std::string set = "hf_path=" + saved("set");
  copy_tree(saved("2"), checkpoints("old") + "2");
  succeed(run("old", set + " steps=5"));
  succeed(run("old", set));
  expect_later_losses("old");
}

TEST_F(KeptFiles, OneThatTrainedOnATestFileGoesOnWithoutIt) {
  dir_.write("set/a_train/train-00000-of-00001.txt", first_);
  dir_.write("set/test/train.txt", second_);
  const std::string set = "hf_path=" + dir_.path("set");
  copy_tree(saved("2"), checkpoints("old") + "2");
  const Outcome refused = run_weft(run("old", set));
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, mentions("test/train.txt", "cannot resume", "load_full_state_path"));
  EXPECT_THAT(succeed(run("new", set + " load_full_state_path=" + saved("2"))),
              mentions("keeps its place", "files dropped: 1, repaired: 0, new: 0"));
}

TEST_F(KeptFiles, OfTheHubAreThoseOfOneCommitOnEveryRankAndResume) {
  const MockHub::Files before = {{"train/a.txt", first_}, {"train/b.txt", second_}};
  const MockHub::Files after = {{"train/a.txt", second_}, {"train/c.txt", first_}};
  const std::string branch = "refs/convert/parquet";
  MockHub hub;
  const std::string commit = hub.push("datasets/org/set", before, branch);
  // The push comes right after the Hub's first answer.
  std::atomic_flag is_pushed;
  hub.set_fault([&](const auto&, const auto&) {
    if (!is_pushed.test_and_set()) hub.push("datasets/org/set", after, branch);
  });
  const std::string set = "hf_path=org/set@" + branch;
  succeed(mpirun(2) + run("hub", set + " steps=3 per_device_batch_size=1"));
  succeed(run("hub", set));
  EXPECT_EQ(count_with(hub.take_log(), "refs%2Fconvert%2Fparquet"), 1);
  std::vector<double> losses = series("hub", "learning/loss");
  ASSERT_EQ(losses.size(), 8);
  losses.erase(losses.begin(), losses.begin() + 3);
  EXPECT_THAT(losses, ::testing::Pointwise(
                          ::testing::DoubleNear(1e-4),
                          read_json(saved("later-losses.json")).get<std::vector<double>>()));

  hub.forget(commit);
  EXPECT_THAT(run_weft(run("hub", set + " steps=9")).err, mentions(commit, "load_full_state_path"));
  const std::string start = " steps=9 load_full_state_path=" + checkpoints("hub") + "7";
  EXPECT_THAT(succeed(run("next", set + start)), HasSubstr("the training data was"));
}

}  // namespace
}  // namespace weft::testing
