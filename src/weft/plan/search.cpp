// Best-first search: it simulates the seeds, and then all the neighbours of the most promising
// layout that it has not yet looked around. Its effort is counted in tasks, so the answer does not
// depend on the machine.
#include "weft/plan/search.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>

#include "weft/base/threads.h"
#include "weft/config/builtin.h"
#include "weft/config/support.h"
#include "weft/io/json.h"
#include "weft/plan/layouts.h"
#include "weft/plan/report.h"

namespace weft::plan {
namespace {

constexpr int64_t kMaxTasks = 600'000;
constexpr int kPatience = 8;  // Rounds without a gain.
constexpr int64_t kLeaders = 12;

// Reads a checkpoint's keys once, for all candidates.
Config resolve_model(Setup& setup) {
  Setup alone = setup;
  alone.sources.is_without_devices = true;
  Config model = alone.config();
  for (const Key& key : all_keys()) {
    if (model.origin(key.name).layer != Layer::kCheckpoint) continue;
    setup.sources.inherited[key.name] = dump_json(model.value(key.name));
    setup.sources.inherited_from = model.origin(key.name).where;
  }
  return model;
}

class Search {
 public:
  Search(Setup setup, double batch_tokens)
      : setup_(std::move(setup)),
        model_(resolve_model(setup_)),
        space_(preview_config(setup_.sources), model_, setup_, batch_tokens) {}

  std::vector<Candidate> run(bool wants_any) {
    try_all(space_.seeds());
    if (tried_.empty())
      fail("{}", first_error_.empty() ? "no layout keeps to these settings; set fewer of them"
                                      : first_error_);
    for (int idle = 0; idle < kPatience && tasks_ < kMaxTasks && !(wants_any && any_fits_);
         ++idle) {
      const auto next = std::ranges::min_element(tried_, {}, [&](const Tried& tried) {
        return std::pair(tried.is_expanded, promise(tried));
      });
      if (next->is_expanded) break;
      next->is_expanded = true;
      const auto before = standing(best());
      try_all(space_.neighbours(next->layout));
      if (standing(best()) < std::pair(before.first, before.second * 0.998)) idle = -1;
      if (!any_fits_ && idle > 0) break;
    }
    std::ranges::stable_sort(tried_, {}, standing);
    if (!wants_any && keeps_loops()) unroll_leaders();
    std::vector<Candidate> all;
    for (Tried& tried : tried_) all.push_back(std::move(tried.candidate));
    return all;
  }

 private:
  struct Tried {
    Layout layout;
    Candidate candidate;
    bool is_expanded = false;
  };

  // Less is better.
  static std::pair<bool, double> standing(const Tried& tried) {
    const Estimate& estimate = tried.candidate.estimate;
    return {!estimate.fits(),
            estimate.fits() ? 1 / estimate.tokens_per_second : estimate.fullness()};
  }

  const Tried& best() const { return *std::ranges::min_element(tried_, {}, standing); }

  // A fast layout that nearly fits may have a neighbour that does.
  double promise(const Tried& tried) const {
    const Estimate& estimate = tried.candidate.estimate;
    if (!any_fits_) return estimate.fullness();
    return (estimate.fits() ? 1 : 1.03 * std::sqrt(estimate.fullness())) /
           estimate.tokens_per_second;
  }

  // Unrolled layers take tens of times as long to simulate, and change the order little.
  bool keeps_loops() const {
    return setup_.hardware.traits() &&
           (model_.is_set("scan_layers") ? !model_.flag("scan_layers")
                                         : setup_.hardware.platform != "tpu");
  }

  void unroll_leaders() {
    const int64_t leaders = std::min(kLeaders, std::ssize(tried_));
    for_each_on_threads(leaders, usable_cores(), [&](int64_t index) {
      Candidate& candidate = tried_[index].candidate;
      candidate = simulate(candidate.arguments, false);
      candidate.run.workload = {};
    });
    std::ranges::stable_sort(tried_, {}, standing);
  }

  void try_all(std::vector<Layout> layouts) {
    std::erase_if(layouts, [&](const Layout& layout) { return !seen_.insert(layout).second; });
    std::vector<std::optional<Candidate>> results(layouts.size());
    Strings errors(layouts.size());
    std::atomic<int64_t> tasks = 0;
    for_each_on_threads(std::ssize(layouts), usable_cores(), [&](int64_t index) {
      try {
        Run& run =
            results[index].emplace(simulate(space_.arguments(layouts[index]), keeps_loops())).run;
        for (const Body& body : std::exchange(run.workload, {})) tasks += std::ssize(body.tasks);
      } catch (const Error& error) {
        errors[index] = error.what();
      }
    });
    tasks_ += tasks;
    for (size_t index = 0; index < layouts.size(); ++index) {
      if (first_error_.empty()) first_error_ = errors[index];
      if (!results[index]) continue;
      any_fits_ |= results[index]->estimate.fits();
      tried_.push_back({layouts[index], std::move(*results[index])});
    }
  }

