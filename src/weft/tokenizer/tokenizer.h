#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace weft {

using Tokens = std::vector<int32_t>;

inline constexpr int64_t kMaxTokenizerBytes = int64_t{256} << 20;

// The tokens that frame a document, where they are wanted.
struct Framing {
  std::optional<int32_t> bos;
  std::optional<int32_t> eos;

  // Adds each to the end that lacks it.
  Tokens apply(Tokens tokens) const;
};

// A SentencePiece model. Copies are cheap, and any thread may use one.
class Tokenizer {
 public:
  static Tokenizer load(const std::string& path);
  // `name` is for messages.
  Tokenizer(std::string file_contents, std::string name);

  const std::string& file_contents() const { return *contents_; }
  int64_t size() const;
  std::optional<int32_t> eos() const;
  // Throws if the tokenizer lacks a token that is asked for.
  Framing framing(bool add_bos, bool add_eos) const;
  // Throws if a model with this vocabulary cannot hold every token.
  void check_fits(int64_t vocab_size) const;

  Tokens encode(std::string_view text) const;
  std::string decode(const Tokens& tokens) const;

 private:
  std::string name_;
  std::shared_ptr<const std::string> contents_;
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
};

// Whole numbers between spaces or commas, with or without brackets.
Tokens parse_token_ids(std::string_view text);

}  // namespace weft
