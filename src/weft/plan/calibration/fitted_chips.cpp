#include "weft/plan/calibration/fitted_chips.h"

#include "weft/backend/plugins.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/own_binary.h"
#include "weft/io/paths.h"
#include "weft/plan/calibration/host_costs.h"
#include "weft/plan/calibration/probes.h"
#include "weft/plan/calibration/step_keys.h"

namespace weft::plan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LeftOutError, model, chip, platform, traits, error)

namespace {

// Any change to Weft may be one to its model of a step.
uint64_t checksum_of_weft() {
  const File program = File::open(own_binary());
  std::vector<char> block(1 << 18);
  RunningChecksum sum;
  while (const int64_t count = program.read_some(block))
    sum.add(std::as_bytes(std::span(block).first(count)));
  return sum.value();
}

// Only the Weft that wrote one of these reads it, so its form needs no version.
class CachedFit {
 public:
  CachedFit(const CalibratedChip& chip, const Hardware& description, const std::string& source)
      : path_(fmt::format(
            "{}/fits/{}.json", xla::cache_directory(),
            to_hex(checksum(join({canonical_path(source), chip.name, chip.platform}, "\n"),
                            static_cast<uint64_t>(chip.origin))))) {
    static const uint64_t kWeft = checksum_of_weft();
    basis_ = to_hex(checksum(calibration_text({{chip}}) + to_yaml(description), kWeft));
  }

  std::optional<Hardware> read(Hardware fitted) const {
    try {
      const Json saved = read_json(path_);
      if (saved.at("basis") != basis_) return std::nullopt;
      for (const auto& share : kEfficiencies)
        fitted.efficiencies.*share.value = saved.at(std::string(share.key));
      saved.at("errors").get_to(fitted.own_errors);
      return fitted;
    } catch (const std::exception&) {
      return std::nullopt;  // It is made again.
    }
  }

  void write(const Hardware& fitted) const {
    Json saved = {{"basis", basis_}, {"errors", fitted.own_errors}};
    for (const auto& share : kEfficiencies)
      saved[std::string(share.key)] = fitted.efficiencies.*share.value;
    try {
      make_directories(parent_of(path_));
      replace_file(path_, dump_json(saved));
    } catch (const Error& error) {
      log_warning("the fit is not kept for the next time: {}", error.what());
    }
  }

 private:
  std::string path_;
  std::string basis_;
};

std::string evidence_for(const CalibratedChip& chip) {
  Strings parts;
  if (!chip.probes.empty()) parts.emplace_back("what `weft calibrate` measured");
  if (!chip.runs.empty()) parts.push_back(fmt::format("{} of your runs", chip.runs.size()));
  return join(parts, " and ");
}

Hardware fitted_hardware(const CalibratedChip& chip, const Hardware& description,
                         const std::string& path) {
  if (std::optional<Hardware> cached = CachedFit(chip, description, path).read(description))
    return *cached;
  log_info("fitting {} to {}, once for this Weft", chip.name, path);
  return fit_chip(chip, description, path).fitted;
}

Hardware with_own_calibration(Hardware description, ChipOrigin origin) {
  // On chips that Weft knows, this machine's file is only a copy of their calibration.
  if (origin == ChipOrigin::kMeasured) {
    if (const std::optional<Hardware> known = builtin_chip(description.name))
      std::tie(description, origin) = std::pair(*known, ChipOrigin::kBuiltIn);
  }
  const std::string path = calibration_path();
  Calibration calibration;
  try {
    calibration = read_calibration(path);
  } catch (const Error& error) {
    fail("{}\nMove it away, or set WEFT_CALIBRATION=none to estimate without it", error.what());
  }
  const CalibratedChip* chip = calibration.find(origin, description);
  // A file that the user names may be a copy of this machine's, or may have been edited since.
  if (origin == ChipOrigin::kFile && chip == nullptr)
    chip = calibration.find(ChipOrigin::kMeasured, description);
  if (chip == nullptr ||
      (origin == ChipOrigin::kFile && to_yaml(chip->hardware()) != to_yaml(description)))
    return description;
  Hardware fitted = fitted_hardware(*chip, description, path);
  log_info(
      "{} is calibrated to {}; WEFT_CALIBRATION=none leaves that out, and `weft calibrate "
      "--forget {}` removes it",
      chip->name, evidence_for(*chip), chip->name);
  return fitted;
}

// The topology's chip; or without a topology, a machine that was measured, Weft's own back end
// before XLA unless `prefers_xla`.
CalibratedChip shared_chip(const std::string& topology, const std::string& path, bool prefers_xla) {
  const Calibration calibration = read_calibration(path);
  const CalibratedChip* chosen = nullptr;
  Strings names;
  for (const CalibratedChip& chip : calibration.chips) {
    names.push_back(excerpt(chip.name));
    const bool suits = topology.empty() ? chip.origin != ChipOrigin::kBuiltIn
                                        : chip_of_topology(topology) == chip.name ||
                                              to_lower(topology).starts_with(chip.name + '-');
    if (suits && (chosen == nullptr || (chip.platform == "xla") == prefers_xla)) chosen = &chip;
  }
  if (chosen == nullptr) {
    fail("{} calibrates {}; give a compile_topology of such chips", path,
         names.empty() ? "nothing" : join(names, " and "));
  }
  return *chosen;
}

Hardware shared_hardware(const CalibratedChip& chip, const std::string& path) {
  Hardware fitted = fitted_hardware(chip, chip.hardware(), path);
  log_info("{} is calibrated to {}, from {}", chip.name, evidence_for(chip), path);
  return fitted;
}

// A fit to Weft's graphs would count again what a CPU's dump prices in its own way.
bool is_measured_cpu(const Hardware& hardware) {
  return hardware.platform == "cpu" || hardware.cores > 0;
}

}  // namespace

