#pragma once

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
  int64_t documents() const { return documents_; }
  void add(const Tokens& document);
  void finish();

 private:
  struct BufferedFile {
    void append(std::string_view bytes);
    const File& flushed();

    File file;
    std::string pending;
  };

  std::string prefix_;
  size_t token_bytes_;
  BufferedFile values_;
  BufferedFile sizes_ = {File::scratch()};  // The index starts with their count.
  int64_t documents_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace weft
