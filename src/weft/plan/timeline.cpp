#include "weft/plan/timeline.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "weft/base/arithmetic.h"

namespace weft::plan {
namespace {

constexpr double kTera = 1e12;
constexpr double kStragglingDevices = 1024;

// A roofline, for one device.
class Processor {
 public:
  Processor(const Hardware& hardware, const Run& run)
      : chip_(hardware), sharers_(hardware.devices_per_chip * static_cast<double>(run.sharers)) {}

  double seconds_of(const Task& task) const {
    const Efficiencies& reaches = chip_.efficiencies;
    double matrix = 0;
    for (const Product& product : task.products) matrix += seconds_at_peak(product);
    matrix /= task.activity == Activity::kAttention ? reaches.attention : reaches.matrix;
    const double vector = task.vector_operations / (chip_.vector_teraops * kTera);
    const double memory = task.bytes / (chip_.memory_gb_per_second * 1e9 * reaches.memory);
    return std::max(matrix + vector, memory) * sharers_ + chip_.launch_microseconds * 1e-6;
  }

 private:
  // The matrix unit holds a tile of one operand, and the other's rows stream past it.
  double seconds_at_peak(const Product& product) const {
    const auto padded = [&](int64_t size) {
      return static_cast<double>(round_up(size, static_cast<int64_t>(chip_.matrix_tile)));
    };
    const double area = std::min(static_cast<double>(product.rows) * padded(product.columns),
                                 static_cast<double>(product.columns) * padded(product.rows));
    const double teraflops = product.arithmetic == Arithmetic::kBFloat16  ? chip_.matrix_teraflops
                             : product.arithmetic == Arithmetic::kFloat32 ? chip_.float32_teraflops
                                                                          : chip_.exact_teraflops;
    return 2 * product.count * area * padded(product.depth) / (teraflops * kTera);
  }

  const Hardware& chip_;
  double sharers_;
};

// Starts whichever task can start first. Of several, one that a transfer waits for goes first, as
// in a compiler that hides latency.
std::vector<Span> list_schedule(const Body& body, const std::vector<Cost>& costs) {
  const size_t count = body.tasks.size();
  std::vector<int> writer(body.values.size(), -1);
  std::vector<std::vector<int>> followers(count);
  std::vector<int> missing(count);
  std::vector<bool> feeds_transfer(count);
  std::vector<int> ready;
  for (int index = 0; index < std::ssize(body.tasks); ++index) {
    const Task& task = body.tasks[index];
    for (const int value : task.reads) {
      if (writer[value] < 0) continue;
      followers[writer[value]].push_back(index);
      ++missing[index];
      if (is_transfer(task.activity) && !is_transfer(body.tasks[writer[value]].activity))
        feeds_transfer[writer[value]] = true;
    }
    for (const int value : task.writes) writer[value] = index;
    if (missing[index] == 0) ready.push_back(index);
  }

  std::vector<Span> spans(count);
  std::vector<double> operands_at(count);
  std::array<double, kChannels> free_at = {};
  const auto start_of = [&](int task) {
    double start = operands_at[task];
    for (uint32_t rest = costs[task].channels; rest != 0; rest &= rest - 1)
      start = std::max(start, free_at[std::countr_zero(rest)]);
    return start;
  };
  while (!ready.empty()) {
    const auto next = std::ranges::min_element(ready, {}, [&](int task) {
      return std::tuple(start_of(task), !feeds_transfer[task], task);
    });
    const int task = *next;
    ready.erase(next);
    const double start = start_of(task);
    const double end = start + costs[task].seconds;
    spans[task] = {start, end, costs[task].channels};
    for (uint32_t rest = costs[task].channels; rest != 0; rest &= rest - 1)
      free_at[std::countr_zero(rest)] = end;
    for (const int follower : followers[task]) {
      operands_at[follower] = std::max(operands_at[follower], end);
      if (--missing[follower] == 0) ready.push_back(follower);
    }
  }
  return spans;
}

// Divides the time in which nothing computes among the transfers that are under way.
std::vector<double> exposed_seconds(const Body& body, const std::vector<Span>& spans) {
  struct Edge {
    double time;
    int change;
    int task;
  };
  std::vector<Edge> edges;
  for (int task = 0; task < std::ssize(spans); ++task)
    edges.insert(edges.end(), {{spans[task].start, 1, task}, {spans[task].end, -1, task}});
  std::ranges::stable_sort(edges, {}, &Edge::time);
  std::vector<double> exposed(spans.size());
  std::vector<int> under_way;
  int computing = 0;
  double before = 0;
  for (const Edge& edge : edges) {
    for (size_t i = 0; computing == 0 && i < under_way.size(); ++i)
      exposed[under_way[i]] += (edge.time - before) / static_cast<double>(under_way.size());
    before = edge.time;
    if (!is_transfer(body.tasks[edge.task].activity)) {
      computing += edge.change;
    } else if (edge.change > 0) {
      under_way.push_back(edge.task);
    } else {
      std::erase(under_way, edge.task);
    }
  }
  return exposed;
}

void stretch(BodyTiming& timing, double seconds) {
  const double factor = timing.seconds > 0 ? seconds / timing.seconds : 1;
  for (Span& span : timing.spans) span = {span.start * factor, span.end * factor, span.channels};
  timing.seconds = seconds;
}

class Timer {
 public:
  Timer(const Run& run, const Hardware& hardware)
      : hardware_(hardware), processor_(hardware, run), fabric_(hardware, run) {}

