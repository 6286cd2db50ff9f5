#pragma once

#include <memory>

#include "weft/base/text.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// One format's way between text and ids. Errors leave it to the caller to name the file.
class Codec {
 public:
  virtual ~Codec() = default;

  virtual Tokens encode(std::string_view text) const = 0;
  // Every token is below `size`.
  virtual std::string decode(const Tokens& tokens) const = 0;
  virtual std::string token_bytes(int32_t token) const = 0;
  // Files from which Transformers makes the same tokenizer.
  virtual NamedFiles transformers_files() const = 0;
  // Each id's token, as those files spell it. Empty for an id that has none.
  virtual Strings spellings() const = 0;

  std::string type;  // As in tokenizer_type.
  int64_t size = 0;
  std::optional<int32_t> bos;
  std::optional<int32_t> eos;
  Tokens other_stops;
  Tokens special;
  bool prompts_start_with_bos = true;
};

// Of whichever format the contents show.
std::unique_ptr<Codec> read_codec(std::string_view contents);

std::unique_ptr<Codec> read_sentencepiece(std::string_view contents);

bool looks_like_tiktoken(std::string_view contents);
std::unique_ptr<Codec> read_tiktoken(std::string_view contents);

// Of a tokenizer.json, or of a bundle.
std::unique_ptr<Codec> read_huggingface(std::string_view contents);

}  // namespace weft
