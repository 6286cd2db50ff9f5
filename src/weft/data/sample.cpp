#include "weft/data/sample.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/base/threads.h"
#include "weft/data/encoding.h"
#include "weft/data/examples/example.h"
#include "weft/data/formats/scanner.h"

namespace weft {
namespace {

// Over all sources: what is read to count records, and what is kept to be tokenized.
constexpr int64_t kCountedBytes = 64 << 20;
constexpr int64_t kSampledBytes = 4 << 20;
constexpr int64_t kLeastProbeBytes = 4 << 20;
constexpr int64_t kSampledImages = 64;
constexpr int64_t kMostBadRecords = 1000;

// Keeps a random share of what it is offered, and halves that share whenever it is full.
class Reservoir {
 public:
  Reservoir(int64_t bytes, int64_t least_cost) : room_(bytes), least_cost_(least_cost) {}

  void offer(Record record, const DataFile& file, const RecordPlace& place) {
    const float draw = random_uniform({}, offered_++);
    if (draw >= share_) return;
    bytes_ += cost(record);
    kept_.push_back({std::move(record), draw, &file, place});
    if (bytes_ <= room_ || kept_.size() < kFewest) return;
    share_ /= 2;
    std::erase_if(kept_, [&](const Kept& one) { return one.draw >= share_; });
    bytes_ = 0;
    for (const Kept& one : kept_) bytes_ += cost(one.record);
  }

  bool has_all() const { return share_ == 1; }

  std::vector<Record> take() {
    shuffle({}, kept_);
    std::vector<Record> records;
    for (Kept& one : kept_) {
      try {
        if (one.record.example)
          locate_example(one.record, one.file->path, where_in(*one.file, one.place));
        records.push_back(std::move(one.record));
      } catch (const Error&) {
      }
    }
    return records;
  }

 private:
  static constexpr size_t kFewest = 32;

  struct Kept {
    Record record;
    float draw;
    const DataFile* file;
    RecordPlace place;
  };

  int64_t cost(const Record& record) const { return std::max(least_cost_, record.bytes()); }

