#include "weft/nn/sequence.h"

#include "weft/graph/ops.h"

namespace weft {

Tensor of_keys(const Scope& scope, const std::string& name, const Tensor& fresh,
               const Sequence& sequence) {
  Tensor keys = rename(fresh, kLength, kKvLength);
  if (!sequence.cache) return keys;
  const Shape all = keys.shape().replaced(kKvLength, {kKvLength(sequence.cache->capacity)});
  return scope.update_state(name, {keys.dtype(), all}, [&](const Tensor& old) {
    return update_slice(old, kKvLength, keys, sequence.cache->start);
  });
}

// Slots not yet written lie in the future, so the causal mask hides them.
TokenPlaces key_places(const Sequence& sequence) {
  if (sequence.cache) return {scalar(1, DType::kInt32), iota(kKvLength(sequence.cache->capacity))};
  return {rename(sequence.places.segments, kLength, kKvLength),
          rename(sequence.places.positions, kLength, kKvLength)};
}

}  // namespace weft
