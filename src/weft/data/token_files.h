#pragma once

#include "weft/data/record.h"

namespace weft {

struct TokenFiles {
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t shards = 0;
};

// Writes a split's documents, whole, framed and in order, to a folder of Megatron's files, with
// their tokenizer.
TokenFiles write_token_files(const Config& config, Split split, const std::string& folder,
                             bool may_replace);

}  // namespace weft
