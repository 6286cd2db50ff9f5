#pragma once

#include <memory>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/checkpoint/reader.h"
#include "weft/models/decoder.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// A model with a KV cache, fed one document from its start.
class Generator {
 public:
  // Throws before it allocates if it would not fit. The weights start as zeros.
  Generator(const ModelOptions& model, int64_t max_length, Backend& backend);

  const Buffers& buffers() const { return buffers_; }

  // Those of the parameters that decoding uses, which multi-token prediction's are not.
  void load(const Checkpoint& checkpoint, std::vector<TensorSlot> slots) const;

  // Appends `tokens`, and gives the logits of the token after them.
  std::vector<float> feed(const Tokens& tokens);

 private:
  void run(Executable& executable, int64_t width, std::span<const int32_t> tokens);

  int64_t max_length_;
  int64_t length_ = 0;
  std::unique_ptr<Executable> prefill_;
  std::unique_ptr<Executable> single_;
  Buffers buffers_;
};

}  // namespace weft
