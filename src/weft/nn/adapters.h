#pragma once

#include <map>
#include <optional>
#include <set>

#include "weft/graph/ops.h"
#include "weft/nn/scope.h"

// LoRA and DoRA.

namespace weft {

inline constexpr const char* kEmbeddingName = "token_embedder.embedding";
inline constexpr const char* kHeadName = "decoder.logits_dense.kernel";

inline bool is_table_name(const std::string& name) {
  return name == kEmbeddingName || name == kHeadName;
}

// An adapter adds alpha / rank * down * up to its weight.
struct AdapterSize {
  int64_t rank = 0;
  double alpha = 0;

  bool operator==(const AdapterSize&) const = default;
  double scale() const { return alpha / static_cast<double>(rank); }
};

struct MixedAdapters;

// What a run with adapters trains. Weights go by the names that they have in files.
struct Adapters {
  std::map<std::string, AdapterSize> sizes;
  // By a stacked weight's name. Its layers share one shape, so their factors are padded to this.
  std::map<std::string, int64_t> largest_ranks;
  std::set<std::string> whole;  // Weights that are trained themselves.
  // DoRA's: each output's weights are scaled to a length that is trained.
  bool has_magnitudes = false;
  std::shared_ptr<const MixedAdapters> mixed;  // Only in decoding, and never trained.

  bool trains(const Parameter& parameter, int64_t layer) const;
};

// The adapter of one weight, while a model is traced.
class LayerAdapter {
 public:
  // For the scope's parameter `name`, which maps `from` to `to`. Nothing unless it has an adapter,
  // in at least one layer of its stack.
  static std::optional<LayerAdapter> of(const Scope& scope, const std::string& name,
                                        const Tensor& weight, const WeightShape& from,
                                        const WeightShape& to);

  // The layer's output, given `y`, which is that of the weight alone.
  Tensor applied(const Tensor& x, const Tensor& y, Where where) const;
  // The same for an embedding.
  Tensor looked_up(const Tensor& tokens, const Tensor& y) const;
  // The weight with the adapter added in. There is no dropout then.
  Tensor merged() const;

  // For the output head, whose matmul the loss takes: two operands, longer along kEmbed, whose
  // product is the adapted one. An embedding's adapter serves a tied head too.
  Tensor head_inputs(const Tensor& hidden) const;
  Tensor head_weights() const;

 private:
  LayerAdapter(Scope scope, Tensor weight) : scope_(std::move(scope)), weight_(std::move(weight)) {}

  Tensor column_norms() const;
  bool is_embedding() const;

  Scope scope_;
  Tensor weight_;
  Axes inputs_;
  Tensor down_;
  Tensor up_;
  Operand scale_ = 1;
  Tensor gain_;  // DoRA's magnitudes over the norms.
};

// The length of the weights of each output, which is where DoRA's `magnitude` starts. With
// `by_layer`, one layer is held at a time.
Tensor initial_magnitude(const Parameter& magnitude, const Parameter& weight, bool by_layer);

}  // namespace weft
