// Each reader, against files that the format's own library wrote.
#include <random>

#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/records.h"
#include "weft/data/catalog/catalog.h"
#include "weft/data/formats/scanner.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

const Column kText = {"text", true, 100, Split::kTrain};
const Column kIds = {"text", false, 100, Split::kTrain};

DataFile file_at(const std::string& path) { return file_set(glob_entries(path), {}).files.at(0); }

Json as_json(const Record& record) {
  return record.ids.empty() ? Json(record.text) : Json(record.ids);
}

// Opens a new reader for every record, so that each cursor is tried.
Json read_by_cursors(const DataFile& file, const Column& column, int64_t parts) {
  Json records = Json::array();
  for (int64_t part = 0; part < parts; ++part) {
    for (Cursor cursor;;) {
      const RecordReader reader({&file, part, parts}, column, cursor);
      const std::optional<Record> record = reader.next();
      if (!record) break;
      records.push_back(as_json(*record));
      cursor = reader.cursor();
    }
  }
  return records;
}

Json read_by_ranges(const DataFile& file, const Column& column, int64_t ranges) {
  Json records = Json::array();
  for (int64_t i = 0; i < ranges; ++i) {
    const auto scanner = scan_range(file, column, {share_of(i, ranges), share_of(i + 1, ranges)});
    while (const std::optional<StoredRecord> record = scanner->next())
      records.push_back(as_json(parse_stored(file, *record, column)));
  }
  return records;
}

Json read_all(const DataFile& file, const Column& column) {
  Json records = Json::array();
  const RecordReader reader({&file}, column);
  while (const std::optional<Record> record = reader.next()) records.push_back(as_json(*record));
  return records;
}

class Formats : public ::testing::TestWithParam<std::string> {
 protected:
  const Column& column() const { return GetParam().starts_with("ids") ? kIds : kText; }
  Json expected() const {
    return read_json(fixture("records/expected.json"))[column().is_text ? "texts" : "ids"];
  }
  DataFile file(const std::string& folder = fixture("records")) const {
    DataFile found = file_at(join_path(folder, GetParam()));
    found.joins_sentences = true;
    return found;
  }
};

TEST_P(Formats, GiveTheRecordsThatWereWritten) {
  EXPECT_EQ(read_all(file(), column()), expected());
  const bool has_parts = file().format != Format::kTfRecord;
  for (const int64_t parts : {1, 2, 5})
    EXPECT_EQ(read_by_cursors(file(), column(), has_parts ? parts : 1), expected()) << parts;
}

TEST_P(Formats, GiveEachRecordInOneRangeOfShares) {
  for (const int64_t ranges : {1, 3, 50})
    EXPECT_EQ(read_by_ranges(file(), column(), ranges), expected()) << ranges;
  EXPECT_EQ(count_records(file()), expected().size());
}

class FormatsWithColumns : public Formats {};

TEST_P(FormatsWithColumns, ListTheColumnsWhenOneIsMissing) {
  EXPECT_THAT(error_of([&] {
                read_all(file(), {"body", true, 0, Split::kEval});
              }),
              mentions(GetParam(), "'body'", "text", "eval_data_columns"));
  Column other = column();
  other.is_text = !other.is_text;
  EXPECT_THAT(error_of([&] { read_all(file(), other); }), HasSubstr("tokenize_train_data"));
}

TEST_P(Formats, NameTheFileWhenItIsDamaged) {
  const TempDir dir;
  copy_tree(fixture("records"), dir.path());
  const DataFile copy = file(dir.path());
  const std::string whole = contents_of(copy.path);
  const bool has_checksums =
      copy.format == Format::kTfRecord || copy.format == Format::kArrayRecord;
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    std::string damaged = whole;
    const size_t at = random() % std::min<size_t>(whole.size(), 6000);
    damaged[at] = static_cast<char>(damaged[at] ^ (1 + random() % 255));
    File::create(copy.path).write(round == 0 ? whole.substr(0, whole.size() / 2 + 1) : damaged);
    try {
      const Json records = read_all(file(dir.path()), column());
      if (has_checksums || round == 0) EXPECT_EQ(records, expected()) << at;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr(GetParam()));
    }
  }
}

