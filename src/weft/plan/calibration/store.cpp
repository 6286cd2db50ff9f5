#include "weft/plan/calibration/store.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "weft/backend/plugins.h"
#include "weft/base/checksum.h"
#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft::plan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeTime, name, scale, devices, seconds)

namespace {

constexpr const char* kCalibrationFormat = "weft-calibration";
constexpr int kCalibrationVersion = 1;
constexpr int64_t kMaxCalibrationBytes = 64 << 20;
constexpr std::array<std::string_view, 3> kOriginNames = {"built-in", "measured", "file"};

double stored_seconds(const Json& entry) {
  const auto seconds = entry.at("seconds").get<double>();
  if (!std::isfinite(seconds) || seconds <= 0) fail("seconds must be positive");
  return seconds;
}

int64_t stored_count(const Json& entry, const char* key, int64_t most) {
  const int64_t count = json_count(entry.at(key), key);
  if (count < 1 || count > most) fail("{} must be from 1 to {}", key, most);
  return count;
}

const Json& stored_list(const Json& entry, const char* key, size_t most) {
  const Json& list = entry.at(key);
  if (!list.is_array() || list.size() > most) fail("{} must list at most {}", key, most);
  return list;
}

CalibratedChip stored_chip(const Json& entry) {
  constexpr int64_t kMost = 1024;
  const auto origin = std::ranges::find(kOriginNames, entry.at("origin").get<std::string>());
  if (origin == kOriginNames.end()) fail("a chip's origin must be built-in, measured or file");
  CalibratedChip chip = {static_cast<ChipOrigin>(origin - kOriginNames.begin()), entry.at("name"),
                         entry.at("platform"), entry.at("description")};
  for (const Json& probe : stored_list(entry, "probes", kMost)) {
    chip.probes.push_back({probe.at("name"), stored_count(probe, "scale", kMost),
                           stored_count(probe, "devices", kMost), stored_seconds(probe)});
  }
  for (const Json& run : stored_list(entry, "runs", kMaxMeasuredRuns)) {
    chip.runs.push_back({run.at("name"), run.at("source"), stored_seconds(run),
                         run.at("args").get<Strings>(), run.at("id")});
  }
  return chip;
}

Json json_of_chip(const CalibratedChip& chip) {
  Json runs = Json::array();
  for (const Measurement& run : chip.runs) {
    runs.push_back({{"id", run.id},
                    {"name", run.name},
                    {"source", run.source},
                    {"seconds", run.seconds},
                    {"args", run.arguments}});
  }
  return {{"origin", kOriginNames[static_cast<size_t>(chip.origin)]},
          {"name", chip.name},
          {"platform", chip.platform},
          {"description", chip.description},
          {"probes", chip.probes},
          {"runs", runs}};
}

// In the cache, so that nothing is left beside a file that is shared.
File lock_calibration(const std::string& path) {
  const std::string locks = join_path(xla::cache_directory(), "fits");
  make_directories(locks);
  File lock = File::append_to(join_path(locks, to_hex(checksum(base_name(path))) + ".lock"));
  while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return lock;
}

}  // namespace

Hardware CalibratedChip::hardware() const {
  if (origin != ChipOrigin::kBuiltIn)
    return parse_hardware(description, "the description of " + name);
  const std::optional<Hardware> known = builtin_chip(name);
  if (!known) fail("this Weft does not know the chip {}; use a newer one", excerpt(name));
  return *known;
}

bool CalibratedChip::add(Measurement run) {
  // A folder that was emptied and trained in again holds a new reading of the same run.
  const size_t removed = std::erase_if(runs, [&](const Measurement& old) {
    return old.id == run.id || (old.source == run.source && old.arguments == run.arguments);
  });
  if (runs.size() == kMaxMeasuredRuns) {
    fail("{} has {} runs, which is the limit; remove some with `weft calibrate --forget`", name,
         runs.size());
  }
  runs.push_back(std::move(run));
  std::ranges::sort(runs, {}, [](const Measurement& one) { return std::tie(one.name, one.id); });
  return removed == 0;
}

const CalibratedChip* Calibration::find(ChipOrigin origin, const Hardware& hardware) const {
  const auto found = std::ranges::find_if(chips, [&](const CalibratedChip& chip) {
    return chip.origin == origin && chip.name == hardware.name &&
           chip.platform == hardware.platform;
  });
  return found == chips.end() ? nullptr : &*found;
}

CalibratedChip& Calibration::entry_for(ChipOrigin origin, const Hardware& hardware) {
  const CalibratedChip* found = find(origin, hardware);
  if (found != nullptr && origin == ChipOrigin::kFile && !found->runs.empty() &&
      to_yaml(found->hardware()) != to_yaml(hardware)) {
    fail(
        "the calibration has runs of another chip named {0}; give this one's file another `name`, "
        "or run `weft calibrate --forget {0}`",
        hardware.name);
  }
  if (found == nullptr) chips.push_back({origin, hardware.name, hardware.platform});
  CalibratedChip& chip = found == nullptr ? chips.back() : chips[found - chips.data()];
  if (origin != ChipOrigin::kBuiltIn) chip.description = to_yaml(hardware);
  return chip;
}

std::string calibration_path() {
  const std::optional<std::string> named = environment_variable("WEFT_CALIBRATION");
  if (!named) return join_path(xla::cache_directory(), "calibration.json");
  return to_lower(*named) == "none" ? "" : expand_home(*named);
}

Calibration parse_calibration(std::string_view text, const std::string& name) {
  const auto refuse = [&](const std::string& why) {
    return Error(fmt::format("{} is not a calibration that this Weft can read: {}", name, why));
  };
  try {
    const Json file = parse_json(text);
    if (file.at("format") != kCalibrationFormat) fail("its format is not {}", kCalibrationFormat);
    if (file.at("version") != kCalibrationVersion)
      fail("its version is {}; use a newer Weft", excerpt(dump_json(file.at("version"))));
    constexpr size_t kMaxChips = 1000;
    Calibration calibration;
    for (const Json& chip : stored_list(file, "chips", kMaxChips))
      calibration.chips.push_back(stored_chip(chip));
    return calibration;
  } catch (const Json::exception& error) {
    throw refuse(excerpt(error.what()));
  } catch (const Error& error) {
    throw refuse(error.what());
  }
}

std::string calibration_text(const Calibration& calibration) {
  Json chips = Json::array();
  for (const CalibratedChip& chip : calibration.chips) {
    if (!chip.runs.empty() || !chip.probes.empty()) chips.push_back(json_of_chip(chip));
  }
  const Json file = {
      {"format", kCalibrationFormat}, {"version", kCalibrationVersion}, {"chips", chips}};
  return dump_json(file, 1) + '\n';
}

bool is_calibration_file(const std::string& path) {
  if (path.empty() || !is_file(path)) return false;
  const std::string text = read_file(path, kMaxCalibrationBytes);
  return text.find(fmt::format("\"{}\"", kCalibrationFormat)) != std::string::npos ||
         text.find("\"chips\"") != std::string::npos;
}

Calibration read_calibration(const std::string& path) {
  if (path.empty() || !is_file(path)) return {};
  return parse_calibration(read_text_file(path, kMaxCalibrationBytes), path);
}

Calibration update_calibration(const std::string& path, FunctionRef<void(Calibration&)> change) {
  const File lock = lock_calibration(path);
  Calibration calibration = read_calibration(path);
  change(calibration);
  make_directories(parent_of(path));
  replace_file(path, calibration_text(calibration));
  return calibration;
}

}  // namespace weft::plan
