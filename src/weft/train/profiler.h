#pragma once

#include <optional>

#include "weft/backend/backend.h"
#include "weft/train/hardware_peaks.h"

namespace weft {

struct ProfiledSteps {
  bool starts_at(int64_t step) const { return place_of(step) == 0; }
  bool ends_at(int64_t step) const { return place_of(step) == count - 1; }
  bool includes(int64_t step) const { return place_of(step).has_value(); }
  std::optional<int64_t> place_of(int64_t step) const;

  int64_t first = 0;
  int64_t count = 0;
  int64_t period = 0;  // Unless it is positive, there is one profile.
};

struct ProfilerOptions {
  ProfiledSteps steps;  // Counted from the step at which the run starts or resumes.
  bool uses_nsys = false;
  bool covers_all_ranks = false;
  std::string folder;
};

// Takes profiles and writes them for TensorBoard. A failure is only a warning.
class Profiler {
 public:
  Profiler(ProfilerOptions options, Backend& backend, const HardwarePeaks& peaks, int rank,
           int64_t first_step);

  const ProfiledSteps& steps() const { return options_.steps; }
  // The devices are idle for both. The second does nothing unless a profile is being taken.
  void start(int64_t step);
  void finish(int64_t next_step);

 private:
  void save(const Profile& profile, int64_t first_step, int64_t next_step) const;

  ProfilerOptions options_;
  Backend& backend_;
  const HardwarePeaks& peaks_;
  int rank_;
  std::optional<int64_t> started_at_;
};

}  // namespace weft
