#include "weft/checkpoint/fingerprint.h"

#include <algorithm>

#include "weft/base/checksum.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/locations.h"

namespace weft {
namespace {

std::string checksum_of_tensor(TensorStore& store, const NamedShape& tensor) {
  constexpr int64_t kSliceBytes = 96 << 20;
  // A tensor that is one chunk of floats need not be read.
  if (const TensorRecord* record = store.record(tensor.name); record && !record->quantization) {
    const Chunk& chunk = record->chunks[0];
    if (chunk.box.shape == tensor.shape && !chunk.checksum.empty()) return chunk.checksum;
  }
  RunningChecksum sum;
  for_each_slice(tensor.whole(), 0, kSliceBytes, [&](const Box& box) {
    const std::vector<float> values = store.read_box(tensor.name, box);
    sum.add(std::as_bytes(std::span(values)));
  });
  return to_hex(sum.value());
}

// Of a row of each of the first matrices. It is all that the first adapters recorded.
std::string sampled_fingerprint(TensorStore& store) {
  constexpr size_t kMostSampled = 16;
  std::vector<NamedShape> matrices;
  std::ranges::copy_if(store.tensors, std::back_inserter(matrices), [](const NamedShape& tensor) {
    return tensor.name.starts_with("decoder.") && tensor.name.ends_with(".kernel");
  });
  std::ranges::sort(matrices, {}, &NamedShape::name);
  RunningChecksum sum;
  for (const NamedShape& matrix :
       std::span(matrices).first(std::min(kMostSampled, matrices.size()))) {
    Box row = matrix.whole();
    if (row.elements() == 0) continue;
    if (!row.shape.empty()) row.shape[0] = 1;
    const std::vector<float> values = store.read_box(matrix.name, row);
    sum.add(std::as_bytes(std::span(values)));
  }
  return to_hex(sum.value());
}

}  // namespace

// A sum, so that it does not depend on the tensors' order, nor on who read which.
std::string checksum_of_tensors(TensorStore& store, const std::vector<NamedShape>& tensors,
                                Processes& processes) {
  const Strings shares = processes.gather_results(Channel::kMain, [&] {
    const auto edge = [&](int rank) { return tensors.size() * rank / processes.size(); };
    uint64_t sum = 0;
    for (size_t i = edge(processes.rank()); i < edge(processes.rank() + 1); ++i)
      sum += checksum(tensors[i].name + ' ' + checksum_of_tensor(store, tensors[i]));
    return std::to_string(sum);
  });
  uint64_t total = 0;
  for (const std::string& share : shares) total += std::stoull(share);
  return to_hex(total);
}

std::vector<NamedShape> weights_in(const TensorStore& store, bool of_vision) {
  std::vector<NamedShape> weights;
  std::ranges::copy_if(store.tensors, std::back_inserter(weights), [&](const NamedShape& tensor) {
    return !tensor.is_optimizer_state() && tensor.is_of_vision() == of_vision;
  });
  return weights;
}

WeightsIdentity describe_base(const Checkpoint& checkpoint, bool sees, Processes& processes) {
  TensorStore& store = checkpoint.store();
  return {absolute_path(checkpoint.path()), sampled_fingerprint(store),
          checksum_of_tensors(store, weights_in(store), processes),
          sees ? checksum_of_tensors(store, weights_in(store, true), processes) : ""};
}

bool is_base(const WeightsIdentity& base, const Checkpoint& checkpoint, Processes& processes) {
  TensorStore& store = checkpoint.store();
  if (base.checksum.empty())
    return base.fingerprint.empty() || base.fingerprint == sampled_fingerprint(store);
  // A copy may leave the tower out, and then serves for text.
  const std::vector<NamedShape> tower = weights_in(store, true);
  return base.checksum == checksum_of_tensors(store, weights_in(store), processes) &&
         (base.vision_checksum.empty() || tower.empty() ||
          base.vision_checksum == checksum_of_tensors(store, tower, processes));
}

}  // namespace weft