  Candidate simulate(const Strings& arguments, bool is_looped) const {
    ConfigSources sources = setup_.sources;
    sources.arguments.insert(sources.arguments.end(), arguments.begin(), arguments.end());
    if (is_looped) sources.arguments.emplace_back("scan_layers=true");
    const Config config = load_config(sources);
    refuse_unsupported(config, Job::kCompile);
    Run run = trace_run(config, setup_.hardware);
    const Estimate estimate(run, setup_.hardware);
    return {arguments, std::move(run), estimate};
  }

  Setup setup_;
  Config model_;
  LayoutSpace space_;
  std::set<Layout> seen_;
  std::vector<Tried> tried_;
  bool any_fits_ = false;
  int64_t tasks_ = 0;
  std::string first_error_;
};

// From the smallest up, and one for each size.
Strings larger_topologies(const Setup& setup) {
  constexpr int64_t kLargestOwn = 1 << 14;
  const std::string topology = preview_config(setup.sources).text("compile_topology");
  const int64_t devices = count_devices(setup.sources).in_a_slice;
  const std::string chip = chip_of_topology(topology);
  std::map<int64_t, std::string> by_size;
  for (const TableRow& row : builtin_table("topologies.tsv")) {
    const int64_t size = std::stoll(row.at("devices_per_slice"));
    if (size > devices && row.at("name").starts_with(chip + '-'))
      by_size.emplace(size, row.at("name"));
  }
  for (int64_t size = 2 * devices; chip.empty() && !topology.empty() && size <= kLargestOwn;
       size *= 2)
    by_size[size] = fmt::format("{}-{}", setup.hardware.name, size);
  Strings names;
  for (const auto& [size, name] : by_size) names.push_back(name);
  return names;
}

}  // namespace

std::vector<Candidate> search_layouts(const Setup& setup, double batch_tokens) {
  return Search(setup, batch_tokens).run(false);
}

std::optional<std::string> smallest_slice(const Setup& setup, double batch_tokens) {
  const Strings names = larger_topologies(setup);
  const auto holds = [&](const std::string& topology) {
    Setup larger = setup;
    larger.sources.arguments.push_back("compile_topology=" + topology);
    std::erase_if(larger.sources.environment, [](const std::string& variable) {
      return variable.starts_with("M_COMPILE_TOPOLOGY=");
    });
    try {
      return Search(larger, batch_tokens).run(true)[0].estimate.fits();
    } catch (const Error&) {
      return false;  // The user's degrees or batch do not suit it.
    }
  };
  // Strides that double find one that holds it, and halving then finds the first.
  int64_t low = 0;
  for (int64_t stride = 1; low < std::ssize(names); stride *= 2) {
    const int64_t high = std::min(low + stride, std::ssize(names)) - 1;
    if (holds(names[high]))
      return *std::partition_point(names.begin() + low, names.begin() + high, std::not_fn(holds));
    low = high + 1;
  }
  return std::nullopt;
}

std::string why_slower(const Candidate& other, const Candidate& best) {
  const double scale = best.run.tokens / other.run.tokens;
  std::string worst;
  double most = 0;
  for (const auto& [heading, seconds] : other.estimate.parts) {
    const auto own = best.estimate.parts.find(heading);
    const double more = seconds * scale - (own == best.estimate.parts.end() ? 0 : own->second);
    if (more > most && heading != kStragglers) std::tie(worst, most) = std::tie(heading, more);
  }
  const double slower =
      100 * (best.estimate.tokens_per_second / other.estimate.tokens_per_second - 1);
  if (slower < 0.05) return "as fast, to within 0.05%";
  const bool recomputes = (worst == kProducts || worst == kAttention) &&
                          other.run.remat_policy != "none" && other.run.mesh == best.run.mesh;
  return fmt::format("{:.1f}% slower: {} more {} {}{} for as many tokens", slower,
                     format_seconds(most), is_compute(worst) ? "in" : "waiting for",
                     recomputes ? "recomputed " : "", worst);
}

}  // namespace weft::plan
