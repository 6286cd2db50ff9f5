#pragma once

#include "weft/base/text.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// Byte-pair encoding that falls back to bytes, so any text survives a round trip. A small corpus
// may give fewer than `vocab_size` tokens.
Tokenizer train_tokenizer(const Strings& documents, int64_t vocab_size);

}  // namespace weft
