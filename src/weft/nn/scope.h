#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/graph/attention_pattern.h"
#include "weft/graph/loop.h"
#include "weft/graph/packed_layout.h"
#include "weft/graph/provenance.h"
#include "weft/nn/name_pattern.h"
#include "weft/nn/parameters.h"
#include "weft/nn/traits.h"

namespace weft {

// The multiply-adds with which some layers mix a row's tokens.
struct MixingWork {
  double per_token = 0;
  double per_pair = 0;  // Of a query and a key that it sees.
  AttentionPattern pattern;
};

// What tracing a model declares.
struct Variables {
  Parameters parameters;
  NamedTensors state_updates;  // By buffer name.
  NamedTensors reports;        // Each has its layers' axes first.
  std::vector<MixingWork> mixing;
  ModelTraits traits;
  std::map<std::string, Strings> pool_axes;  // The logical axes of those states that are pools.
  NamedTensors given;  // By buffer name, values that take the place of parameters' own.
};

inline constexpr const char* kInputReport = "inputs";

struct Precision {
  DType weights = DType::kFloat32;
  DType activations = DType::kFloat32;
  std::optional<MatmulRounding> matmuls;  // Of the decoder's dense layers.
  // If any, they fix the scales of those matmuls: see kBoundedOperands.
  std::vector<double> bounds;
  bool reports_inputs = false;  // Of each matrix, in the group kInputReport.
};

struct Adapters;

struct Dropout {
  double rate = 0;
  Tensor key;
  double adapter_rate = 0;  // Of what enters an adapter.
};

// An axis of a weight, and what logical_axis_rules call it there.
struct WeightDim {
  Dim dim;
  std::string logical_name;
};
using WeightShape = std::vector<WeightDim>;

struct LayerStack {
  int64_t count;
  // If not empty, the first layers are stored so that they can run as a pipeline.
  Shape pipeline;
};

// A place in the model's tree of names. Layers are functions that get their weights from one.
class Scope {
 public:
  using Layer = std::function<Tensor(const Scope&, const Tensor&)>;

  // Like layers in a row.
  struct Run {
    int64_t count;
    Layer layer;
  };

  Scope(Variables& variables, Dropout dropout, Precision precision = {},
        std::shared_ptr<const Adapters> adapters = {})
      : variables_(&variables),
        dropout_(std::move(dropout)),
        precision_(std::move(precision)),
        adapters_(std::move(adapters)) {}

  Scope operator/(const std::string& name) const;
  Scope computing_in(DType dtype) const;
  Scope without_rounding() const;
  const Precision& precision() const { return precision_; }
  // While the result lives, profiles name new operations after this scope.
  AttributedTo naming() const;

  // A matrix comes in the activations' type, and a vector in float32.
  Tensor parameter(const std::string& name, const WeightShape& shape, Initializer initializer,
                   WeightUse use = {}) const;

  // The name and the layers that a parameter would have here.
  Parameter place_of(const std::string& name) const;
  // This layer's part of `values`, which have that shape for each of those layers.
  Tensor by_layer(const Shape& shape, std::vector<double> values) const;

  // Null if the model has none.
  const Adapters* adapters() const { return adapters_.get(); }
  // Updates state that lasts from one run of a program to the next. The layers of a stack lie end
  // to end along its first axis, and each gets the whole, so that no back end copies a part of it.
  using PoolUpdate = std::function<Tensor(const Tensor& pool, const Tensor& own_start)>;
  void update_pool(const std::string& name, DType dtype, const WeightShape& shape,
                   const PoolUpdate& update) const;

  // Passes a float32 value for each row of the batch to the model's caller. Its name there is that
  // of the buffer that a parameter `name` would have in `group`.
  void report(const std::string& group, const std::string& name, const Tensor& value) const;

  // For one layer.
  void count(MixingWork work) const;
  // Adds to the model's traits.
  void declare(const ModelTraits& traits) const;

  // Zeroes the same features at every position of a row, as MaxText does.
  Tensor dropout(const std::string& name, const Tensor& x) const;
  // Zeroes each element by itself, as PEFT does.
  Tensor adapter_dropout(const Tensor& x) const;
  bool drops_adapter_inputs() const { return dropout_.adapter_rate > 0; }

  // Passes `x` through layers that each have their own weights and state. `layer` is traced once,
  // or twice if only some of them are in a pipeline.
  Tensor stack(const std::string& name, const LayerStack& layers, const RematPolicy& remat,
               const Tensor& x, const Layer& layer) const;
  // The same for layers that repeat a cycle. The last cycle may be cut short, and a pipeline's
  // stage holds whole ones.
  Tensor stack(const std::string& name, const LayerStack& layers, const RematPolicy& remat,
               const Tensor& x, const std::vector<Run>& cycle) const;
  // One layer, with no number in its names, that is rematerialized like the others.
  Tensor single(const RematPolicy& remat, const Tensor& x, const Layer& layer) const;

 private:
  // A loop that this scope is in.
  struct Level {
    Loop* loop;
    Shape axes;             // Of a parameter, for the loop's steps.
    NamedTensors* outputs;  // State updates and reports.
    NamedTensors* pools;    // As the loop carries them.
  };

  Tensor run_part(Axis axis, int64_t count, const RematPolicy& remat, Tensor x,
                  const std::vector<Run>& cycle) const;
  Tensor run_loop(const Shape& axes, int64_t layers_per_step, const RematPolicy& remat,
                  const Tensor& x, const Layer& step) const;
  Tensor dropped(const std::string& name, const Tensor& x, const Shape& draws, double rate) const;
  Shape layers() const;
  Tensor this_layer(Tensor declared) const;
  void give(const std::string& buffer, const Tensor& value) const;

  Variables* variables_;
  Dropout dropout_;
  Precision precision_;
  std::shared_ptr<const Adapters> adapters_;
  std::string prefix_;

  // Inside a stack:
  std::vector<Level> levels_;
  int64_t first_layer_ = 0;
  int64_t run_ = 1;
  int64_t period_ = 1;
  Tensor layers_since_first_;
};

}  // namespace weft
