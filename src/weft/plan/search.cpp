// Best-first search: it simulates the seeds, and then all the neighbours of the most promising
// layout that it has not yet looked around. Its effort is counted in tasks, so the answer does not
// depend on the machine.
#include "weft/plan/search.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>

#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/config/builtin.h"
#include "weft/config/key_table.h"
#include "weft/config/support.h"
#include "weft/io/json.h"

namespace weft::plan {
namespace {

constexpr int64_t kMaxTasks = 600'000;
constexpr int kPatience = 5;  // Rounds without a gain.
constexpr int kPolishingRounds = 3;
constexpr int64_t kPolished = 5;
constexpr const char* kLooped = "scan_layers=true";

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

Candidate simulate_layout(const Setup& setup, const Strings& arguments, bool is_looped) {
  ConfigSources sources = setup.sources;
  sources.arguments.insert(sources.arguments.end(), arguments.begin(), arguments.end());
  if (is_looped) sources.arguments.emplace_back(kLooped);
  const Config config = load_config(sources);
  refuse_unsupported(config, Job::kCompile);
  Run run = trace_run(config, setup.hardware);
  const Estimate estimate(run, setup.hardware);
  return {
      .arguments = arguments, .run = std::move(run), .estimate = estimate, .is_rough = is_looped};
}

class Search {
 public:
  Search(Setup setup, double batch_tokens, double margin)
      : setup_(std::move(setup)),
        model_(resolve_model(setup_)),
        space_(preview_config(setup_.sources), model_, setup_, batch_tokens),
        margin_(margin),
        fullest_(1 - margin) {
    try_all(space_.seeds());
    if (tried_.empty())
      fail("{}", first_error_.empty() ? "no layout keeps to these settings; set fewer of them"
                                      : first_error_);
  }

  bool finds_room() {
    climb(true);
    return has_room(best());
  }

  std::vector<Candidate> run() {
    climb(false);
    if (!has_room(best()) && best().candidate.estimate.fits()) {
      fullest_ = 1;
      climb(false);
    }
    for (int round = 0; round < kPolishingRounds && has_room(best()); ++round) {
      if (!polish()) break;
    }
    return ranking();
  }

 private:
  struct Tried {
    Layout layout;
    Candidate candidate;
    bool is_expanded = false;
  };

  bool has_room(const Tried& tried) const {
    return tried.candidate.estimate.fullness() <= fullest_;
  }

  // Less is better.
  std::pair<bool, double> score(const Tried& tried) const {
    const Estimate& estimate = tried.candidate.estimate;
    return {!has_room(tried),
            has_room(tried) ? 1 / estimate.tokens_per_second : estimate.fullness()};
  }

  const Tried& best() const {
    return *std::ranges::min_element(tried_, {}, [&](const Tried& tried) { return score(tried); });
  }

  // A fast layout that nearly fits may have a neighbour that does.
  double promise(const Tried& tried, bool has_any_room) const {
    const Estimate& estimate = tried.candidate.estimate;
    if (!has_any_room) return estimate.fullness();
    return (has_room(tried) ? 1 : 1.03 * std::sqrt(estimate.fullness() / fullest_)) /
           estimate.tokens_per_second;
  }

  void climb(bool wants_any) {
    for (int idle = 0; idle < kPatience && tasks_ < kMaxTasks; ++idle) {
      const auto before = score(best());
      const bool has_any_room = !before.first;
      if (wants_any && has_any_room) break;
      const auto next = std::ranges::min_element(tried_, {}, [&](const Tried& tried) {
        return std::pair(tried.is_expanded, promise(tried, has_any_room));
      });
      if (next->is_expanded) break;
      next->is_expanded = true;
      try_all(space_.neighbours(next->layout));
      if (score(best()) < std::pair(before.first, before.second * 0.998)) idle = -1;
      if (!has_room(best()) && idle > 0) break;
    }
  }

