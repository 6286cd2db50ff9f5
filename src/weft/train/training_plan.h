#pragma once

#include <optional>

#include "weft/backend/memory_need.h"
#include "weft/base/error.h"
#include "weft/train/step_programs.h"

namespace weft {

// Throws unless the run's steps, and a step's tokens, can be counted in 32 bits, as programs do.
void require_countable(const Config& config);

// A run's programs, compiled with the first remat policy that fits, or else with the last.
// It takes no device memory.
struct TrainingPlan {
  TrainingPlan(const Config& config, const StepPrograms& programs, Backend& backend,
               const CompileOptions& options);

  struct Compiled {
    Program program;
    std::unique_ptr<Executable> executable;
  };

  bool fits() const { return need.total_bytes() <= available_bytes; }
  // These throw an Error with the largest tensors, and the keys that would help.
  void require_fits() const { need.require_fits(available_bytes, advice()); }
  [[noreturn]] void explain(const OutOfMemory& error) const;
  std::string advice() const;

  CompileOptions compile_options;  // For every program of the run.
  Target target;
  int64_t available_bytes;
  std::string remat_name;
  RematPolicy remat;
  LayerSchedule layers = LayerSchedule::kLoop;
  std::optional<Compiled> training;  // Always there.
  std::optional<Compiled> evaluation;
  MemoryNeed need;
};

}  // namespace weft
