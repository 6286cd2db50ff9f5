#pragma once

#include "weft/graph/tensor.h"

namespace weft::xla {

// A batch's documents as cuDNN wants them: numbered through all rows, with the unused places last.
// In each row the segments must count from 1, in order, before any padding.
class CudnnDocuments {
 public:
  // `segments` is [batch, length].
  CudnnDocuments(const Tensor& segments, int64_t per_row);

  Tensor lengths() const;
  // Each one's first token, counted through the batch. The unused start at its end.
  Tensor starts() const;

  // cuDNN's statistics are [documents, heads, position in the document].
  Shape statistics_shape(Dim heads) const;
  // From [batch, heads, length] and back. What no token stands for is finite, and meaningless.
  Tensor by_document(const Tensor& statistics) const;
  Tensor by_token(const Tensor& statistics) const;

 private:
  Tensor first_tokens(Dim documents) const;

  Dim batch_;
  Dim length_;
  int64_t per_row_;
  Dim documents_;
  Tensor tokens_;  // Each one's index in the batch.
  Tensor owners_;  // Each token's document, or -1.
};

}  // namespace weft::xla