  // The climb tunes only the fastest kind of layout, and a simpler or a measured one may tie with
  // it once its batch and recomputation are tuned too. False if there was nothing new to try.
  bool polish() {
    const std::vector<Candidate> all = ranking();
    std::vector<Layout> moves;
    for (const size_t place : varied_places(all, kPolished)) {
      const Layout& layout =
          std::ranges::find(tried_, all[place].arguments, [](const Tried& tried) {
            return tried.candidate.arguments;
          })->layout;
      for (const Layout& move : space_.neighbours(layout)) {
        if (place == 0 ||
            (move.degrees == layout.degrees && space_.kind_of(move).parts == all[place].kind.parts))
          moves.push_back(move);
      }
    }
    const size_t before = tried_.size();
    try_all(std::move(moves));
    return tried_.size() > before;
  }

  std::vector<Candidate> ranking() const {
    std::vector<Candidate> all;
    for (const Tried& tried : tried_) all.push_back(tried.candidate);
    return ranked(std::move(all), margin_);
  }

  // Unrolled layers take tens of times as long to simulate, and change the order little.
  bool keeps_loops() const {
    return setup_.hardware.traits() &&
           (model_.is_set("scan_layers") ? !model_.flag("scan_layers")
                                         : setup_.hardware.platform != "tpu");
  }

  void try_all(std::vector<Layout> layouts) {
    std::erase_if(layouts, [&](const Layout& layout) { return !seen_.insert(layout).second; });
    std::vector<std::optional<Candidate>> results(layouts.size());
    Strings errors(layouts.size());
    std::atomic<int64_t> tasks = 0;
    for_each_on_threads(std::ssize(layouts), usable_cores(), [&](int64_t index) {
      try {
        Candidate& candidate = results[index].emplace(
            simulate_layout(setup_, space_.arguments(layouts[index]), keeps_loops()));
        candidate.kind = space_.kind_of(layouts[index]);
        for (const Body& body : std::exchange(candidate.run.workload, {}))
          tasks += std::ssize(body.tasks);
      } catch (const Error& error) {
        errors[index] = error.what();
      }
    });
    tasks_ += tasks;
    for (size_t index = 0; index < layouts.size(); ++index) {
      if (first_error_.empty()) first_error_ = errors[index];
      if (results[index]) tried_.push_back({layouts[index], std::move(*results[index])});
    }
  }

  Setup setup_;
  Config model_;
  LayoutSpace space_;
  double margin_;
  double fullest_;  // That counts as having room.
  std::set<Layout> seen_;
  std::vector<Tried> tried_;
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

std::vector<Candidate> search_layouts(const Setup& setup, double batch_tokens, double margin) {
  return Search(setup, batch_tokens, margin).run();
}

void refine_layouts(Setup setup, const std::vector<Candidate*>& rough, double margin) {
  const Config model = resolve_model(setup);
  const bool may_loop =
      !model.is_set("scan_layers") || model.origin("scan_layers").layer == Layer::kPreset;
  for_each_on_threads(std::ssize(rough), usable_cores(), [&](int64_t index) {
    Candidate& candidate = *rough[index];
    Candidate exact = simulate_layout(setup, candidate.arguments, false);
    const bool is_worse = room_of(exact, margin) > room_of(candidate, margin) ||
                          exact.estimate.seconds > candidate.estimate.seconds *
                                                       (1 + candidate.estimate.interval.resolution);
    if (may_loop && is_worse) {
      candidate.arguments.emplace_back(kLooped);
    } else {
      exact.run.workload = {};
      candidate.run = std::move(exact.run);
      candidate.estimate = std::move(exact.estimate);
    }
    candidate.is_rough = false;
  });
}

std::optional<std::string> smallest_slice(const Setup& setup, double batch_tokens, double margin) {
  const Strings names = larger_topologies(setup);
  const auto holds = [&](const std::string& topology) {
    Setup larger = setup;
    larger.sources.arguments.push_back("compile_topology=" + topology);
    std::erase_if(larger.sources.environment, [](const std::string& variable) {
      return variable.starts_with("M_COMPILE_TOPOLOGY=");
    });
    try {
      return Search(larger, batch_tokens, margin).finds_room();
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

}  // namespace weft::plan
