#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace weft {

// A set of tokens: bit t % 32 of word t / 32 stands for token t.
struct TokenMask {
  static constexpr int32_t kWordBits = 32;

  static constexpr int64_t words_for(int64_t tokens) {
    return (tokens + kWordBits - 1) / kWordBits;
  }

  bool empty() const {
    return std::ranges::all_of(words, [](uint32_t word) { return word == 0; });
  }
  bool has(int32_t token) const { return (words[token / kWordBits] & bit_of(token)) != 0; }
  void set(int32_t token, bool is_member) {
    uint32_t& word = words.at(token / kWordBits);
    word = is_member ? word | bit_of(token) : word & ~bit_of(token);
  }

  std::vector<uint32_t> words;

 private:
  static uint32_t bit_of(int32_t token) { return uint32_t{1} << (token % kWordBits); }
};

}  // namespace weft
