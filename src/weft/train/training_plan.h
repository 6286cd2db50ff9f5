#pragma once

#include <optional>

#include "weft/backend/memory_need.h"
#include "weft/base/error.h"
#include "weft/train/step_programs.h"

namespace weft {

// A run's programs, compiled with the first remat policy that fits, or else with the last.
// It takes no device memory.
struct TrainingPlan {
  TrainingPlan(const StepPrograms& programs, Backend& backend, int64_t budget);

  struct Compiled {
    Program program;
    std::unique_ptr<Executable> executable;
  };

  bool fits() const { return need.total_bytes() <= available_bytes; }
  // These throw an Error with the largest tensors, and the keys that would help.
  void require_fits() const { need.require_fits(available_bytes, advice()); }
  [[noreturn]] void explain(const OutOfMemory& error) const;
  std::string advice() const;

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
