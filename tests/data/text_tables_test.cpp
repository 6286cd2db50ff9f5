// CSV, TSV and JSON arrays, as programs and people save them.
#include <random>

#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/records.h"
#include "weft/data/catalog/catalog.h"
#include "weft/data/formats/scanner.h"
#include "weft/data/source.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

class TextTables : public ::testing::Test {
 protected:
  // By one reader, by a new one at each cursor, and in three ranges, which must all agree.
  Strings texts(const std::string& name, const std::string& contents) const {
    const DataFile file = file_set(glob_entries(dir_.write(name, contents)), {}).files.at(0);
    Strings all;
    for (const RecordReader reader({&file}, column_); const auto record = reader.next();)
      all.push_back(record->text);
    Strings resumed;
    for (Cursor cursor;;) {
      const RecordReader reader({&file}, column_, cursor);
      const std::optional<Record> record = reader.next();
      if (!record) break;
      resumed.push_back(record->text);
      cursor = reader.cursor();
    }
    EXPECT_EQ(resumed, all);
    Strings ranged;
    for (int64_t i = 0; i < 3; ++i) {
      const auto scanner = scan_range(file, column_, {share_of(i, 3), share_of(i + 1, 3)});
      while (const auto record = scanner->next())
        ranged.push_back(parse_stored(file, *record, column_).text);
    }
    EXPECT_EQ(ranged, all);
    EXPECT_EQ(count_records(file), std::ssize(all));
    return all;
  }

  std::string refusal(const std::string& name, const std::string& contents) const {
    return error_of([&] { texts(name, contents); });
  }

  TempDir dir_;
  Column column_ = {"text", true, 100, Split::kTrain};
};

TEST_F(TextTables, CsvAsSpreadsheetsSaveItReadsLikeACleanOne) {
  const std::vector<std::pair<std::string, std::string>> files = {
      {"a.csv", "id,text\n1,\"a, \"\"b\"\"\nc\"\n2,007\n3,NA\n"},
      {"A.CSV", "\uFEFFID;Text\r\n1;\"a, \"\"b\"\"\r\nc\"\r\n2;007\r\n;\r\n3;NA"},
      {"a.csv", "sep=|\nid|text\n1|\"a, \"\"b\"\"\nc\"\n2|007\n3|NA\n"},
      {"a.csv", "Tickets, March,\n,,\nid, text ,\n1,\"a, \"\"b\"\"\nc\",\n\n2,007,\n3,NA,\n,,\n"},
      {"a.csv", "Tickets\rid,text\r1,\"a, \"\"b\"\"\rc\"\r2,007\rid,text\r3,NA\r"},
      {"a.csv", "text\n\"a, \"\"b\"\"\nc\"\n007\nNA\n"},
      {"a.csv", "id, text\n1, \"a, \"\"b\"\"\nc\"\n2, 007\n3, NA\n"},
      {"a.tsv", "text\tid\n\"a, \"\"b\"\"\nc\"\t1\n007\t2\nNA\t3\n"},
      {"a.csv", "\"id\"\t\"text\"\n1\t\"a, \"\"b\"\"\nc\"\n2\t007\n3\tNA\n"}};
  for (const auto& [name, contents] : files)
    EXPECT_THAT(texts(name, contents), ElementsAre("a, \"b\"\nc", "007", "NA")) << contents;
  EXPECT_THAT(texts("a.tsv", "text\tid\n\"Yes,\" she said\t1\n"), ElementsAre("\"Yes,\" she said"));
}

TEST_F(TextTables, AnyCellsSurviveQuotingAsInRfc4180) {
  std::mt19937 random(7);
  const Strings pieces = {",", ";", "\t", "\"", "\n", " ", "text", "é", "|", "\n\n", "\\"};
  for (int round = 0; round < 60; ++round) {
    const char separator = ",;\t"[round % 3];
    std::string file = fmt::format("note{}text\n", separator);
    Strings expected;
    for (int cell = 0; cell < 12; ++cell) {
      std::string value = "x";
      for (size_t count = random() % 6; count > 0; --count)
        value.insert(random() % 2 == 0 ? 0 : value.size(), pieces[random() % pieces.size()]);
      const bool needs_quotes = value.find_first_of({separator, '"', '\n'}) != std::string::npos;
      file += needs_quotes ? '"' + replace_all(value, "\"", "\"\"") + '"' : value;
      file += cell % 2 == 0 ? separator : '\n';
      if (cell % 2 == 1) expected.push_back(value);
    }
    EXPECT_EQ(texts("a.csv", file), expected) << file;
  }
}

