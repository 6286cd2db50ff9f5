// The readers of data. An input's first byte chooses the column, and the form of the rest.
#include <highwayhash/c_bindings.h>

#include <array>

#include "fuzz/targets.h"
#include "support/records.h"
#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/config/load.h"
#include "weft/data/formats/scanner.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

enum Choice : char { kTexts, kIds, kConversations, kPreferences, kColumnBits = 3, kOtherForm = 4 };

const Column& column_for(char choice) {
  const auto with = [](const Strings& keys) {
    return Column::from(data_options(load_config({keys}), Split::kTrain));
  };
  static const std::array kColumns = {with({}), with({"tokenize_train_data=false"}),
                                      with({"use_sft=true"}), with({"use_dpo=true"})};
  return kColumns[choice & kColumnBits];
}

// From its middle, as a shuffle would; in two parts; and again from a cursor, as a resumed run
// would.
void read_every_record(const DataFile& file, char choice) {
  for (const auto late = scan_range(file, column_for(choice), {kWholeShare / 2}); late->next();) {
  }
  for (const int64_t index : {0, 1}) {
    const FilePart part = {&file, index, file.format == Format::kTfRecord ? 1 : 2};
    if (index == part.count) return;
    const RecordReader first(part, column_for(choice));
    first.next();
    const RecordReader rest(part, column_for(choice), first.cursor());
    while (rest.next()) {
    }
  }
}

void read_records_of(std::string_view bytes, Format format, char choice, const TempDir& scratch) {
  read_every_record({scratch.write("records", bytes), std::ssize(bytes), format}, choice);
}

std::string seed_file(char choice, const std::string& name) {
  return choice + contents_of(fixture(name));
}

std::string first_example(const std::string& name) {
  const std::string file = contents_of(fixture(name));
  return file.substr(12, ByteReader(file).fixed<uint64_t>());
}

// The other form is one tf.Example.
void parse_tfrecord(std::string_view input, const TempDir& scratch) {
  ByteReader reader(input);
  const char choice = reader.fixed<char>();
  const auto sealed = [](std::string_view bytes) {
    return std::string(bytes) += bytes_of(masked_crc32c(bytes));
  };
  const std::string_view rest = reader.rest();
  read_records_of(
      (choice & kOtherForm) != 0 ? sealed(bytes_of(rest.size())) + sealed(rest) : std::string(rest),
      Format::kTfRecord, choice, scratch);
}

Strings tfrecord_seeds() {
  return {seed_file(kTexts, "records/a.tfrecord"),
          seed_file(kTexts, "records/a.tfrecord.gz"),
          seed_file(kTexts, "records/zlib.tfrecord"),
          seed_file(kIds, "records/ids-a.tfrecord"),
          char{kOtherForm | kTexts} + first_example("records/a.tfrecord"),
          char{kOtherForm | kIds} + first_example("records/ids-a.tfrecord")};
}

constexpr size_t kRiegeliBlock = 1 << 16;
constexpr size_t kRiegeliBlockHeader = 24;
constexpr size_t kRiegeliChunkHeader = 40;

// Sets the hashes of a block's headers and chunks.
std::string sealed_block(std::string block) {
  constexpr std::array<uint64_t, 4> kKey = {0x2F696C6567656952, 0x0A7364726F636572,
                                            0x2F696C6567656952, 0x0A7364726F636572};
  const auto seal = [&](size_t place, size_t from, size_t size) {
    block.replace(place, 8, bytes_of(HighwayHash64(kKey.data(), block.data() + from, size)));
  };
  block.resize(kRiegeliBlock);
  seal(0, 8, kRiegeliBlockHeader - 8);
  for (size_t at = kRiegeliBlockHeader; at + kRiegeliChunkHeader <= kRiegeliBlock;) {
    const size_t data = at + kRiegeliChunkHeader;
    const auto size = ByteReader(std::string_view(block).substr(at + 8)).fixed<uint64_t>();
    const bool fits = size <= kRiegeliBlock - data;
    const bool is_last = !fits || (size == 0 && at > kRiegeliBlockHeader);
    if (fits) seal(at + 16, data, size);
    seal(at, at + 8, kRiegeliChunkHeader - 8);
    at = is_last ? kRiegeliBlock : data + size;
  }
  return block;
}

// The start of the last block, which has the postscript, and then the start of the first.
constexpr size_t kPostscriptBytes = 128;

