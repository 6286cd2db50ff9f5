#include "weft/data/catalog/catalog.h"

#include <algorithm>
#include <map>
#include <set>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/data/catalog/sources.h"
#include "weft/data/catalog/tokenizer_record.h"

namespace weft {
namespace {

enum class Slices { kApplied, kIgnored };

std::vector<FileSet> locate_data(const DataFiles& files, Split split, Slices slices) {
  const DataLocation& location = files.of(split);
  if (const auto* none = std::get_if<NoFiles>(&location.catalog)) {
    const std::string choice = none->cited.empty() ? "" : " for " + none->cited;
    if (split == Split::kTrain) {
      fail(
          "there is no training data{}; set grain_train_files to a glob of the files, or hf_path "
          "or dataset_name to a data set",
          choice);
    }
    fail(
        "there is no evaluation data{}; set grain_eval_files to a glob of the files, or {}, or "
        "turn evaluation off with eval_interval=-1",
        choice, kHoldOutAdvice);
  }
  const SplitSpec spec = parse_spec(location.spec);
  const DataQuery query = {location, split, slices == Slices::kApplied ? spec : spec.unsliced()};
  if (const auto* grain = std::get_if<GrainFiles>(&location.catalog))
    return find_grain(*grain, query);
  if (const auto* tfds = std::get_if<TfdsFiles>(&location.catalog))
    return {find_tfds(*tfds, query)};
  return {find_huggingface(std::get<HuggingFaceFiles>(location.catalog), query)};
}

// By each file's one spelling, the ranges of its records.
using RecordRanges = std::map<std::string, std::set<std::pair<int64_t, int64_t>>>;

RecordRanges ranges_of(const std::vector<FileSet>& sets) {
  RecordRanges ranges;
  for (const FileSet& set : sets) {
    for (const DataFile& file : set.files)
      ranges[canonical_path(file.path)].emplace(file.first, file.end);
  }
  return ranges;
}

std::optional<std::string> file_in_both(const RecordRanges& some, const RecordRanges& others) {
  for (const auto& [path, ranges] : some) {
    if (!others.contains(path)) continue;
    for (const auto& [first, end] : ranges) {
      for (const auto& other : others.at(path)) {
        if (std::max(first, other.first) < std::min(end, other.second)) return path;
      }
    }
  }
  return std::nullopt;
}

void require_unseen(const DataFiles& files, const std::vector<FileSet>& evaluated) {
  if (std::holds_alternative<NoFiles>(files.train.catalog)) return;
  const RecordRanges scored = ranges_of(evaluated);
  try {
    if (!file_in_both(scored, ranges_of(locate_data(files, Split::kTrain, Slices::kIgnored))))
      return;
  } catch (const Error&) {
    return;  // A job that only evaluates does not need the training files to be there.
  }
  const RecordRanges trained = ranges_of(locate_data(files, Split::kTrain, Slices::kApplied));
  const std::optional<std::string> path = file_in_both(scored, trained);
  const bool is_named =
      files.eval.is_for_evaluation || files.eval.spec.value == files.train.spec.value;
  if (!path || (is_named && scored == trained)) return;
  fail(
      "the evaluation data ({}) overlaps the training data ({}) in {}. Give evaluation files that "
      "training does not match, or {}. To score the training data, give the same value for both, "
      "or run `weft eval --train`",
      files.eval.cited, files.train.cited, *path, kHoldOutAdvice);
}

std::optional<TokenizerRecord> first_tokenizer_record(const DataFiles& files) {
  for (const Split split : {Split::kTrain, Split::kEval}) {
    if (!std::holds_alternative<GrainFiles>(files.of(split).catalog)) continue;
    const std::vector<TokenizerRecord> records =
        tokenizer_records(locate_data(files, split, Slices::kIgnored));
    if (!records.empty()) return records[0];
  }
  return std::nullopt;
}

std::optional<Tokenizer> load_expected(const ExpectedTokenizer& expected) {
  if (expected.location.empty()) return std::nullopt;
  try {
    return Tokenizer::load(expected.location);
  } catch (const Error& error) {
    if (expected.is_given) throw;
    log_warning("the token files cannot be compared with the model's tokenizer: {}", error.what());
    return std::nullopt;
  }
}

void require_one_tokenizer(const DataFiles& files, const std::vector<FileSet>& sets) {
  const std::vector<TokenizerRecord> records = tokenizer_records(sets);
  if (records.empty()) return;
  const auto require = [&](const Tokenizer& tokenizer, const std::string& name) {
    for (const TokenizerRecord& record : records) record.require_ids_of(tokenizer, name);
  };
  if (const std::optional<Tokenizer> expected = load_expected(files.tokenizer))
    return require(*expected, files.tokenizer.name);
  const TokenizerRecord first = first_tokenizer_record(files).value_or(records[0]);
  require(first.load(), "that of " + first.folder);
}

}  // namespace

int64_t FileSet::bytes() const {
  int64_t total = 0;
  for (const DataFile& file : files) total += file.size;
  return total;
}

std::vector<FileSet> find_data(const DataFiles& files) {
  std::vector<FileSet> sets = locate_data(files, files.split, Slices::kApplied);
  if (files.split == Split::kEval) require_unseen(files, sets);
  require_one_tokenizer(files, sets);
  return sets;
}

std::optional<Tokenizer> tokenizer_of_token_files(const DataFiles& files) {
  const std::optional<TokenizerRecord> record = first_tokenizer_record(files);
  return record ? std::optional(record->load()) : std::nullopt;
}

}  // namespace weft
