#include "weft/plan/memory.h"

#include <algorithm>
#include <numeric>

namespace weft::plan {
namespace {

// `loops` has the peaks of the bodies after this one.
Memory peak_of(const Body& body, const std::vector<Memory>& loops) {
  std::vector<int64_t> last_use(body.values.size(), -1);
  for (int64_t index = 0; index < std::ssize(body.tasks); ++index) {
    for (const int value : body.tasks[index].writes) last_use[value] = index;
    for (const int value : body.tasks[index].reads) last_use[value] = index;
  }
  Memory live;
  std::vector<bool> is_live(body.values.size());
  const auto set_live = [&](int value, bool wanted) {
    if (is_live[value] == wanted) return;
    is_live[value] = wanted;
    live[body.values[value].use] += wanted ? body.values[value].bytes : -body.values[value].bytes;
  };
  for (int value = 0; value < std::ssize(body.values); ++value)
    set_live(value, body.values[value].lasts);

  Memory peak = live;
  for (int64_t index = 0; index < std::ssize(body.tasks); ++index) {
    const Task& task = body.tasks[index];
    const auto ends = [&](int value) {
      return is_live[value] && last_use[value] == index && !body.values[value].lasts;
    };
    for (int i = 0; i < std::ssize(task.writes); ++i) {
      const auto replaced = std::ranges::find_if(task.reads, [&](int value) {
        return ends(value) && body.values[value].bytes == body.values[task.writes[i]].bytes;
      });
      if (i < task.overwrites && replaced != task.reads.end()) set_live(*replaced, false);
      set_live(task.writes[i], true);
    }
    Memory now = live;
    now[Use::kWorking] += task.scratch_bytes;
    for (size_t use = 0; task.activity == Activity::kLoop && use < now.bytes.size(); ++use)
      now.bytes[use] += loops[task.body].bytes[use];
    const int64_t on_host = std::max(peak[Use::kHost], now[Use::kHost]);
    if (now.on_device() > peak.on_device()) peak = now;
    peak[Use::kHost] = on_host;
    for (const std::vector<int>* values : {&task.reads, &task.writes}) {
      for (const int value : *values) {
        if (ends(value)) set_live(value, false);
      }
    }
  }
  return peak;
}

}  // namespace

int64_t Memory::on_device() const {
  return std::accumulate(bytes.begin(), bytes.end() - 1, int64_t{0});
}

Memory peak_memory(const Workload& workload) {
  std::vector<Memory> peaks(workload.size());
  for (size_t index = workload.size(); index-- > 0;) peaks[index] = peak_of(workload[index], peaks);
  return peaks[0];
}

}  // namespace weft::plan
