#pragma once

#include <map>
#include <optional>

#include "weft/models/options.h"
#include "weft/plan/simulation.h"

namespace weft::plan {

// One setting of everything that a plan may choose.
struct Layout {
  std::map<std::string, int64_t> degrees;  // By key.
  int remat = 0;
  int64_t rows = 0;  // In one pass, on all devices.
  int64_t passes = 1;
  int64_t microbatches = 1;  // For each stage of a pipeline.
  int64_t stage_cycles = 1;  // A stage's layers, in the model's cycles.
  bool offloads_optimizer = false;
  bool has_ring_of_experts = false;

  // clang-tidy 14 takes the 0 in the generated comparison for a pointer.
  auto operator<=>(const Layout&) const = default;  // NOLINT(modernize-use-nullptr)
};

// What a layout uses, whatever its degrees, batch and recomputation.
struct LayoutKind {
  Strings parts;             // The keys of the degrees above 1, and what it offloads.
  int complexity = 0;        // How much there is to tune and to go wrong.
  int64_t model_degree = 1;  // The devices that share a row's work.
};

// The layouts that keep whatever the user set.
class LayoutSpace {
 public:
  // `given` has the keys as they were written. `batch_tokens` is 0 if the batch is free.
  LayoutSpace(Config given, const Config& model, const Setup& setup, double batch_tokens);

  // Where a search starts: the layouts that people would try first.
  std::vector<Layout> seeds() const;
  // Those that differ in one choice.
  std::vector<Layout> neighbours(const Layout& layout) const;
  // The key=value arguments that choose it.
  Strings arguments(const Layout& layout) const;
  LayoutKind kind_of(const Layout& layout) const;

 private:
  void read_degrees(const std::string& network, int64_t devices, const Strings& axes);
  void read_batch(double batch_tokens);
  bool is_free(const std::string& key) const;
  int64_t rows_unit(const Layout& layout) const;
  int64_t pipelined_layers(const Layout& layout) const;
  bool suits_model(const Layout& layout) const;
  // With the nearest batch that its mesh divides, if there is one.
  std::optional<Layout> settled(Layout layout) const;
  std::vector<Layout> seed_meshes() const;
  void add_batch_moves(const Layout& layout, std::vector<Layout>& moves) const;

  Config given_;
  ModelOptions model_;
  int64_t layers_;  // That may be pipelined.
  int64_t period_;  // With which they repeat.
  int64_t length_;
  bool has_host_;
  int64_t slices_;
  int64_t devices_;
  Layout base_;
  std::map<std::string, Strings> free_degrees_;  // By network; the first takes what is left.
  std::vector<Strings> remats_;
  int64_t global_rows_ = 0;  // 0 if the rows are free.
  bool splits_batch_ = false;
  bool allows_padding_ = false;
};

}  // namespace weft::plan
