#include "weft/data/examples/tokenized_example.h"

#include <cstring>

#include "weft/base/arithmetic.h"

namespace weft {

Tokens TokenizedExample::to_words() const {
  Tokens words = {tiles, dropped_tokens, static_cast<int32_t>(sequences.size())};
  for (const TokenSequence& sequence : sequences) {
    words.push_back(static_cast<int32_t>(sequence.tokens.size()));
    words.insert(words.end(), sequence.tokens.begin(), sequence.tokens.end());
    words.insert(words.end(), sequence.roles.begin(), sequence.roles.end());
  }
  for (const std::string& image : images) {
    words.push_back(static_cast<int32_t>(image.size()));
    const size_t first = words.size();
    words.resize(first + ceil_div(std::ssize(image), sizeof(int32_t)));
    std::memcpy(words.data() + first, image.data(), image.size());
  }
  return words;
}

TokenizedExample TokenizedExample::from_words(const Tokens& words) {
  TokenizedExample example = {.sequences = std::vector<TokenSequence>(words[2]),
                              .tiles = words[0],
                              .dropped_tokens = words[1]};
  const int32_t* next = words.data() + 3;
  for (TokenSequence& sequence : example.sequences) {
    const int64_t count = *next++;
    sequence = {{next, next + count}, {next + count, next + 2 * count}};
    next += 2 * count;
  }
  while (next < words.data() + words.size()) {
    const int64_t bytes = *next++;
    example.images.emplace_back(reinterpret_cast<const char*>(next), bytes);
    next += ceil_div(bytes, sizeof(int32_t));
  }
  return example;
}

}  // namespace weft