ChipOrigin origin_of_hardware(const std::string& topology, bool has_file) {
  return has_file           ? ChipOrigin::kFile
         : topology.empty() ? ChipOrigin::kMeasured
                            : ChipOrigin::kBuiltIn;
}

MeasuredRun trace_stored_run(const Measurement& run, const Hardware& hardware) {
  const Setup setup(sources_of_step(run.arguments), hardware);
  return {run.name, run.seconds, hardware, trace_run(setup.config(), hardware)};
}

ChipFit fit_chip(const CalibratedChip& chip, const Hardware& description, const std::string& path) {
  ChipFit fit = {.start = with_probed_shares(description, chip.probes)};
  fit.runs = trace_each(chip.runs,
                        [&](const Measurement& run) { return trace_stored_run(run, fit.start); });
  fit.fitted = fit.start;
  if (!fit.runs.empty()) {
    const Fit whole = fit_efficiencies(fit.runs, Prior::kChipFiles);
    fit.fitted.efficiencies = whole.of(description.name);
    fit.fitted.own_errors = left_out_errors(fit.runs, whole, Prior::kChipFiles);
  }
  CachedFit(chip, description, path).write(fit.fitted);
  return fit;
}

Setup calibrated_setup(ConfigSources sources, const std::string& file) {
  const Config preview = preview_config(sources);
  const std::string& topology = preview.text("compile_topology");
  const bool asks_for_xla = preview.text("backend") == "xla";
  if (const std::string path = expand_home(file); is_calibration_file(path))
    return {std::move(sources), shared_hardware(shared_chip(topology, path, asks_for_xla), path)};
  Setup setup(std::move(sources), file);
  if (asks_for_xla && setup.hardware.platform == "cpu")
    setup.hardware = under_xla(setup.hardware, false);
  setup.hardware =
      with_own_calibration(setup.hardware, origin_of_hardware(topology, !file.empty()));
  return setup;
}

Hardware calibrated_for_dump(const std::string& topology, const std::string& file) {
  if (const std::string path = expand_home(file); is_calibration_file(path)) {
    const CalibratedChip chip = shared_chip(topology, path, false);
    return is_measured_cpu(chip.hardware()) ? chip.hardware() : shared_hardware(chip, path);
  }
  const Hardware description = find_hardware(topology, file);
  return is_measured_cpu(description)
             ? description
             : with_own_calibration(description, origin_of_hardware(topology, !file.empty()));
}

}  // namespace weft::plan
