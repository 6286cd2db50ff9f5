#include "weft/data/catalog/catalog.h"

#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"

namespace weft::testing {
namespace {

class Catalog : public ::testing::Test {
 protected:
  void add(const Strings& names) const {
    for (const std::string& name : names) dir_.write(name, "x");
  }

  // `key` gets the folder.
  Strings found(const std::string& key, const std::string& more = "",
                Split split = Split::kTrain) const {
    Strings names;
    const std::vector<FileSet> sets =
        find_data(config_of(key + '=' + dir_.path() + ' ' + more), split);
    for (const DataFile& file : sets.at(0).files) {
      names.push_back(file.path.substr(dir_.path().size()) +
                      (file.is_whole() ? "" : fmt::format("[{}:{}]", file.first, file.end)));
    }
    return names;
  }

  TempDir dir_;
};

TEST_F(Catalog, TfdsFindsTheVersionAndTheSplit) {
  const std::string start = "c4/en/3.10.0/c4-";
  add({"c4/en/3.2.0/c4-train.tfrecord-00000-of-00001", start + "train.tfrecord-00000-of-00002",
       start + "train.tfrecord-00001-of-00002", start + "train.array_record-00000-of-00001",
       start + "train2.tfrecord-00000-of-00002", start + "validation.tfrecord-00000-of-00001"});
  dir_.write("c4/en/3.10.0/dataset_info.json",
             R"({"splits": [{"name": "train", "shardLengths": ["60", "40"]}]})");
  const auto tfds = [&](const std::string& more) {
    return found("dataset_path", "dataset_name=c4/en " + more);
  };
  EXPECT_EQ(tfds("").size(), 2);
  EXPECT_THAT(tfds("dataset_name=c4/en:3.2.*"), ElementsAre(HasSubstr("3.2.0")));
  EXPECT_THAT(tfds("train_split=train[55%:-30]+validation"),
              ElementsAre(HasSubstr("00000-of-00002[55:60]"), HasSubstr("00001-of-00002[0:10]"),
                          HasSubstr("validation")));
  EXPECT_THAT(found("dataset_path", "dataset_type=grain eval_dataset_name=c4/en", Split::kEval),
              ElementsAre(HasSubstr("validation")));
  EXPECT_THAT(error_of([&] { found("dataset_path"); }), mentions("c4/en:3.1.0", "3.10.0, 3.2.0"));
  EXPECT_THAT(error_of([&] { tfds("train_split=test"); }),
              HasSubstr("only: train, train2, validation"));
  EXPECT_THAT(error_of([&] { tfds("train_split=train2"); }), HasSubstr("1 of the 2 shards"));
  EXPECT_THAT(error_of([&] { tfds("train_split=train[:200%]"); }), HasSubstr("200%"));
}

TEST_F(Catalog, AFoldersSplitsFollowFromItsNames) {
  add({"my_train.parquet", "retrain.parquet", "dev/a.parquet", ".cache/train.parquet", "train.txt",
       "en/train-1.jsonl.gz"});
  EXPECT_THAT(found("hf_path"), ElementsAre("my_train.parquet"));
  EXPECT_THAT(found("hf_path", "", Split::kEval), ElementsAre("dev/a.parquet"));
  EXPECT_THAT(found("hf_path", "hf_data_dir=en"), ElementsAre("en/train-1.jsonl.gz"));
  EXPECT_THAT(found("hf_path", "hf_train_files=**/{a,retrain}.parquet"),
              ElementsAre("dev/a.parquet", "retrain.parquet"));
  EXPECT_THAT(found("hf_data_dir", "hf_path=text hf_train_files=*.txt"), ElementsAre("train.txt"));
  EXPECT_THAT(error_of([&] { found("hf_path", "train_split=test"); }),
              HasSubstr("only: train, validation"));
}

TEST_F(Catalog, ACardNamesItsConfigurations) {
  add({"en/a.jsonl", "en/b.jsonl", "fr/c.jsonl"});
  dir_.write("README.md",
             "\xEF\xBB\xBF---\r\nconfigs:\r\n- config_name: en\r\n  data_files:\r\n  - split: "
             "train\r\n    path: en/a*\r\n"
             "  - split: extra\r\n    path: [en/b.jsonl]\r\n- config_name: fr\r\n  data_files: "
             "fr/*\r\ntags: [a]\r\n---\r\n# Title");
  EXPECT_THAT(found("hf_path", "hf_name=en"), ElementsAre("en/a.jsonl"));
  EXPECT_THAT(found("hf_path", "hf_name=en hf_eval_split=extra", Split::kEval),
              ElementsAre("en/b.jsonl"));
  EXPECT_THAT(found("hf_path", "hf_name=fr"), ElementsAre("fr/c.jsonl"));
  EXPECT_THAT(error_of([&] { found("hf_path"); }), mentions("hf_name", "en, fr"));
}

TEST_F(Catalog, ADataSetNamesNoFileOutsideItself) {
  add({"private.txt", "set/a.txt"});
  const auto problem = [&](const std::string& field) {
    dir_.write("set/README.md", "---\nconfigs:\n- " + field + "\n---\n");
    return error_of([&] { find_data(config_of("hf_path=" + dir_.path("set")), Split::kTrain); });
  };
  EXPECT_EQ(problem("data_files: a.txt"), "no error");
  for (const std::string& field :
       Strings{"data_files: ../private.txt", "data_files: '{..,x}/*.txt'",
               "data_files: " + dir_.path("private.txt"), "data_dir: .."})
    EXPECT_THAT(problem(field), HasSubstr("lies outside")) << field;

  for (const char* facts : {"[]", R"({"default_config_name": "../set"})"}) {
    dir_.write("c4/.config/metadata.json", facts);
    EXPECT_THAT(error_of([&] { found("dataset_path", "dataset_name=c4"); }),
                mentions("metadata.json", "default_config_name"));
  }
}

}  // namespace
}  // namespace weft::testing
