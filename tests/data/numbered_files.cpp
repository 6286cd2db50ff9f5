#include "data/numbered_files.h"

#include <highwayhash/c_bindings.h>
#include <zlib.h>

#include <array>
#include <numeric>
#include <protozero/pbf_writer.hpp>

#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/data/formats/megatron.h"
#include "weft/io/compression.h"
#include "weft/io/json.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

Tokens digits_of(int number) { return {number >> 14, number >> 7 & 127, number & 127}; }

std::string example_of(int number) {
  std::string bytes;
  {
    protozero::pbf_writer example(bytes);
    protozero::pbf_writer features(example, 1);
    protozero::pbf_writer entry(features, 1);
    entry.add_string(1, "text");
    protozero::pbf_writer feature(entry, 2);
    const Tokens digits = digits_of(number);
    protozero::pbf_writer(feature, 3).add_packed_int32(1, digits.begin(), digits.end());
  }
  return bytes;
}

std::string tfrecord_of(int number) {
  const auto sealed = [](std::string_view bytes) {
    return std::string(bytes) += bytes_of(masked_crc32c(bytes));
  };
  const std::string example = example_of(number);
  return sealed(bytes_of(example.size())) + sealed(example);
}

// Riegeli's blocks, with uncompressed chunks of short records.
class RiegeliWriter {
 public:
  void add_chunk(const Strings& records) {
    std::string data;
    if (!records.empty()) data = {0, static_cast<char>(records.size())};
    for (const std::string& record : records) data += static_cast<char>(record.size());
    add(data + join(records, ""), records.size() << 8 | 'r');
  }

  std::string finish() {
    std::string postscript;
    protozero::pbf_writer(postscript).add_int64(1, std::ssize(file_));
    file_.resize((file_.size() / kBlock + 1) * kBlock);
    add_chunk({postscript});
    file_.resize((file_.size() / kBlock + 1) * kBlock);
    return file_;
  }

 private:
  static constexpr size_t kBlock = 1 << 16;

  static uint64_t hash(std::string_view bytes) {
    constexpr std::array<uint64_t, 4> kKey = {0x2F696C6567656952, 0x0A7364726F636572,
                                              0x2F696C6567656952, 0x0A7364726F636572};
    return HighwayHash64(kKey.data(), bytes.data(), bytes.size());
  }

  static std::string header(const std::vector<uint64_t>& fields) {
    std::string bytes;
    for (const uint64_t field : fields) bytes += bytes_of(field);
    return std::string(bytes_of(hash(bytes))) + bytes;
  }

  void add(const std::string& data, uint64_t kind_and_count) {
    const std::string chunk = header({data.size(), hash(data), kind_and_count, 0}) + data;
    for (size_t i = 0; i < chunk.size(); ++i) {
      if (file_.size() % kBlock == 0) file_ += header({i, 24 + chunk.size() - i});
      file_ += chunk[i];
    }
  }

  std::string file_;
};

std::string array_record_of(const Numbers& numbers) {
  RiegeliWriter writer;
  for (size_t first = 0; first < numbers.size(); first += 100) {
    Strings records;
    for (size_t i = first; i < std::min(first + 100, numbers.size()); ++i)
      records.push_back(example_of(numbers[i]));
    writer.add_chunk(records);
  }
  return writer.finish();
}

}  // namespace

Numbers numbers_from(int first, int end) {
  Numbers numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Numbers sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

Numbers joined(Numbers first, const Numbers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string write_numbered(const TempDir& dir, const std::string& name, const Numbers& numbers) {
  if (name.ends_with(".array_record")) return dir.write(name, array_record_of(numbers));
  if (name.ends_with(".bin")) {
    const std::string path = dir.write(name, "");
    MegatronWriter writer(path.substr(0, path.size() - 4), 128);
    for (const int number : numbers) writer.add(digits_of(number));
    writer.finish();
    return dir.path(name);
  }
  const auto is = [&](const char* format) { return name.find(format) != std::string::npos; };
  std::string bytes;
  for (const int number : numbers) {
    const Tokens digits = digits_of(number);
    const std::string line = fmt::format("{},{},{}", digits[0], digits[1], digits[2]);
    bytes += is(".tfrecord") ? tfrecord_of(number)
             : is(".jsonl")  ? R"({"text": [)" + line + "]}\n"
                             : line + '\n';
  }
  if (!is(".gz")) return dir.write(name, is(".zst") ? compress_zstd(bytes) : bytes);
  gzFile file = gzopen(dir.write(name, "").c_str(), "wb1");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return dir.path(name);
}

Numbers read_numbers(BatchSource& source, int64_t rows) {
  Numbers numbers;
  for (; rows > 0; rows -= 500) {
    const std::optional<Batch> batch = source.next(std::min<int64_t>(rows, 500));
    if (!batch) break;
    const auto& inputs = batch->field(Batch::kInputs);
    const auto& segments = batch->field(Batch::kSegments);
    const auto& positions = batch->field(Batch::kPositions);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (segments[i] != 0 && positions[i] == 0)
        numbers.push_back(inputs[i] << 14 | inputs[i + 1] << 7 | inputs[i + 2]);
    }
  }
  return numbers;
}

NumberedRun::NumberedRun(const std::string& own_keys, const ShuffleSizes& own_sizes,
                         const std::string& saved_fingerprint)
    : keys(own_keys),
      sizes(own_sizes),
      config(config_of("tokenize_train_data=false add_bos=false add_eos=false vocab_size=128 "
                       "max_target_length=12 " +
                       keys)) {
  DataOptions options = data_options(config, Split::kTrain);
  options.order.sizes = sizes;
  source = make_source(options, std::nullopt, Processes::alone(), saved_fingerprint);
}

Strings NumberedRun::changes() const {
  return NumberedRun(keys, sizes, source->fingerprint())
      .source->changes_since(source->fingerprint(), source->position());
}

NumberedRun NumberedRun::resumed() const {
  NumberedRun run(keys, sizes, source->fingerprint());
  EXPECT_EQ(run.source->changes_since(source->fingerprint(), source->position()), Strings());
  run.source->seek(source->position());
  return run;
}

NumberedRun NumberedRun::carried(const std::string& more) const {
  const Json values = config.to_json();
  std::map<std::string, std::string> saved;
  for (const auto& item : values.items()) saved[item.key()] = dump_json(item.value());
  NumberedRun run(keys + ' ' + more, sizes, source->fingerprint());
  run.source->carry_over(source->position(), source->fingerprint(),
                         saved_data_options(run.config, saved));
  return run;
}

}  // namespace weft::testing