void parse_array_record(std::string_view input, const TempDir& scratch) {
  ByteReader reader(input);
  const char choice = reader.fixed<char>();
  const std::string last = sealed_block(std::string(reader.take(kPostscriptBytes)));
  read_records_of(sealed_block(std::string(reader.rest())) + last, Format::kArrayRecord, choice,
                  scratch);
}

Strings array_record_seeds() {
  Strings seeds;
  for (const std::string name : {"plain", "zstd", "brotli", "snappy"}) {
    const std::string file = contents_of(fixture("records/" + name + ".array_record"));
    seeds.push_back(char{kTexts} + file.substr(kRiegeliBlock, kPostscriptBytes) +
                    file.substr(0, file.find_last_not_of('\0', kRiegeliBlock - 1) + 1));
  }
  return seeds;
}

// JSON lines; or in the other form, text, or for ids a Megatron index.
void parse_lines(std::string_view input, const TempDir& scratch) {
  ByteReader reader(input);
  const char choice = reader.fixed<char>();
  if (choice != (kOtherForm | kIds)) {
    return read_records_of(reader.rest(),
                           (choice & kOtherForm) != 0 ? Format::kText : Format::kJsonLines, choice,
                           scratch);
  }
  static const std::string kValues = contents_of(fixture("records/ids-sentences.bin"));
  scratch.write("ids.idx", reader.rest());
  for (const bool joins : {false, true}) {
    read_every_record({.path = scratch.write("ids.bin", kValues),
                       .size = std::ssize(kValues),
                       .format = Format::kMegatron,
                       .joins_sentences = joins},
                      choice);
  }
}

Strings line_seeds() {
  return {char{kTexts} + std::string("\xEF\xBB\xBF{\"text\": \"a\\u00e9\"}\r\n\n{\"text\": \"\"}"),
          char{kIds} + std::string(R"({"text": [1, 2, 3]})"),
          char{kOtherForm} + std::string("one\r\ntwo\n\nthree"),
          seed_file(kConversations, "tuning/sft.jsonl"),
          seed_file(kPreferences, "tuning/dpo.jsonl"),
          seed_file(kOtherForm | kIds, "records/ids-sentences.idx")};
}

// The other form is TSV.
void parse_csv(std::string_view input, const TempDir& scratch) {
  ByteReader reader(input);
  const char choice = reader.fixed<char>();
  read_records_of(reader.rest(), (choice & kOtherForm) != 0 ? Format::kTsv : Format::kCsv, choice,
                  scratch);
}

Strings csv_seeds() {
  return {char{kTexts} + std::string("Title\r\n\r\nid;Text\r\n1;\"a \"\"b\"\"\r\nc\"\r\n;\r\n2;d"),
          char{kIds} + std::string("sep=|\ntext|id\n1 2|3\n"),
          char{kConversations} + std::string("instruction,input,output,history,weight\n"
                                             R"(Q,I,A,"[[""q"",""a""]]",1)"),
          char{kOtherForm | kPreferences} + std::string("question\tchosen\trejected\nQ\tA\tB\n")};
}

Strings json_array_seeds() {
  const std::string tools(trim(contents_of(fixture("tools/exported.jsonl"))));
  return {
      char{kTexts} + std::string("[\n{\"text\": \"a]\\\"\"},\n\"b\"\n]"),
      char{kIds} + std::string(R"({"version": 1, "data": [{"text": [1]}, {"text": [2]}]})"),
      char{kConversations} + ('[' + replace_all(tools, "\n", ",\n") + ']'),
      char{kConversations} + std::string(R"([{"system": "S", "instruction": "Q", "context": "C",)"
                                         R"( "cot": "T", "output": "A", "text": "Q C A"}])"),
      char{kPreferences} +
          std::string(R"([{"input": {"messages": [{"from": "human", "value": "Q"}]}, "chosen":)"
                      R"( {"from": "gpt", "value": "A"}, "rejected": "B"}])")};
}

}  // namespace

std::vector<FuzzTarget> record_targets() {
  return {{"tfrecord", tfrecord_seeds, parse_tfrecord},
          {"array_record", array_record_seeds, parse_array_record},
          {"lines", line_seeds, parse_lines},
          {"json_array", json_array_seeds, parse_lines},
          {"csv", csv_seeds, parse_csv}};
}

}  // namespace weft::testing
