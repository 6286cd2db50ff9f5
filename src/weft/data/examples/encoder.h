#pragma once

#include "weft/chat/chat_template.h"
#include "weft/data/examples/example.h"
#include "weft/data/record.h"
#include "weft/image/markers.h"

namespace weft {

// Makes tokens of an exchange, and cuts them to a row's length. Any thread may use one.
class ExampleEncoder {
 public:
  // `framing` is for exchanges of plain text. A conversation gets what its template writes.
  ExampleEncoder(const Config& config, const Tokenizer& tokenizer, const Framing& framing);

  // Errors give the exchange's file and line.
  Example operator()(const Exchange& exchange) const;

 private:
  Example encode(const Exchange& exchange) const;
  std::vector<Example::Sequence> of_texts(const Exchange& exchange) const;
  Example::Sequence of_messages(const Exchange& exchange, size_t answer) const;
  void add_images(const Exchange& exchange, Example& example) const;
  void truncate(Example& example) const;

  Tokenizer tokenizer_;
  Framing framing_;
  std::optional<ChatTemplate> template_;
  std::string template_obstacle_;  // Why there is none.
  std::optional<ImageMarkers> markers_;
  bool scores_prompts_;
  int64_t length_;
  int64_t prompt_length_;  // Of a pair.
};

}  // namespace weft