  int64_t room_;
  int64_t least_cost_;
  int64_t offered_ = 0;
  int64_t bytes_ = 0;
  float share_ = 1;
  std::vector<Kept> kept_;
};

struct RecordCount {
  double records = 0;
  bool is_exact = false;
};

// Reads at most `room` bytes of a part, and extrapolates from there.
RecordCount count_part(const FilePart& part, const Column& column, int64_t room,
                       Reservoir& sample) {
  struct Mark {
    double records = 0;
    double progress = 0;
  };
  // Readers read ahead, so only the moments at which they move on can be compared.
  Mark first;
  Mark last;
  double records = 0;
  int64_t bad_records = 0;
  try {
    const std::unique_ptr<Scanner> scanner = scan_part(part, column);
    for (; room > 0; ++records) {
      std::optional<StoredRecord> stored;
      Record record;
      try {
        stored = scanner->next();
        if (!stored) return {records, true};
        record = parse_stored(*part.file, *stored, column);
      } catch (const Error&) {
        if (++bad_records > kMostBadRecords) throw;
        --records;
        continue;
      }
      room -= record.bytes() + 1;
      if (const double progress = static_cast<double>(scanner->share()) / kWholeShare;
          progress > last.progress) {
        last = {records, progress};
        if (first.progress == 0) first = last;
      }
      sample.offer(std::move(record), *part.file, stored->place);
    }
  } catch (const Error&) {
  }
  if (part.count > 1 || last.progress == 0) return {records};
  return {std::max(records, last.progress > first.progress
                                ? (last.records - first.records) / (last.progress - first.progress)
                                : records / last.progress)};
}

RecordCount count_file(const DataFile& file, const Column& column, int64_t room,
                       Reservoir& sample) {
  constexpr int64_t kParts = 32;
  if (file.size <= room || !is_plain_lines(file)) {
    const RecordCount count = count_part({&file}, column, room, sample);
    // Parquet states its rows, and other columns would skew an estimate by bytes.
    const bool is_stated = !count.is_exact && count.records > 0 && file.format == Format::kParquet;
    return is_stated ? RecordCount{static_cast<double>(count_records(file))} : count;
  }
  const int64_t parts = file.size / (room / kParts);
  RecordCount count;
  for (int64_t i = 0; i < kParts; ++i) {
    const FilePart part = {&file, (2 * i + 1) * parts / (2 * kParts), parts};
    count.records += count_part(part, column, room, sample).records;
  }
  return {count.records * static_cast<double>(parts) / kParts};
}

// Probes all of a small set's files, or else a few, evenly spaced by their bytes.
RecordCount count_set(std::vector<DataFile>& whole_files, const FileSet& set, const Column& column,
                      int64_t room, Reservoir& sample) {
  const bool is_small = set.bytes() <= room / 4 || std::ssize(set.files) <= room / kLeastProbeBytes;
  const int64_t probes = std::max<int64_t>(1, room / kLeastProbeBytes);
  const auto bytes = static_cast<double>(std::max<int64_t>(1, set.bytes()));
  std::vector<std::optional<double>> counts(set.files.size());
  RecordCount probed = {0, is_small};
  double probed_bytes = 0;
  double passed = 0.5;
  for (size_t i = 0; i < set.files.size(); ++i) {
    const double share = static_cast<double>(set.files[i].size) / bytes;
    const double before = std::exchange(passed, passed + share * static_cast<double>(probes));
    if (!is_small && std::floor(passed) == std::floor(before)) continue;
    const auto own_room = static_cast<int64_t>(share * static_cast<double>(room));
    const RecordCount count =
        count_file(whole_files[i], column, std::max(kLeastProbeBytes, own_room), sample);
    counts[i] = count.records;
    probed = {probed.records + count.records, probed.is_exact && count.is_exact};
    probed_bytes += static_cast<double>(set.files[i].size);
  }
  RecordCount total = {0, probed.is_exact};
  for (size_t i = 0; i < set.files.size(); ++i) {
    const DataFile& file = set.files[i];
    const double records = counts[i].value_or(probed.records * static_cast<double>(file.size) /
                                              std::max(1.0, probed_bytes));
    const double end = counts[i] || file.end == DataFile().end
                           ? std::min(records, static_cast<double>(file.end))
                           : static_cast<double>(file.end);
    total.records += std::max(0.0, end - static_cast<double>(file.first));
  }
  return total;
}

// In windows of about the size that training packs.
double count_rows(const std::vector<Tokens>& documents, const PackingOptions& packing,
                  DataSample::Extent& extent) {
  constexpr int64_t kWindowRows = 128;
  double rows = 0;
  std::vector<Tokens> window;
  int64_t tokens = 0;
  for (size_t i = 0; i < documents.size(); ++i) {
    int64_t own = packing.takes_examples ? 0 : packing.kept_of(std::ssize(documents[i]));
    extent.longest = std::max(extent.longest, own);
    if (packing.takes_examples) {
      for (const TokenSequence& sequence : TokenizedExample::from_words(documents[i]).sequences) {
        own += std::ssize(sequence.tokens);
        extent.longest = std::max<int64_t>(extent.longest, std::ssize(sequence.tokens));
      }
    }
    extent.tokens += static_cast<double>(own);
    window.push_back(documents[i]);
    if ((tokens += own) < kWindowRows * packing.length && i + 1 < documents.size()) continue;
    rows += packing.concatenates ? static_cast<double>(tokens) / static_cast<double>(packing.length)
                                 : static_cast<double>(pack_documents(window, packing).size());
    window.clear();
    tokens = 0;
  }
  return rows;
}

}  // namespace

DataSample::DataSample(const DataOptions& options, const std::vector<FileSet>& sets,
                       std::optional<Tokenizer> tokenizer)
    : tokenizer_(std::move(tokenizer)) {
  const Column column = Column::from(options);
  const int64_t sampled_bytes = kSampledBytes / std::ssize(sets);
  for (const FileSet& set : sets) {
    std::vector<DataFile> whole_files = set.files;
    for (DataFile& file : whole_files)
      std::tie(file.first, file.end) = std::pair(0, DataFile().end);
    Reservoir sample(sampled_bytes,
                     options.model_reads_images ? sampled_bytes / kSampledImages : 1);
    const RecordCount count =
        count_set(whole_files, set, column, kCountedBytes / std::ssize(sets), sample);
    sources_.push_back({sample.take(), count.records, set.weight, is_megatron(set),
                        count.is_exact && sample.has_all()});
  }
}

DataSample::Extent DataSample::extent(const DataOptions& options) const {
  const PackingOptions& packing = options.packing;
  Extent whole;
  double turns = 0;  // In each, a source gives as many documents as its weight.
  for (const Source& source : sources_) {
    if (source.records.empty()) continue;
    const Encoding encoding(options, tokenizer_, source.is_megatron);
    std::vector<Tokens> documents(source.records.size());
    for_each_on_threads(std::ssize(documents), usable_cores(), [&](int64_t i) {
      try {
        documents[i] = encoding(source.records[i]);
      } catch (const Error&) {
      }
    });
    std::erase(documents, Tokens());
    Extent own;
    double rows = count_rows(documents, packing, own);
    // In a mixture, other sources fill a small one's last row.
    constexpr double kEnoughRows = 32;
    if (is_mixture() && rows > 0 && rows < kEnoughRows) {
      const auto copies = static_cast<int64_t>(kEnoughRows * static_cast<double>(packing.length) /
                                               std::max(1.0, own.tokens)) +
                          1;
      std::vector<Tokens> repeated;
      for (int64_t copy = 0; copy < copies; ++copy)
        repeated.insert(repeated.end(), documents.begin(), documents.end());
      Extent unused;
      rows = count_rows(repeated, packing, unused) / static_cast<double>(copies);
    }
    const double share = source.weight / static_cast<double>(source.records.size());
    whole.rows += share * rows;
    whole.tokens += share * own.tokens;
    whole.longest = std::max(whole.longest, own.longest);
    turns = std::max(turns, source.total_records / source.weight);
  }
  return {whole.rows * turns, whole.tokens * turns, whole.longest};
}

}  // namespace weft
