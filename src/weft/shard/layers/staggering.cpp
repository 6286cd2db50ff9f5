// XLA's scheduler sees only dependences. A collective whose operand passes one barrier, and whose
// result passes the next, has exactly one layer's work to hide behind.

#include <algorithm>
#include <utility>

#include "weft/shard/layers/parts.h"

namespace weft {
namespace {

class Staggerer {
 public:
  Staggerer(const Tensors& outputs, const std::vector<WrittenLayer>& layers, TensorMap given)
      : outputs_(outputs),
        layers_(layers),
        built_(std::move(given)),
        nodes_(schedule(outputs, [&](const Tensor& x) { return built_.contains(x); })),
        needed_(nodes_.begin(), nodes_.end()) {}

  Tensors run() {
    std::unordered_map<Tensor, int, TensorHash> layer_at;
    std::unordered_map<Tensor, int, TensorHash> ending_at;
    Tensors reductions;
    for (int i = 0; i < std::ssize(layers_); ++i) {
      if (layers_[i].barrier) layer_at[layers_[i].barrier] = i;
      for (const Tensor& matmul : layers_[i].last_matmul) ending_at[matmul] = i;
      if (layer(i + 1).barrier)
        reductions.insert(reductions.end(), layers_[i].reductions.begin(),
                          layers_[i].reductions.end());
    }
    // These are built when something asks for them.
    const TensorSet postponed = downstream_of(reductions, outputs_);
    for (int i = 0; i < std::ssize(layers_) && !layers_[i].barrier; ++i) begun_.push_back(i);
    for (const Tensor& first : nodes_) {
      if (const auto found = layer_at.find(first); found != layer_at.end()) {
        start_collectives();
        build_barrier(found->second);
        begun_.push_back(found->second);
      } else if (!postponed.contains(first)) {
        if (is_matmul(first.node())) start_collectives();
        build({first});
        if (ending_at.contains(first)) finish_fetches(first, ending_at.at(first) + 1);
      }
    }
    start_collectives();
    return replay_into(outputs_, built_);
  }

 private:
  const WrittenLayer& layer(int index) const {
    static const WrittenLayer kNone;
    return index >= 0 && index < std::ssize(layers_) ? layers_[index] : kNone;
  }

  // Whatever passes a barrier is computed, even if nothing reads it.
  Tensors only_needed(Tensors values) const {
    std::erase_if(values, [&](const Tensor& x) { return !needed_.contains(x.sibling(0)); });
    return values;
  }

  Tensors build(const Tensors& values) { return replay_into(only_needed(values), built_); }

  // They come after the collectives that a layer's first matmul waits for, which share their links.
  void start_collectives() {
    for (const int index : std::exchange(begun_, {})) {
      build(layer(index + 1).fetched);
      build(layer(index - 1).reduced);
    }
  }

  // The scheduler starts a collective as late as it can, which might be after the last matmul.
  void finish_fetches(const Tensor& matmul, int index) {
    Tensors passing = only_needed(layer(index).fetched);
    if (passing.empty()) return;
    passing.insert(passing.begin(), matmul);
    const Tensors passed = emit(op::Barrier{}, replay_into(passing, built_));
    for (size_t i = 0; i < passing.size(); ++i) built_[passing[i]] = passed[i];
  }

  void build_barrier(int index) {
    const Tensor& barrier = layers_[index].barrier;
    const size_t own = barrier.node().inputs.size();
    Tensors passing = barrier.node().inputs;
    Tensors added;
    for (const Tensors* values :
         {&layer(index + 1).fetch_sources, &layer(index - 1).computed, &layer(index - 2).reduced}) {
      for (const Tensor& x : only_needed(*values)) {
        added.push_back(x);
        if (std::ranges::find(passing, x) == passing.end()) passing.push_back(x);
      }
    }
    const Tensors operands = replay_into(passing, built_);
    const AttributedTo source(barrier.node().provenance);
    const Tensors passed = emit(op::Barrier{}, operands);
    for (size_t i = 0; i < own; ++i) built_[barrier.sibling(static_cast<int>(i))] = passed[i];
    for (const Tensor& x : added)
      built_[x] = passed[std::ranges::find(passing, x) - passing.begin()];
  }

  const Tensors& outputs_;
  const std::vector<WrittenLayer>& layers_;
  TensorMap built_;
  Tensors nodes_;
  TensorSet needed_;
  std::vector<int> begun_;  // The layers whose neighbours' collectives have yet to start.
};

}  // namespace

Tensors with_staggered_collectives(const Tensors& outputs, const std::vector<WrittenLayer>& layers,
                                   TensorMap given) {
  return Staggerer(outputs, layers, std::move(given)).run();
}

}  // namespace weft
