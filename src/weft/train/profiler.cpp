#include "weft/train/profiler.h"

#include <dlfcn.h>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/train/profile_report.h"

namespace weft {
namespace {

// These mark what `nsys profile --capture-range=cudaProfilerApi` records.
void call_cuda(const char* function) {
  for (const char* name : {"libcudart.so.13", "libcudart.so.12", "libcudart.so"}) {
    void* library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    auto* entry =
        reinterpret_cast<int (*)()>(library == nullptr ? nullptr : dlsym(library, function));
    if (entry == nullptr) continue;
    if (const int status = entry(); status != 0) fail("{} gave CUDA's error {}", function, status);
    return;
  }
  fail("profiler=nsys needs libcudart.so on the library path");
}

}  // namespace

std::optional<int64_t> ProfiledSteps::place_of(int64_t step) const {
  const int64_t place = period > 0 ? (step - first) % period : step - first;
  return step >= first && place < count ? std::optional(place) : std::nullopt;
}

Profiler::Profiler(ProfilerOptions options, Backend& backend, const HardwarePeaks& peaks, int rank,
                   int64_t first_step)
    : options_(std::move(options)), backend_(backend), peaks_(peaks), rank_(rank) {
  options_.steps.first += first_step;
}

void Profiler::start(int64_t step) {
  if (rank_ != 0 && !options_.covers_all_ranks) return;
  try {
    options_.uses_nsys ? call_cuda("cudaProfilerStart") : backend_.start_profile();
    started_at_ = step;
  } catch (const Error& error) {
    log_warning("there is no profile from step {}: {}", step, error.what());
  }
}

void Profiler::finish(int64_t next_step) {
  if (!started_at_) return;
  const int64_t first_step = *std::exchange(started_at_, std::nullopt);
  try {
    options_.uses_nsys ? call_cuda("cudaProfilerStop")
                       : save(backend_.finish_profile(), first_step, next_step);
  } catch (const Error& error) {
    log_warning("the profile from step {} is lost: {}", first_step, error.what());
  }
}

// XProf looks in plugins/profile/, for a folder for each profile and a file for each host.
void Profiler::save(const Profile& profile, int64_t first_step, int64_t next_step) const {
  constexpr size_t kLoggedRows = 15;
  if (next_step <= first_step) return;
  const std::string folder =
      join_path(options_.folder,
                fmt::format("{}plugins/profile/from_step_{}",
                            options_.steps.period > 0 ? fmt::format("step_{}/", first_step) : "",
                            first_step));
  const std::string stem = join_path(folder, fmt::format("rank{}", rank_));
  const std::string trace = stem + (profile.calls.empty() ? ".xplane.pb" : ".trace.json");
  make_directories(folder);
  replace_file(trace, profile.calls.empty() ? profile.xspace : perfetto_trace(profile));
  log_info("wrote the profile of steps {} to {} to {}", first_step, next_step - 1, trace);
  if (profile.operations.empty()) return;
  const auto table = [&](size_t rows) {
    return operation_table(profile, next_step - first_step, peaks_, rows);
  };
  replace_file(stem + ".operations.txt", table(profile.operations.size()) + '\n');
  log_info("{}", table(kLoggedRows));
}

}  // namespace weft
