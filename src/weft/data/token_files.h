#pragma once

#include "weft/data/options.h"

namespace weft {

struct TokenFiles {
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t shards = 0;
};

// Writes a split's documents, whole, framed and in order, to a folder of Megatron's files, with
// their tokenizer. That is loaded only once the data is known to suit.
TokenFiles write_token_files(const DataOptions& options,
                             FunctionRef<std::optional<Tokenizer>()> find_tokenizer,
                             const std::string& folder, bool may_replace);

}  // namespace weft
