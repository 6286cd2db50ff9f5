#include "weft/checkpoint/start.h"

#include "weft/base/error.h"
#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/fingerprint.h"
#include "weft/io/json.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

struct OpenedStart {
  std::string path;
  std::shared_ptr<TensorStore> store;
  std::vector<NamedShape> tensors;

  WeightsIdentity identify(Processes& processes) const {
    return {absolute_path(path), "", checksum_of_tensors(*store, tensors, processes)};
  }
};

OpenedStart open_start(const StartingPoint& point, const std::string& key,
                       const std::string& path) {
  if (key == kAdapterKey) {
    Adapter adapter = Adapter::open(path, point.model, nullptr, point.opened);
    std::ranges::copy(adapter.replacements, std::back_inserter(adapter.factors));
    return {adapter.path, adapter.store, adapter.factors};
  }
  const Checkpoint checkpoint = key == kWeightsKey
                                    ? open_stack(path, point.adapter, point.opened).models.back()
                                    : point.opened.at(path);
  return {checkpoint.path(), checkpoint.shared_store(), weights_in(checkpoint.store())};
}

// One key of a resumed run.
struct StartCheck {
  void run(Manifest& next) const {
    // Earlier releases recorded the path alone.
    if (!before.empty() && !names_own_run(point.checkpoint_dir, before))
      next.starts.try_emplace(key, WeightsIdentity{before});
    if (!given.empty() && names_own_run(point.checkpoint_dir, given)) return require_newest();
    if (!given.empty() && !next.starts.contains(key)) refuse(describe_start(next));
    if ((given.empty() || !follow(next)) && !before.empty()) next.config[key] = dump_json(before);
  }

  void require_newest() const {
    const std::optional<Checkpoint>& own = point.own;
    const std::string named = given == before ? "" : point.opened.at(given).path();
    if (!named.empty() && !(own && lies_within(named, own->path())))
      refuse(fmt::format("has gone on to step {}", saved.manifest()->step));
  }

  // Throws if the key names other weights. False if there is nothing left to compare them with.
  bool follow(Manifest& next) const {
    WeightsIdentity& start = next.starts.at(key);
    const bool is_unchanged = given == before;
    // A base has been checked already.
    if (key == kWeightsKey && next.base &&
        (is_same_place(next.base->path) || is_its_run(next.base->path))) {
      start = *next.base;
      return true;
    }
    if (is_unchanged && (is_remote(given) || start.checksum.empty())) return true;
    const std::string path = at_recorded_step(given, start.path);
    // That run may have trained on, and pruned the step.
    if (is_its_run(start.path) && processes.minimum(path == given ? 0 : 1) == 0) return true;
    const std::optional<WeightsIdentity> found = identify(path);
    if (!found && is_unchanged) return true;
    if (!found) refuse(describe_start(next) + ", and that path cannot be read");
    const std::string expected = start.checksum.empty()
                                     ? identify(start.path).value_or(WeightsIdentity()).checksum
                                     : start.checksum;
    if (expected.empty()) return false;
    if (found->checksum != expected)
      refuse(is_same_place(start.path) ? "began from other weights than are there now"
                                       : describe_start(next) + ", whose weights differ");
    start = *found;
    return true;
  }

  bool is_same_place(const std::string& path) const {
    return absolute_path(path) == absolute_path(given);
  }

  bool is_its_run(const std::string& checkpoint) const {
    const std::string folder = parent_of(checkpoint);
    return !folder.empty() && parse_integer(base_name(checkpoint)) &&
           (is_same_place(folder) ||
            (base_name(folder) == "checkpoints" && is_same_place(parent_of(folder))));
  }

  // Nothing unless every rank can open it.
  std::optional<WeightsIdentity> identify(const std::string& path) const {
    std::optional<OpenedStart> start;
    try {
      processes.gather_results(Channel::kMain, [&] {
        start = open_start(point, key, path);
        return "";
      });
      return start->identify(processes);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  static std::string describe_start(const Manifest& manifest) {
    Strings starts;
    for (const auto& [name, start] : manifest.starts) starts.push_back(name + '=' + start.path);
    return "began from " + (starts.empty() ? "random weights" : join(starts, " "));
  }

  [[noreturn]] void refuse(const std::string& history) const {
    fail(
        "cannot resume from {}: {}, but the run {}. Choose a new run_name to start from that path, "
        "or pass {}= to go on with this run",
        saved.path(), point.named_by(key).cited, history, key);
  }

  const Checkpoint& saved;
  const StartingPoint& point;
  std::string key;
  Processes& processes;
  std::string given = point.named_by(key).value;
  std::string before = saved_start_path(*saved.manifest(), key);
};

}  // namespace

std::string saved_start_path(const Manifest& manifest, const std::string& key) {
  const auto found = manifest.config.find(key);
  const Json path = found == manifest.config.end() ? Json() : parse_json(found->second);
  return path.is_string() ? path.get<std::string>() : "";
}

bool names_own_run(const std::string& checkpoint_dir, const std::string& path) {
  return !path.empty() &&
         (lies_within(path, checkpoint_dir) ||
          absolute_path(join_path(path, "checkpoints")) == absolute_path(checkpoint_dir));
}

std::string at_recorded_step(const std::string& path, const std::string& recorded) {
  const std::string step = base_name(recorded);
  if (path.starts_with("hf://") || !parse_integer(step)) return path;
  for (const std::string& folder : {path, join_path(path, "checkpoints")}) {
    if (is_directory(join_path(folder, step))) return join_path(folder, step);
  }
  return path;
}

WeightsIdentity identify_start(const StartingPoint& point, const std::string& key,
                               const std::string& path, Processes& processes) {
  return open_start(point, key, path).identify(processes);
}

void keep_start(const Checkpoint& saved, const StartingPoint& point, Processes& processes,
                Manifest& next) {
  next.starts = saved.manifest()->starts;
  for (const char* key : kStartKeys) StartCheck{saved, point, key, processes}.run(next);
}

}  // namespace weft