Strings files_with_columns(const Strings& others = {}) {
  Strings names = {"a.tfrecord",          "a.tfrecord.gz",      "zlib.tfrecord",
                   "ids-a.tfrecord",      "zstd.array_record",  "brotli.array_record",
                   "snappy.array_record", "plain.array_record", "a.parquet",
                   "zstd.parquet",        "ids-a.parquet",      "stream.arrow",
                   "file.arrow",          "a.jsonl.gz",         "a.jsonl.zst"};
  names.insert(names.end(), others.begin(), others.end());
  return names;
}

INSTANTIATE_TEST_SUITE_P(Of, Formats,
                         ::testing::ValuesIn(files_with_columns({"ids-sentences.bin"})));
INSTANTIATE_TEST_SUITE_P(Of, FormatsWithColumns, ::testing::ValuesIn(files_with_columns()));

TEST(Records, MegatronsFilesHaveNoColumnsToName) {
  DataFile file = file_at(fixture("records/ids-sentences.bin"));
  file.joins_sentences = true;
  Column other = kIds;
  other.name = "body";
  EXPECT_EQ(read_all(file, other), read_json(fixture("records/expected.json"))["ids"]);
}

TEST(Records, AnArrayRecordChunkMayCrossBlocksAndParts) {
  Json expected = Json::array();
  for (int i = 0; i < 12; ++i)
    expected.push_back(fmt::format("{} {} ", i, join(Strings(4000, "loom"), " ")));
  for (const int64_t parts : {1, 2, 3, 6, 11}) {
    const DataFile file = file_at(fixture("records/blocks.array_record"));
    EXPECT_EQ(read_by_cursors(file, kText, parts), expected);
    EXPECT_EQ(read_by_ranges(file, kText, parts), expected);
  }
}

TEST(Records, EachLineIsInOnePartWhereverTheCutsFall) {
  const TempDir dir;
  const DataFile file =
      file_at(dir.write("a.txt", "\xEF\xBB\xBFone\r\ntwö\r\n\r\nthree\rfour\n\nfïve"));
  for (int64_t parts = 1; parts <= file.size; ++parts) {
    const Json expected = {"one", "twö", "three", "four", "fïve"};
    EXPECT_EQ(read_by_cursors(file, kText, parts), expected) << parts;
    EXPECT_EQ(read_by_ranges(file, kText, parts), expected) << parts;
  }
}

TEST(Records, ACorruptOneIsNamedByItsOffset) {
  const TempDir dir;
  copy_tree(fixture("records"), dir.path());
  const auto problem = [&](const std::string& name, int64_t offset) {
    flip_byte(dir.path(name), offset);
    return error_of([&] { read_all(file_at(dir.path(name)), kText); });
  };
  const int second = 16 + static_cast<uint8_t>(contents_of(dir.path("a.tfrecord"))[0]);
  EXPECT_THAT(problem("a.tfrecord", second + 20),
              mentions("record 1", fmt::format("byte offset {}:", second), "corrupt"));
  EXPECT_THAT(problem("zstd.array_record", 120), mentions("byte offset 64:", "corrupt"));
  EXPECT_THAT(problem("a.parquet", 300), mentions("group 0", "byte offset", "CRC"));
}

TEST(Records, ACursorOutsideItsFileIsRefused) {
  const auto problem = [](const std::string& name, Cursor cursor) {
    const DataFile file = file_at(fixture("records/" + name));
    return error_of([&] { RecordReader({&file}, kText, cursor).next(); });
  };
  EXPECT_THAT(problem("plain.array_record", {64, -1}), HasSubstr("saved position"));
  EXPECT_THAT(problem("a.tfrecord", {-1, 0}), HasSubstr("saved position"));
  EXPECT_THAT(problem("a.parquet", {0, int64_t{1} << 50}), HasSubstr("saved position"));
}

}  // namespace
}  // namespace weft::testing
