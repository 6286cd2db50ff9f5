#pragma once

#include <array>
#include <set>

#include "weft/tokenizer/huggingface/stages.h"
#include "weft/tokenizer/token_table.h"

namespace weft::huggingface {

// Tokens that are found in a text before the model sees it: the leftmost first, and the longest.
class AddedTokens {
 public:
  // `spec` is the token's entry in tokenizer.json.
  void add(const std::string& text, int32_t id, const Json& spec);

  // Appends those that it finds to `tokens`, and gives `visit` the texts around them, in order.
  void split(std::string_view text, bool is_start, Tokens& tokens, WordVisitor visit) const;

 private:
  struct Token {
    int32_t id;
    size_t bytes;
    bool is_single_word;
    bool takes_space_before;
    bool takes_space_after;
  };

  const Token* longest_at(std::string_view text) const;

  std::vector<Token> tokens_;
  TokenTable places_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // By first byte.
};

}  // namespace weft::huggingface
