#include "weft/decode/generator.h"

#include <algorithm>

#include "weft/backend/memory_need.h"
#include "weft/base/error.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

constexpr int64_t kPrefillChunk = 64;

std::string tokens_buffer(int64_t width) { return "tokens/" + std::to_string(width); }

// Reads `width` tokens from position "start" on, and gives the logits at index "last" of them.
Program decoding_program(const ModelOptions& model, int64_t width, int64_t capacity) {
  const Shape shape = {kBatch(1), kLength(width)};
  const Tensor start = input("start", {DType::kInt32, {}});
  const TokenPlaces places = {broadcast_to(scalar(1, DType::kInt32), shape),
                              broadcast_to(start + iota(kLength(width)), shape)};
  const Tensor last = input("last", {DType::kInt32, {}});
  const DecoderOutputs out =
      trace_decoder(model, {input(tokens_buffer(width), {DType::kInt32, shape}), places,
                            KvCache{capacity, start, last + 1}});
  NamedTensors outputs = out.variables.state_updates;
  outputs["logits"] = out.logits(pick(out.hidden, kLength, last));
  return Program(outputs).named(width == 1 ? "generate" : "prefill");
}

}  // namespace

Generator::Generator(const ModelOptions& model, int64_t max_length, Backend& backend)
    : max_length_(max_length) {
  // A chunk's padding is cached too. It lands in later slots, which later tokens overwrite.
  const int64_t capacity = max_length + kPrefillChunk;
  const Program prefill = decoding_program(model, kPrefillChunk, capacity);
  const Program single = decoding_program(model, 1, capacity);
  prefill_ = backend.compile(prefill);
  single_ = backend.compile(single);
  MemoryNeed need;
  need.add(prefill, *prefill_);
  need.add(single, *single_);
  need.require_fits(backend.available_bytes(), "A smaller max_target_length shrinks the cache.");
  backend.allocate_missing(prefill, buffers_);
  backend.allocate_missing(single, buffers_);
}

void Generator::load(const Checkpoint& checkpoint, std::vector<TensorSlot> slots) const {
  for (TensorSlot& slot : slots) {
    if (!buffers_.contains(slot.buffer)) slot.pieces.clear();
  }
  checkpoint.load_parameters(slots, buffers_);
}

std::vector<float> Generator::feed(const Tokens& tokens) {
  if (tokens.empty() || length_ + std::ssize(tokens) > max_length_) {
    fail("{} tokens cannot follow {} in a cache of {}", tokens.size(), length_, max_length_);
  }
  for (std::span<const int32_t> rest = tokens; !rest.empty();) {
    const auto part = rest.first(std::min<size_t>(rest.size(), kPrefillChunk));
    part.size() == 1 ? run(*single_, 1, part) : run(*prefill_, kPrefillChunk, part);
    rest = rest.subspan(part.size());
  }
  return buffers_.at("logits")->values<float>();
}

void Generator::run(Executable& executable, int64_t width, std::span<const int32_t> tokens) {
  Tokens padded(tokens.begin(), tokens.end());
  padded.resize(width);
  buffers_.at(tokens_buffer(width))->assign(padded);
  buffers_.at("last")->assign(Tokens{static_cast<int32_t>(tokens.size()) - 1});
  if (buffers_.contains("start"))
    buffers_.at("start")->assign(Tokens{static_cast<int32_t>(length_)});
  executable.run(buffers_);
  length_ += std::ssize(tokens);
}

}  // namespace weft
