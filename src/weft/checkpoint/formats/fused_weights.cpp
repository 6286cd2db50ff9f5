#include <algorithm>
#include <array>

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/stores.h"

namespace weft {
namespace {

constexpr std::array<const char*, 3> kProjections = {"query", "key", "value"};

// A tensor that is made of runs of others along one axis.
struct Regrouped {
  // Either side may lack the axis, and then has one index on it.
  enum class Lacking { kNeither, kTensor, kSource };
  struct Run {
    std::string source;
    int64_t from;
    int64_t to;
    int64_t count;
  };

  int64_t axis;
  Lacking lacking;
  std::vector<Run> runs;
};

// Such as decoder.layers_0.mlp. + wi + .kernel
struct LayerTensor {
  explicit LayerTensor(const NamedShape& tensor) : shape(tensor.shape) {
    Strings levels = split(tensor.name, '.');
    if (levels.size() < 3 || !contains({"kernel", "bias"}, levels.back())) return;
    leaf = '.' + levels.back();
    layer = levels.end()[-2];
    owner = tensor.name.substr(0, tensor.name.size() - layer.size() - leaf.size());
    axis = leaf == ".kernel" ? 1 : 0;
  }

  std::string name(const std::string& other_layer) const { return owner + other_layer + leaf; }
  int64_t output_axes() const { return std::ssize(shape) - axis; }

  std::vector<int64_t> shape;
  std::string owner;
  std::string layer;
  std::string leaf;
  int64_t axis = 0;  // The first of the outputs'.
};

class Unfused final : public TensorStore {
 public:
  Unfused(std::unique_ptr<TensorStore> store, FunctionRef<int64_t()> head_shards)
      : store_(std::move(store)) {
    for (const NamedShape& tensor : store_->tensors) shapes_[tensor.name] = tensor.shape;
    const bool is_gpt3 = shapes_.contains("decoder.layers_0.pre_self_attention_norm.bias");
    for (const NamedShape& tensor : store_->tensors) {
      const LayerTensor own(tensor);
      if (own.layer == "wi" && own.output_axes() == 2) {
        split_activations(own);
      } else if (own.layer == "qkv_proj" && own.output_axes() == 2) {
        split_heads(own, head_shards());
      } else if (own.layer == "qkv_proj" && own.output_axes() == 3 && !is_gpt3) {
        split_evenly(own, {kProjections.begin(), kProjections.end()});
      } else if (is_gpt3 && has_three_projections(own)) {
        if (own.layer == kProjections[0]) join_projections(own);
      } else {
        tensors.push_back(tensor);
      }
    }
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    const auto found = regrouped_.find(name);
    if (found == regrouped_.end()) return store_->read(name, box, values);
    const auto& [axis, lacking, runs] = found->second;
    Box wanted = box;
    if (lacking == Regrouped::Lacking::kTensor) {
      wanted.origin.insert(wanted.origin.begin() + axis, 0);
      wanted.shape.insert(wanted.shape.begin() + axis, 1);
    }
    for (const Regrouped::Run& run : runs) {
      Box covered = wanted;
      covered.origin[axis] = run.to;
      covered.shape[axis] = run.count;
      covered = covered & wanted;
      if (covered.elements() == 0) continue;
      Box part = covered;
      part.origin[axis] += run.from - run.to;
      if (lacking == Regrouped::Lacking::kSource) {
        part.origin.erase(part.origin.begin() + axis);
        part.shape.erase(part.shape.begin() + axis);
      }
      if (covered == wanted) return store_->read(run.source, part, values);
      std::vector<float> own(part.elements());
      store_->read(run.source, part, own);
      copy_overlap(covered, own, wanted, values);
    }
  }

  std::optional<int64_t> steps_done() override { return store_->steps_done(); }
  bool is_bfloat16() const override { return store_->is_bfloat16(); }
  void release() override { store_->release(); }

 private:
  void add(NamedShape tensor, Regrouped made_of) {
    regrouped_[tensor.name] = std::move(made_of);
    tensors.push_back(std::move(tensor));
  }

  void split_evenly(const LayerTensor& fused, const Strings& layers) {
    if (fused.shape[fused.axis] != std::ssize(layers))
      fail("{} does not hold {} projections", fused.name(fused.layer), layers.size());
    std::vector<int64_t> shape = fused.shape;
    shape.erase(shape.begin() + fused.axis);
    for (int64_t i = 0; i < std::ssize(layers); ++i) {
      add({fused.name(layers[i]), shape},
          {fused.axis, Regrouped::Lacking::kTensor, {{fused.name(fused.layer), i, 0, 1}}});
    }
  }

  void split_activations(const LayerTensor& fused) {
    constexpr int64_t kMaxActivations = 16;
    const int64_t count = std::clamp<int64_t>(fused.shape[fused.axis], 1, kMaxActivations);
    Strings layers;
    for (int64_t i = 0; i < count; ++i)
      layers.push_back(count == 1 ? "wi" : fmt::format("wi_{}", i));
    split_evenly(fused, layers);
  }

  // The output's kernel tells how many of the heads are queries.
  void split_heads(const LayerTensor& fused, int64_t shards) {
    constexpr int64_t kMaxShards = 4096;
    const std::string source = fused.name(fused.layer);
    const auto out = shapes_.find(fused.owner + "out.kernel");
    const int64_t heads = out != shapes_.end() && out->second.size() == 3 ? out->second[0] : 0;
    const int64_t all = fused.shape[fused.axis];
    if (heads < 1 || all <= heads || shards < 1 || shards > kMaxShards || heads % shards != 0 ||
        (all - heads) % (2 * shards) != 0) {
      fail(
          "{} has {} heads, which are not {} queries with their keys and values on each of {} "
          "shard(s); restore the checkpoint, or save it from MaxText with fused_qkv=false",
          source, all, heads, shards);
    }
    int64_t before = 0;
    for (const char* layer : kProjections) {
      const int64_t count = (before == 0 ? heads : (all - heads) / 2) / shards;
      Regrouped made_of = {fused.axis, Regrouped::Lacking::kNeither};
      for (int64_t shard = 0; shard < shards; ++shard)
        made_of.runs.push_back({source, shard * (all / shards) + before, shard * count, count});
      std::vector<int64_t> shape = fused.shape;
      shape[fused.axis] = count * shards;
      add({fused.name(layer), shape}, std::move(made_of));
      before += count;
    }
  }

  bool has_three_projections(const LayerTensor& own) const {
    return own.output_axes() == 2 && std::ranges::count(kProjections, own.layer) > 0 &&
           std::ranges::all_of(kProjections, [&](const char* layer) {
             const auto found = shapes_.find(own.name(layer));
             return found != shapes_.end() && found->second == own.shape;
           });
  }

  void join_projections(const LayerTensor& query) {
    Regrouped made_of = {query.axis, Regrouped::Lacking::kSource};
    for (const char* layer : kProjections)
      made_of.runs.push_back({query.name(layer), 0, std::ssize(made_of.runs), 1});
    std::vector<int64_t> shape = query.shape;
    shape.insert(shape.begin() + query.axis, std::ssize(kProjections));
    add({query.name("qkv_proj"), shape}, std::move(made_of));
  }

  std::unique_ptr<TensorStore> store_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, Regrouped> regrouped_;
};

}  // namespace

std::unique_ptr<TensorStore> in_unfused_form(std::unique_ptr<TensorStore> store,
                                             FunctionRef<int64_t()> head_shards) {
  return std::make_unique<Unfused>(std::move(store), head_shards);
}

}  // namespace weft
