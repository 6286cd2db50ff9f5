#pragma once

#include <atomic>

#include "weft/models/options.h"
#include "weft/runtime/packed_weights.h"

namespace weft {

class Runtime;

// How a model's parameters lie on a mesh, and in which formats. It needs no device.
struct WeightLayout {
  // One device's program, once it reads the weights as they are held.
  Program reading(const Program& program) const;
  // The same for a graph of whole tensors.
  Program program(const NamedTensors& outputs) const;
  Program initialization(int64_t seed) const {
    return program(initial_values(placement.parameters(), seed)).named("initialize");
  }

  ModelOptions model;
  Placement placement;
  PackedWeights matrices;
};

// One model's parameters on a runtime's devices. Jobs borrow their buffers, and take turns with
// them. They take no memory until they are lent or filled. Every process makes the same calls.
class Weights {
 public:
  Weights(Runtime& runtime, WeightLayout layout) : runtime_(runtime), layout_(std::move(layout)) {}
  Weights(const Weights&) = delete;

  Runtime& runtime() const { return runtime_; }
  const WeightLayout& layout() const { return layout_; }
  const Buffers& buffers() const { return buffers_; }
  std::vector<TensorSlot> slots() const;

  // It rises with each change, so that what was computed from older values can be dropped.
  int64_t version() const { return version_; }
  // For a job whose program has updated them in place.
  void note_update() { ++version_; }

  // Adds to `borrower` those that `program` uses, under the names of that group.
  void lend(const Program& program, Buffers& borrower, const std::string& group = kParameterGroup);

  void initialize(int64_t seed);
  // Adapters are not read, but start anew from the seed.
  void load(const Checkpoint& checkpoint, int64_t adapter_seed = 0);
  // Reshards, converts and packs on the devices. `source` has the same mesh and these parameters.
  void assign_from(Weights& source);

 private:
  Runtime& runtime_;
  WeightLayout layout_;
  Buffers buffers_;
  std::atomic<int64_t> version_ = 0;
};

}  // namespace weft
