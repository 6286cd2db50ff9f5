#pragma once

#include "weft/base/function_ref.h"
#include "weft/chat/transcript.h"
#include "weft/data/examples/tokenized_example.h"

namespace weft {

int64_t common_start(const Tokens& a, const Tokens& b);

// The tokens of the whole text, each with its role. One that lies across the start of a scored
// span is scored, and one across its end is not. `encode` gets the text about twice.
TokenSequence tokenize_transcript(const Transcript& transcript, const Tokenizer& tokenizer,
                                  FunctionRef<Tokens(std::string_view)> encode);

}  // namespace weft
