#include "weft/data/catalog/catalog.h"
#include "weft/job/options/data.h"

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
        find_data(data_files(config_of(key + '=' + dir_.path() + ' ' + more), split));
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

TEST_F(Catalog, ADataSetNamesNoFileOutsideItself) {
  for (const char* facts : {"[]", R"({"default_config_name": "../set"})"}) {
    dir_.write("c4/.config/metadata.json", facts);
    EXPECT_THAT(error_of([&] { found("dataset_path", "dataset_name=c4"); }),
                mentions("metadata.json", "default_config_name"));
  }
}

}  // namespace
}  // namespace weft::testing
