#pragma once

#include <optional>

#include "weft/data/options.h"

namespace weft {

class ExampleEncoder;

// Turns a split's records into the model's tokens. Any thread may use one.
class Encoding {
 public:
  // Throws if it needs a tokenizer and has none. Megatron's documents are taken as they are. A
  // legacy run cuts examples as the first release did.
  Encoding(const DataOptions& options, const std::optional<Tokenizer>& tokenizer, bool is_megatron,
           bool is_legacy = false, RowReading reading = RowReading::kEveryField);

  // Empty for an empty document, and for one that validation_fraction gives to the other split. An
  // example for fine-tuning gives TokenizedExample::to_words().
  Tokens operator()(Record record) const;

  std::optional<int32_t> bos() const { return framing_.bos; }

 private:
  std::optional<Tokenizer> tokenizer_;
  Split split_;
  double validation_fraction_;
  Framing framing_;
  std::shared_ptr<const ExampleEncoder> examples_;
};

// Whether the set is Megatron's files. Throws if only some are.
bool is_megatron(const FileSet& set);

}  // namespace weft