TEST_F(TextTables, CsvThatCouldBeMisreadNamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"id,text\n1,a\n2,b\n3,one, two\n", "a.csv:4: the row has 3 cells, and the header 2"},
      {"id,text\n1,\"open\n2,b\n", "a.csv:2: a quoted cell of this row is never closed"},
      {"id,text\n1,\"a\"b\n", "a.csv:2: cell 2 goes on after its closing quote"},
      {"id,text\n1,a\nb\n", "a.csv:3: the row ends before its 'text'"},
      {"text,Text\na,b\n", "a.csv:1: two columns are named 'text'"},
      {"1,a\n2,b\n", "That line was taken for the header"},
      {"id,text\n1,caf\xE9\n", "a.csv:2: this is not UTF-8"},
      {std::string("\xFF\xFEt\0e\0x\0t\0\n\0", 12), "UTF-16"},
      {"id,text\n1" + std::string(1 << 14, ',') + "\n", "the limit of 16384 cells"}};
  for (const auto& [contents, message] : cases)
    EXPECT_THAT(refusal("a.csv", contents), HasSubstr(message));
  EXPECT_THAT(refusal("a.xlsx", "PK\3\4"), HasSubstr("CSV UTF-8"));
}

TEST_F(TextTables, JsonInAnyLayoutGivesTheSameRows) {
  const std::string first = R"({"text": "a ]}, \"b\"\\", "more": [{"x": "["}]})";
  const std::string last = "{\n    \"text\": \"c\"\n  }";
  for (const std::string& contents :
       {'[' + first + R"(,{"text":"c"}])",
        "\uFEFF[\r\n  " + first + ",\r\n\r\n" + last + "\r\n]\r\n",
        "\n[" + first + ",\n" + last + ",\n]", first + "\n{\"text\": \"c\"}\n",
        "{\"version\": 2,\n\"data\": [" + first + ',' + last + "], \"licence\": \"none\"}",
        replace_all(first, "{\"text", "{\n\"text") + '\n' + last,
        std::string(R"(["a ]}, \"b\"\\", "c"])")})
    EXPECT_THAT(texts("a.json", contents), ElementsAre("a ]}, \"b\"\\", "c")) << contents;
}

TEST_F(TextTables, AnArrayIsReadAcrossItsBuffers) {
  Json rows = Json::array();
  Strings expected;
  for (int row = 0; row < 5; ++row)
    rows.push_back({{"text", expected.emplace_back(std::string(70001 + row, '\\') + '"')}});
  EXPECT_EQ(texts("a.json", rows.dump()), expected);
}

TEST_F(TextTables, JsonThatIsNotRowsNamesTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[\n{\"text\": \"a\"},\n{\"text\": \"b\"}", "cut short"},
      {"[\n{\"text\": \"a\"}\n{\"text\": \"b\"}]", "a.json:3: invalid JSON: ',' or ']'"},
      {"[\n// one\n{\"text\": \"a\"}]", "no comments"},
      {"[\n{\"text\": \"a\nb\"}]", "a string is not closed"},
      {"[\n{\"text\": \"a\"}]\n[{\"text\": \"b\"}]", "more follows the array"},
      {R"({"train": [{"text": "a"}], "test": [{"text": "b"}]})", "'test' beside the rows"},
      {R"({"text": {"0": "a", "1": "b"}})", "orient='records'"},
      {"[\n{\"text\": " + std::string(100, '[') + std::string(100, ']') + "}]", "64"}};
  for (const auto& [contents, message] : cases)
    EXPECT_THAT(refusal("a.json", contents), HasSubstr(message));
}

TEST_F(TextTables, AShuffledEpochHasEachRowOnceAndResumesExactly) {
  std::string csv = "text,id\n";
  Json array = Json::array();
  Tokens expected;
  for (int32_t id = 1; id <= 300; ++id) {
    csv += fmt::format("{0},\"line\n{0}\"\n", expected.emplace_back(id));
    array.push_back({{"text", {id}}});
  }
  for (const std::string& path : {dir_.write("a.csv", csv), dir_.write("a.json", array.dump(1))}) {
    const Config config = config_of(
        "tokenize_train_data=false add_bos=false add_eos=false max_target_length=8 "
        "grain_packing_type=concat_then_split grain_train_files=" +
        path);
    const auto rest_of = [](BatchSource& source) {
      Tokens ids;
      while (const std::optional<Batch> row = source.next(1))
        std::ranges::copy_if(row->field(Batch::kInputs), std::back_inserter(ids),
                             [](int32_t id) { return id > 0; });
      return ids;
    };
    const Tokens all = rest_of(*make_source(data_options(config, Split::kTrain), std::nullopt));
    EXPECT_NE(all, expected);
    EXPECT_THAT(all, ::testing::UnorderedElementsAreArray(expected));

    const auto stopped = make_source(data_options(config, Split::kTrain), std::nullopt);
    stopped->next(5);
    const auto resumed = make_source(data_options(config, Split::kTrain), std::nullopt,
                                     Processes::alone(), stopped->fingerprint());
    resumed->seek(stopped->position());
    EXPECT_EQ(rest_of(*resumed), Tokens(all.begin() + 40, all.end()));
  }
}

}  // namespace
}  // namespace weft::testing
