#pragma once

#include <string>
#include <vector>

#include "support/bench.h"
#include "support/configs.h"
#include "weft/data/packing.h"
#include "weft/job/options/step.h"
#include "weft/train/learner.h"

namespace weft::testing {

// Each row is a list of documents.
Batch batch_of(const std::vector<std::vector<Tokens>>& rows, int64_t length);

// Of the 300 tokens of tiny().
Tokens document(int32_t length, int32_t step = 37);
Values rows_of(const Values& logits, int64_t first, int64_t count);

inline StepPrograms programs_of(const Config& config, const Target& target = {}) {
  return StepPrograms(step_options(config, target), target);
}

// With the compile options that suit tests.
StepOptions test_step_options(const Config& config, const Runtime& runtime);

inline Metrics train_step(Learner& learner, const Batch& batch, int64_t step) {
  return learner.start_step(batch, step)();
}

// A freshly initialized model and its optimizer.
struct Trainee {
  explicit Trainee(const std::string& arguments, CpuOptions options = {});
  Trainee(Config keys, std::unique_ptr<Backend> backend);

  // On one device only. Row-major over rows, positions and the vocabulary.
  Values logits(const Batch& batch);
  // Every parameter, one after another.
  Values weights() const;
  Values tensor(const std::string& name) const;
  void set_tensor(const std::string& name, const Values& values) const;
  // Afterwards no weight is a constant, and a delta net remembers.
  Trainee& stir();
  // As a bare .safetensors file. Returns the path.
  std::string save_weights(const std::string& path) const;

  Config config;
  Runtime runtime;
  Learner learner;
};

}  // namespace weft::testing
