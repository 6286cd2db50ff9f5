#pragma once

#include <span>

#include "weft/backend/memory_need.h"
#include "weft/base/function_ref.h"
#include "weft/checkpoint/adapter.h"
#include "weft/decode/logits.h"
#include "weft/decode/options.h"
#include "weft/decode/passes.h"
#include "weft/runtime/runtime.h"

namespace weft {

enum class LogitsMode { kLastLogits, kAllLogits, kInputs };

// Packed for the decoding kernels. A quantized `checkpoint` keeps its formats.
WeightLayout decoding_layout(DecodingLayoutOptions options, const Target& target,
                             const Checkpoint* checkpoint = nullptr);

// Runs borrowed weights, in any layout, with a paged KV cache. It leaves the pages' owners to its
// caller. With several processes, the first one calls step(), and the others follow().
class Runner {
 public:
  // Throws before it allocates if it would not fit. Each row may take one of the adapters.
  Runner(const RunnerOptions& options, Weights& weights, std::span<const Adapter> adapters = {});
  // The same for a checkpoint's weights, which the runtime then has under that name.
  static Runner load(const DecodingLayoutOptions& layout, const RunnerOptions& options,
                     const Checkpoint& checkpoint, Runtime& runtime,
                     const std::string& name = "model", std::span<const Adapter> adapters = {});

  const Weights& weights() const { return weights_; }
  const ModelOptions& model() const { return model_; }
  const CacheOptions& cache() const { return cache_; }
  const Buffers& buffers() const { return buffers_; }
  int64_t adapters() const { return adapters_.count; }
  int64_t compiled_programs() const { return std::ssize(executables_); }
  // Of a sequence.
  int64_t max_length() const { return size_.max_length; }
  const CacheSize& cache_size() const { return size_; }
  // Of one page of every layer, on each device.
  int64_t page_bytes() const { return size_.global.page_bytes + size_.window.page_bytes; }
  // Whether a sequence has state beside its pages.
  bool is_recurrent() const { return traits_.is_recurrent; }
  // Whether any mix of rows runs as one program, on a flat batch of their tokens.
  bool has_flat_steps() const { return limits_.packing == Packing::kFlat; }
  const StepLimits& limits() const { return limits_; }
  // About how many tokens double the time of a step, most of which goes to reading the weights.
  int64_t spare_tokens() const;
  // Of the tokens that one row may take at once.
  int64_t longest_step(LogitsMode mode) const;
  // The most that a row can take at `start`, of the tokens of a whole sequence. A tile goes alone.
  RowStep next_step(std::span<const int32_t> tokens, const PlacedTiles& tiles, int64_t start,
                    LogitsMode mode) const;
  std::string description() const;

  // Runs the rows, which are of different sequences, and visits each with the first of the logits
  // that it wants. With a `depth`, it runs only that layer of multi-token prediction.
  using Visitor = FunctionRef<void(size_t row, const Logits& logits)>;
  void step(std::span<const RowStep> rows, Visitor visit, int64_t depth = 0);
  // Gives the whole logits that follow each row, or each token; they last until the next call.
  std::span<const float> run(std::span<const RowStep> rows,
                             LogitsMode mode = LogitsMode::kLastLogits);

  // Tells the followers, who would give up on silence, that there is nothing to do now, or ever.
  void keep_alive() { announce({}); }
  void dismiss_followers() { announce({0}); }
  void follow(Runner* draft = nullptr);

 private:
  Program program(const StepShape& shape) const;
  Program smallest_program(int64_t rows, int64_t depth) const;
  std::vector<Program> compile_to_fit(const RunnerOptions& options, int64_t available);
  // These leave at least `other_bytes` beside the cache.
  std::vector<Program> compile_largest(const RunnerOptions& options, int64_t other_bytes);
  void size_cache(const RunnerOptions& options, int64_t other_bytes);
  void limit_steps(const RunnerOptions& options);
  void add_screen(const Program& step, int64_t available);
  void run_pass(const Pass& pass, Visitor visit);
  void allocate_for(const Program& program);
  std::vector<int32_t> announce(const std::vector<int32_t>& message);
  void execute(const StepShape& shape, const std::vector<int32_t>& feed,
               std::span<const Pass::Member> members = {});

  Weights& weights_;
  Backend& backend_;
  Processes& processes_;
  ModelOptions model_;
  ModelTraits traits_;
  Sharding sharding_;
  CacheOptions cache_;
  MixedAdapters adapters_;
  int64_t prediction_layers_;
  int32_t number_;
  StepLimits limits_;
  CacheSize size_;
  std::map<StepShape, std::unique_ptr<Executable>> executables_;
  // If the LM head has a screen. That is written, and so takes memory, only once a step needs it.
  std::unique_ptr<Executable> write_screen_;
  int64_t screened_version_ = -1;  // Of the weights.
  MemoryNeed need_;
  Buffers buffers_;
  std::vector<float> summaries_;
  std::vector<float> one_row_;
  std::vector<float> logits_;
};

}  // namespace weft
