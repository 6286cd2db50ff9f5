// Megatron's documents as stored records, whose bytes are 32-bit ids. A share counts the documents
// of the file's slice.
#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/formats/formats.h"
#include "weft/data/formats/megatron.h"

namespace weft {
namespace {

class MegatronScanner final : public Scanner {
 public:
  explicit MegatronScanner(const Scan& scan)
      : wanted_(*scan.part.file),
        first_(wanted_.first),
        used_(std::max<int64_t>(
            0, std::min(wanted_.end, count_megatron_documents(wanted_)) - first_)) {
    if (scan.column.examples)
      fail("{} holds token ids, and not prompts with answers", wanted_.path);
    const auto at = [&](Share share) { return rescale(share, used_, kWholeShare); };
    wanted_.end = first_ + std::min(scan.part.end_of(used_), at(scan.range.to) + 1);
    next_ = std::max(scan.cursor.record,
                     first_ + std::max(scan.part.first_of(used_), at(scan.range.from)));
    wanted_.first = std::min(next_, wanted_.end);
    // An id outside the vocabulary spoils only its own document, so parsing looks for that.
    reader_ = open_megatron({&wanted_}, {"", false, std::numeric_limits<int32_t>::max()}, {});
  }

  std::optional<StoredRecord> next() override {
    record_ = reader_->next();
    if (!record_) return std::nullopt;
    const Share before = share();
    return StoredRecord{
        {reinterpret_cast<const char*>(record_->ids.data()), record_->ids.size() * sizeof(int32_t)},
        {.number = next_++},
        before};
  }

  Cursor cursor() const override { return {0, next_}; }
  Share share() const override { return share_of(next_ - first_, used_); }

 private:
  DataFile wanted_;
  int64_t first_;
  int64_t used_;
  int64_t next_;
  std::unique_ptr<RecordReader> reader_;
  std::optional<Record> record_;
};

}  // namespace

std::unique_ptr<Scanner> scan_megatron(File /*file*/, const Scan& scan) {
  return std::make_unique<MegatronScanner>(scan);
}

Record parse_megatron_ids(std::string_view bytes, const Column& column) {
  Tokens ids(bytes.size() / sizeof(int32_t));
  bytes.copy(reinterpret_cast<char*>(ids.data()), ids.size() * sizeof(int32_t));
  const auto is_known = [&](int32_t id) { return id < column.vocab_size; };
  if (std::ranges::all_of(ids, is_known)) return {"", std::move(ids)};
  return Column{column.name, false, column.vocab_size, column.split}.of_ids(
      std::vector<int64_t>(ids.begin(), ids.end()));
}

}  // namespace weft
