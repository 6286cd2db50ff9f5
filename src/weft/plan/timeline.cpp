#include "weft/plan/timeline.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "weft/plan/processor.h"

namespace weft::plan {
namespace {

constexpr double kStragglingReplicas = 32;

// Starts whichever task can start first. Of several, one that a transfer waits for goes first, as
// in a compiler that hides latency.
std::vector<Span> list_schedule(const Body& body, const std::vector<Cost>& costs, bool repeats) {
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
      if (repeats && (task.is_pipelined || body.tasks[writer[value]].is_pipelined)) continue;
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
  BodyTiming time(const Body& body, const std::vector<BodyTiming>& loops, bool repeats) const {
    std::vector<Cost> costs;
    for (const Task& task : body.tasks) costs.push_back(cost_of(task, loops));
    BodyTiming timing = {.spans = list_schedule(body, costs, repeats)};
    std::vector<double> exposed = exposed_seconds(body, timing.spans);
    for (const Span& span : timing.spans) timing.seconds = std::max(timing.seconds, span.end);
    const double saved = overlap_by_splitting(body, costs, timing.seconds, exposed);
    double interference = 0;
    for (size_t index = 0; index < costs.size(); ++index) {
      const Task& task = body.tasks[index];
      timing.channels |= costs[index].channels;
      if (task.activity == Activity::kLoop) {
        add_loop(task, loops[task.body], timing);
      } else if (is_transfer(task.activity)) {
        const double lost =
            (costs[index].seconds - exposed[index]) * interference_of(task, costs[index]);
        if (is_replica_sum(task, costs[index]))
          timing.replica_sums[costs[index].network_peers] += task.bytes;
        timing.parts[task.name] += exposed[index] + lost;
        interference += lost;
      } else {
        timing.parts[task.activity == Activity::kMatrix      ? kMatmuls
                     : task.activity == Activity::kAttention ? kAttention
                                                             : kOtherCompute] +=
            costs[index].seconds;
      }
    }
    stretch(timing, timing.seconds - saved + interference);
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
    // XLA runs one collective at a time on a GPU.
    if (hardware_.platform == "cuda" && cost.network_peers > 1) cost.channels |= 1U << kFirstAxis;
    cost.seconds += hardware_.launch_microseconds * 1e-6;
    return cost;
  }

  // A compiler may cut a collective and the matmul that waits for it into pieces, which overlap.
  // That takes from `exposed`, but leaves the body no shorter than its busiest link's work.
  double overlap_by_splitting(const Body& body, const std::vector<Cost>& costs, double seconds,
                              std::vector<double>& exposed) const {
    if (hardware_.efficiencies.split_overlap == 0) return 0;
    std::array<double, kChannels> busy = {};
    std::vector<size_t> splittable;
    double waits = 0;
    for (size_t index = 0; index < costs.size(); ++index) {
      const Activity activity = body.tasks[index].activity;
      if (!is_transfer(activity)) continue;
      for (int channel = kFirstAxis; channel < kChannels; ++channel)
        busy[channel] += (costs[index].channels >> channel & 1) != 0 ? costs[index].seconds : 0;
      if (activity >= Activity::kPermute || costs[index].network_peers > 1) continue;
      splittable.push_back(index);
      waits += exposed[index];
    }
    const double saved = std::min(std::min(1.0, hardware_.efficiencies.split_overlap) * waits,
                                  seconds - std::ranges::max(busy));
    if (saved <= 0) return 0;
    for (const size_t index : splittable) exposed[index] *= 1 - saved / waits;
    return saved;
  }

  // GPUs reach one another's memory, and FSDP over their network hides as well as within a node.
  // TPU slices go through their hosts.
  bool is_replica_sum(const Task& task, const Cost& cost) const {
    return cost.network_peers > 1 &&
           (task.activity == Activity::kAllReduce ||
            (task.activity == Activity::kReduceScatter && hardware_.torus_axes > 0));
  }

  // Of the time that a transfer spends beside computing, what the computing loses to it.
  double interference_of(const Task& transfer, const Cost& cost) const {
    if (cost.seconds <= 0) return 0;
    const Efficiencies& shares = hardware_.efficiencies;
    const double lost =
        shares.interference +
        shares.memory_contention * processor_.memory_seconds_of(transfer) / cost.seconds +
        (is_replica_sum(transfer, cost) ? shares.replica_sum_exposure : 0);
    return std::min(lost, std::max(1.0, shares.interference));
  }

  static void add_loop(const Task& loop, const BodyTiming& once, BodyTiming& whole) {
    const auto steps = static_cast<double>(loop.steps);
    const auto idle = static_cast<double>(loop.idle_steps);
    for (const auto& [heading, seconds] : once.parts)
      whole.parts[heading] += seconds * (steps - idle);
    if (idle > 0) whole.parts[kBubbles] += once.seconds * idle;
    for (const auto& [peers, bytes] : once.replica_sums) whole.replica_sums[peers] += bytes * steps;
  }

  const Hardware& hardware_;
  Processor processor_;
  Fabric fabric_;
};

// The nodes or slices that sum their gradients. A few scalars, which any step sums among all of its
// devices, must not count.
int64_t count_replicas(const Run& run, const BodyTiming& step) {
  constexpr double kLeastShare = 0.1;
  double state = 0;
  for (const Value& value : run.workload[0].values) {
    if (value.use == Use::kWeights) state += static_cast<double>(value.bytes);
  }
  int64_t replicas = 1;
  for (const auto& [peers, bytes] : step.replica_sums) {
    if (bytes >= kLeastShare * state) replicas = peers;
  }
  return replicas;
}

}  // namespace

std::vector<BodyTiming> time_run(const Run& run, const Hardware& hardware) {
  const Timer timer(run, hardware);
  std::vector<BodyTiming> timings(run.workload.size());
  for (size_t index = timings.size(); index-- > 0;)
    timings[index] = timer.time(run.workload[index], timings, index > 0);
  BodyTiming& step = timings[0];
  if (const int64_t replicas = count_replicas(run, step); replicas > 1) {
    // The longest of many exponential delays grows as their count's logarithm.
    const double growth = std::log2(replicas) / std::log2(kStragglingReplicas);
    const double wait = step.seconds * hardware.efficiencies.straggling * growth;
    step.parts[kStragglers] = wait;
    stretch(step, step.seconds + wait);
  }
  return timings;
}

}  // namespace weft::plan
