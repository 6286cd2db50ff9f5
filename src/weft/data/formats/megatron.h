#pragma once

#include <deque>

#include "weft/data/record.h"
#include "weft/io/file.h"

// Megatron's pair of files: a .bin of token ids, and an .idx of where each sequence lies in it.
namespace weft {

// In a folder of token files, until the last of them is written.
inline constexpr const char* kUnfinishedMark = "UNFINISHED";

int64_t count_megatron_documents(const DataFile& file);

class MegatronWriter {
 public:
  // `prefix` lacks the .bin or .idx.
  MegatronWriter(const std::string& prefix, int64_t vocab_size);

  int64_t tokens() const { return tokens_; }
  int64_t documents() const { return std::ssize(sizes_); }
  void add(const Tokens& document);
  void finish();

 private:
  // By way of `pending_`.
  void append(const File& file, std::string_view bytes);

  std::string prefix_;
  size_t token_bytes_;
  File values_;
  std::string pending_;
  std::deque<int32_t> sizes_;
  int64_t tokens_ = 0;
};

}  // namespace weft