  // `loops` has the timings of the bodies after this one.
  BodyTiming time(const Body& body, const std::vector<BodyTiming>& loops) const {
    std::vector<Cost> costs;
    for (const Task& task : body.tasks) costs.push_back(cost_of(task, loops));
    BodyTiming timing = {.spans = list_schedule(body, costs)};
    const std::vector<double> exposed = exposed_seconds(body, timing.spans);
    double interference = 0;
    for (size_t index = 0; index < costs.size(); ++index) {
      const Task& task = body.tasks[index];
      timing.seconds = std::max(timing.seconds, timing.spans[index].end);
      timing.channels |= costs[index].channels;
      if (task.activity == Activity::kLoop) {
        add_loop(task, loops[task.body], timing.parts);
      } else if (is_transfer(task.activity)) {
        const double lost =
            (costs[index].seconds - exposed[index]) * hardware_.efficiencies.interference;
        timing.parts[task.name] += exposed[index] + lost;
        interference += lost;
      } else {
        timing.parts[task.activity == Activity::kMatrix      ? kProducts
                     : task.activity == Activity::kAttention ? kAttention
                                                             : kOtherCompute] +=
            costs[index].seconds;
      }
    }
    stretch(timing, timing.seconds + interference);
    return timing;
  }

 private:
  Cost cost_of(const Task& task, const std::vector<BodyTiming>& loops) const {
    if (task.activity == Activity::kLoop)
      return {loops[task.body].seconds * static_cast<double>(task.steps),
              loops[task.body].channels | 1U << kCompute};
    if (!is_transfer(task.activity)) return {processor_.seconds_of(task), 1U << kCompute};
    Cost cost = fabric_.cost_of(task);
    const bool sums =
        task.activity == Activity::kAllReduce || task.activity == Activity::kReduceScatter;
    if (sums && !hardware_.overlaps_sums) cost.channels |= 1U << kCompute;
    return {cost.seconds / hardware_.efficiencies.link + hardware_.launch_microseconds * 1e-6,
            cost.channels};
  }

  static void add_loop(const Task& loop, const BodyTiming& once, Breakdown& parts) {
    for (const auto& [heading, seconds] : once.parts)
      parts[heading] += seconds * static_cast<double>(loop.steps - loop.idle_steps);
    if (loop.idle_steps > 0) parts[kBubbles] += once.seconds * static_cast<double>(loop.idle_steps);
  }

  const Hardware& hardware_;
  Processor processor_;
  Fabric fabric_;
};

}  // namespace

std::vector<BodyTiming> time_run(const Run& run, const Hardware& hardware) {
  const Timer timer(run, hardware);
  std::vector<BodyTiming> timings(run.workload.size());
  for (size_t index = timings.size(); index-- > 0;)
    timings[index] = timer.time(run.workload[index], timings);
  if (run.devices() > 1) {
    // The longest of many heavy-tailed delays grows as the square of their count's logarithm.
    const double growth = std::pow(std::log2(run.devices()) / std::log2(kStragglingDevices), 2);
    BodyTiming& step = timings[0];
    const double wait = step.seconds * hardware.efficiencies.straggling * growth;
    step.parts[kStragglers] = wait;
    stretch(step, step.seconds + wait);
  }
  return timings;
}

}  // namespace weft::plan
