#include "weft/plan/report.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/plan/timeline.h"

namespace weft::plan {
namespace {

constexpr double kMaxEvents = 200'000;
constexpr int kLoopTrack = kChannels;

// If each loop shows at most so many iterations.
double count_events(const Workload& workload, int64_t iterations) {
  std::vector<double> events(workload.size());
  for (size_t index = workload.size(); index-- > 0;) {
    for (const Task& task : workload[index].tasks) {
      ++events[index];
      if (task.activity == Activity::kLoop)
        events[index] += events[task.body] * static_cast<double>(std::min(task.steps, iterations));
    }
  }
  return events[0];
}

class Tracer {
 public:
  Tracer(const Run& run, const Hardware& hardware)
      : workload_(run.workload), timings_(time_run(run, hardware)) {
    while (iterations_ > 0 && count_events(workload_, iterations_) > kMaxEvents) iterations_ /= 2;
    const std::array<const char*, kChannels + 1> names = {
        "compute",
        hardware.torus_axes > 0 ? "links along x" : "links",
        "links along y",
        "links along z",
        "between a chip's cores",
        "network",
        "to the host",
        "from the host",
        "loops"};
    for (int track = 0; track <= kLoopTrack; ++track) {
      if (track == kLoopTrack || (timings_[0].channels >> track & 1) != 0)
        add({{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", names[track]}}}}, track);
    }
    draw(0, 0, 1e6);
  }

  std::string text() const {
    return "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n" + join(events_, ",\n") + "\n]}\n";
  }

 private:
  void add(Json event, int track) {
    event["pid"] = 1;
    event["tid"] = track + 1;
    events_.push_back(dump_json(event));
  }

  // In whole nanoseconds, so that no rounding makes neighbours overlap.
  void add_slice(const std::string& name, double start, double end, int track) {
    const double first = std::ceil(start * 1000);
    const double length = std::max(0.0, std::floor(end * 1000) - first - 1);
    add({{"ph", "X"}, {"name", name}, {"ts", first / 1000}, {"dur", length / 1000}}, track);
  }

  // `scale` turns the body's seconds into the trace's microseconds.
  void draw(int body, double origin, double scale) {
    for (size_t index = 0; index < workload_[body].tasks.size(); ++index) {
      const Task& task = workload_[body].tasks[index];
      const Span& span = timings_[body].spans[index];
      const double start = origin + span.start * scale;
      const double end = origin + span.end * scale;
      if (task.activity == Activity::kLoop) {
        add_slice(fmt::format("{} x {}", task.name, task.steps), start, end, kLoopTrack);
        const double once = (end - start) / static_cast<double>(task.steps);
        for (int64_t step = 0; once > 0 && step < std::min(task.steps, iterations_); ++step)
          draw(task.body, start + once * static_cast<double>(step),
               once / timings_[task.body].seconds);
        continue;
      }
      for (int track = 0; track < kChannels; ++track) {
        if ((span.channels >> track & 1) != 0) add_slice(task.name, start, end, track);
      }
    }
  }

  const Workload& workload_;
  std::vector<BodyTiming> timings_;
  int64_t iterations_ = 1 << 16;
  Strings events_;
};

}  // namespace

std::string trace_of(const Run& run, const Hardware& hardware) {
  return Tracer(run, hardware).text();
}

}  // namespace weft::plan
