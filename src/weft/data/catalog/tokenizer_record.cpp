#include "weft/data/catalog/tokenizer_record.h"

#include <algorithm>
#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/tokenizer/comparison.h"

namespace weft {
namespace {

constexpr const char* kRecordedTokenizerFile = "tokenizer.model";
constexpr const char* kTokenFilesFormat = "weft-tokens";
constexpr int kTokenFilesVersion = 2;

std::string checksum_of(const std::string& contents) { return to_hex(checksum(contents)); }

TokenizerRecord read_tokenizer_record(const std::string& folder) {
  const std::string path = join_path(folder, kTokenRecordFile);
  const Json facts = read_json(path);
  const auto field = [&](const char* name) {
    return facts.is_object() ? facts.value(name, Json()) : Json();
  };
  if (field("version").is_number() && field("version") > kTokenFilesVersion)
    fail("{} is of version {}; use a newer Weft", path, dump_json(field("version")));
  if (field("format") != kTokenFilesFormat || !field("tokenizer_checksum").is_string())
    fail("{} is damaged; restore it, or run `weft data tokenize` again", path);
  return {folder, field("tokenizer_checksum").get<std::string>()};
}

}  // namespace

Tokenizer TokenizerRecord::load() const {
  const std::string path = join_path(folder, kRecordedTokenizerFile);
  std::string contents = is_file(path) ? read_file(path, kMaxTokenizerBytes) : "";
  if (checksum_of(contents) != checksum) {
    fail(
        "{} is missing, or is not what made the token files beside it; restore it, or run `weft "
        "data tokenize` again",
        path);
  }
  return {std::move(contents), path};
}

void TokenizerRecord::require_ids_of(const Tokenizer& tokenizer, const std::string& name) const {
  if (checksum_of(tokenizer.file_contents()) == checksum) return;
  const std::optional<std::string> difference = id_difference(load(), tokenizer);
  if (!difference) return;
  fail(
      "the tokenizer that made the token files in {0} is not {1}: {2}. Run `weft data tokenize` "
      "again with the run's tokenizer, or set tokenizer_path={3}, with override_tokenizer=true if "
      "the model has another of its own",
      folder, name, *difference, join_path(folder, kRecordedTokenizerFile));
}

void record_tokenizer(const std::string& folder, const Tokenizer& tokenizer) {
  write_file(join_path(folder, kRecordedTokenizerFile), tokenizer.file_contents());
  const Json facts = {{"format", kTokenFilesFormat},
                      {"version", kTokenFilesVersion},
                      {"tokenizer_checksum", checksum_of(tokenizer.file_contents())}};
  write_file(join_path(folder, kTokenRecordFile), dump_json(facts, 1) + '\n');
}

bool is_tokenizer_record(const std::string& path) {
  return contains({kTokenRecordFile, kRecordedTokenizerFile}, base_name(path));
}

std::vector<TokenizerRecord> tokenizer_records(const std::vector<FileSet>& sets) {
  std::vector<TokenizerRecord> records;
  std::set<std::string> folders;
  for (const FileSet& set : sets) {
    for (const DataFile& file : set.files) {
      if (file.format != Format::kMegatron) continue;
      // A shard that is linked into another folder keeps its own folder's record.
      for (const std::string& folder :
           {parent_of(file.path), parent_of(canonical_path(file.path))}) {
        if (!folders.insert(folder).second || !is_file(join_path(folder, kTokenRecordFile)))
          continue;
        TokenizerRecord record = read_tokenizer_record(folder);
        if (std::ranges::count(records, record.checksum, &TokenizerRecord::checksum) == 0)
          records.push_back(std::move(record));
      }
    }
  }
  return records;
}

}  // namespace weft
