#include "weft/data/token_files.h"

#include "weft/base/error.h"
#include "weft/base/progress.h"
#include "weft/data/catalog/tokenizer_record.h"
#include "weft/data/formats/megatron.h"
#include "weft/data/stream/mixture.h"
#include "weft/io/upload.h"

namespace weft {
namespace {

constexpr std::string_view kShardStart = "tokens-";

void take_folder(const std::string& folder, bool may_replace) {
  const Strings names = list_directory(folder);
  // A tokenizer.model without either of these is the user's.
  const bool has_own_tokenizer =
      contains(names, kTokenRecordFile) || contains(names, kUnfinishedMark);
  for (const std::string& name : names) {
    const bool is_own =
        (name.starts_with(kShardStart) && (name.ends_with(".bin") || name.ends_with(".idx"))) ||
        (has_own_tokenizer && is_tokenizer_record(name));
    if (!is_own && name != kUnfinishedMark)
      fail("{} holds {}; choose an empty folder", folder, name);
    if (!may_replace) fail("{} has token files; choose another folder, or add --force", folder);
  }
  make_directories(folder);
  write_file(join_path(folder, kUnfinishedMark), "");
  for (const std::string& name : names) {
    if (name != kUnfinishedMark) remove_file(join_path(folder, name));
  }
}

}  // namespace

TokenFiles write_token_files(const DataOptions& options,
                             FunctionRef<std::optional<Tokenizer>()> find_tokenizer,
                             const std::string& folder, bool may_replace) {
  constexpr int64_t kShardTokens = int64_t{1} << 30;
  constexpr int64_t kShardDocuments = 1 << 22;
  const std::vector<FileSet> sets = find_data(options.files);
  if (options.examples)
    fail("token files hold documents, with no prompts or answers; set use_sft=false use_dpo=false");
  if (sets.size() > 1)
    fail("{} is a mixture; tokenize each source, and mix the folders", options.files.cited());
  if (is_megatron(sets[0])) fail("{} is token files already", options.files.cited());
  const std::optional<Tokenizer> tokenizer = find_tokenizer();
  Mixture documents(options, sets, tokenizer, {}, Processes::alone());
  if (documents.peek() == nullptr) fail("{}: every document is empty", options.files.cited());
  take_folder(folder, may_replace);
  if (tokenizer) record_tokenizer(folder, *tokenizer);

  TokenFiles written;
  ProgressBar bar("tokenizing");
  for (; documents.peek() != nullptr; ++written.shards) {
    const std::vector<int64_t> start = documents.position();
    bool is_again = false;
    retry_lost_upload([&] {
      if (std::exchange(is_again, true)) documents.seek(start);
      MegatronWriter shard(join_path(folder, fmt::format("{}{:05}", kShardStart, written.shards)),
                           options.vocab_size);
      while (shard.tokens() < kShardTokens && shard.documents() < kShardDocuments &&
             documents.peek() != nullptr) {
        shard.add(*documents.peek());
        documents.advance();
        if (shard.documents() % 256 == 0)
          bar.show(documents.progress(), fmt::format("{} tokens", written.tokens + shard.tokens()));
      }
      shard.finish();
      written.documents += shard.documents();
      written.tokens += shard.tokens();
    });
  }
  remove_file(join_path(folder, kUnfinishedMark));
  return written;
}

}  // namespace weft
