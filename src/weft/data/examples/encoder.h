#pragma once

#include "weft/data/options.h"

namespace weft {

// Makes tokens of an example, and cuts them to a row's length. Any thread may use one.
class ExampleEncoder {
 public:
  // `framing` is for examples of plain text. A conversation gets what its template writes.
  // A legacy run is one that was begun when every pair was cut at fixed places, and it keeps them.
  // Likewise `keeps_scoring` is for one begun before templates were fitted to conversations.
  ExampleEncoder(const ExampleOptions& options, const Tokenizer& tokenizer, const Framing& framing,
                 bool is_legacy = false, bool keeps_scoring = false);

  // Errors give the example's file and line.
  TokenizedExample operator()(const Example& example) const;

 private:
  TokenizedExample encode(const Example& example) const;
  std::vector<TokenSequence> of_texts(const Example& example) const;
  TokenSequence of_messages(const Example& example, size_t answer) const;
  void add_images(const Example& example, TokenizedExample& tokenized) const;
  int64_t start_of_pair(const TokenizedExample& pair) const;
  void truncate(TokenizedExample& tokenized) const;

  ExampleOptions options_;
  Tokenizer tokenizer_;
  Framing framing_;
  std::optional<ChatTemplate> template_;
  std::string template_obstacle_;  // Why there is none.
  std::optional<ImageMarkers> markers_;
  bool keeps_scoring_;
  bool cuts_every_pair_;
  int64_t prompt_length_;  // Of a pair that does not fit.
};

}  // namespace weft
