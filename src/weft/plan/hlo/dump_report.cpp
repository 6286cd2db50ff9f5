#include "weft/plan/hlo/dump_report.h"

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/plan/operation_work.h"
#include "weft/plan/timeline.h"

namespace weft::plan::hlo {
namespace {

// A name, and its share of the step by what it was charged.
using UnpricedPart = std::pair<std::string, double>;

// The largest first.
std::vector<UnpricedPart> unpriced_parts(const Run& run, const Hardware& hardware) {
  const std::vector<BodyTiming> timings = time_run(run, hardware);
  std::vector<double> of_body(run.workload.size());
  of_body[0] = 1;
  std::map<std::string, double> shares;
  for (size_t body = 0; body < run.workload.size(); ++body) {
    for (size_t index = 0; index < run.workload[body].tasks.size(); ++index) {
      const Task& task = run.workload[body].tasks[index];
      const Span& span = timings[body].spans[index];
      const double share = span.end > span.start
                               ? of_body[body] * (span.end - span.start) / timings[body].seconds
                               : 0;
      if (task.activity == Activity::kLoop) of_body[task.body] = share;
      if (!task.unpriced.empty()) shares[task.unpriced] += share;
    }
  }
  std::vector<UnpricedPart> parts(shares.begin(), shares.end());
  std::ranges::stable_sort(parts, std::greater(), &UnpricedPart::second);
  return parts;
}

// Over every trip of every loop.
double sum_over_step(const Workload& workload, double (*of_task)(const Task&)) {
  std::vector<double> sums(workload.size());
  for (size_t body = workload.size(); body-- > 0;) {
    for (const Task& task : workload[body].tasks) {
      sums[body] += task.activity == Activity::kLoop
                        ? sums[task.body] * static_cast<double>(task.steps)
                        : of_task(task);
    }
  }
  return sums[0];
}

}  // namespace

double matmul_flops(const Workload& workload) { return sum_over_step(workload, flops_of); }

double count_tasks(const Workload& workload) {
  return sum_over_step(workload, [](const Task& /*task*/) { return 1.0; });
}

Memory memory_of(const Run& run) {
  Memory memory = peak_memory(run.workload);
  if (!run.dump || run.dump->device_bytes == 0) return memory;
  // The parts that are known best give way last.
  int64_t excess = memory.on_device() - run.dump->device_bytes;
  for (const Use use : {Use::kWorking, Use::kCommunication, Use::kActivations, Use::kGradients,
                        Use::kOptimizer, Use::kWeights}) {
    const int64_t cut = std::min(excess, memory[use]);
    memory[use] -= cut;
    excess -= cut;
  }
  return memory;
}

std::string dump_lines(const Run& run, const Hardware& hardware) {
  constexpr size_t kMostListed = 20;
  if (!run.dump) return "";
  std::string text = fmt::format(
      "\nThis is the HLO in {}, with the memory {}.", run.dump->path,
      run.dump->device_bytes > 0 ? "that the compiler assigned" : "that its live arrays take");
  for (const std::string& assumption : run.dump->assumptions) text += '\n' + assumption;
  const std::vector<UnpricedPart> parts = unpriced_parts(run, hardware);
  if (parts.empty()) return text;
  text +=
      "\nThe step time is a lower bound. Weft cannot price these, and charged them only the bytes "
      "that they move, or one trip:";
  for (size_t i = 0; i < std::min(parts.size(), kMostListed); ++i)
    text += fmt::format("\n  {:>10.2f}%  {}", 100 * parts[i].second, parts[i].first);
  if (parts.size() > kMostListed)
    text += fmt::format("\n  and {} more, which --json lists", parts.size() - kMostListed);
  return text;
}

void add_dump_fields(const Run& run, const Hardware& hardware, Json& report) {
  if (!run.dump) return;
  Json unpriced = Json::array();
  for (const auto& [name, share] : unpriced_parts(run, hardware))
    unpriced.push_back({{"name", name}, {"share", share}});
  report.update({{"hlo_file", run.dump->path},
                 {"assumptions", run.dump->assumptions},
                 {"is_lower_bound", !unpriced.empty()},
                 {"unpriced", unpriced},
                 {"matmul_flops", matmul_flops(run.workload)},
                 {"memory_source", run.dump->device_bytes > 0 ? "compiler" : "liveness"}});
  if (run.tokens > 0) return;
  for (const char* key :
       {"tokens_per_second", "mfu", "global_batch_tokens", "mesh", "remat_policy"})
    report[key] = nullptr;
}

}  // namespace weft::plan::hlo
