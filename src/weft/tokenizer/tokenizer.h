#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

class Codec;

using Tokens = std::vector<int32_t>;
using NamedFiles = std::map<std::string, std::string>;

inline constexpr int64_t kMaxTokenizerBytes = int64_t{256} << 20;

// The tokens that frame a document, where they are wanted.
struct Framing {
  std::optional<int32_t> bos;
  std::optional<int32_t> eos;

  // Adds each to the end that lacks it.
  Tokens apply(Tokens tokens) const;
};

// A SentencePiece, tiktoken or Hugging Face tokenizer, as its contents show. Copies are cheap, and
// any thread may use one.
class Tokenizer {
 public:
  // Of a file, a folder, or a repository of the Hub.
  static Tokenizer load(const std::string& path);
  // `name` is for messages.
  Tokenizer(std::string file_contents, std::string name);

  // One file, in which several are bundled if need be, that makes this tokenizer again.
  const std::string& file_contents() const { return *contents_; }
  // Files from which Transformers makes the same tokenizer.
  NamedFiles transformers_files() const;
  // As in tokenizer_type.
  const std::string& type() const;
  int64_t size() const;
  std::optional<int32_t> bos() const;
  std::optional<int32_t> eos() const;
  // Whether its makers put BOS before a prompt.
  bool prompts_start_with_bos() const;
  bool ends_generation(int32_t token) const;
  // All for which that holds, in rising order.
  Tokens stop_tokens() const;
  // Those that its makers mark as no part of any text, such as BOS and the marks of a turn.
  const Tokens& special_tokens() const;
  // The same tokenizer, whose generation also ends at `tokens`. Its files say so.
  Tokenizer with_stop_tokens(const Tokens& tokens) const;
  // Throws if the tokenizer lacks a token that is asked for.
  Framing framing(bool add_bos, bool add_eos) const;
  // Throws if a model with this vocabulary cannot hold every token.
  void check_fits(int64_t vocab_size) const;

  Tokens encode(std::string_view text) const;
  std::string decode(const Tokens& tokens) const;
  // What a token adds to a text, which may be a part of a character.
  std::string token_bytes(int32_t token) const;

 private:
  std::string name_;
  std::shared_ptr<const std::string> contents_;
  std::shared_ptr<const Codec> codec_;
  Tokens other_stops_;  // The codec's, or those of with_stop_tokens().
};

// Whole numbers between spaces or commas, with or without brackets.
Tokens parse_token_ids(std::string_view text);

}  // namespace weft
