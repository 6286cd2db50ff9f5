#include "weft/plan/calibration/own_runs.h"

#include "weft/backend/devices.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/io/paths.h"
#include "weft/plan/calibration/fitted_chips.h"
#include "weft/plan/calibration/host_costs.h"
#include "weft/plan/calibration/step_keys.h"
#include "weft/plan/hardware_peaks.h"

namespace weft::plan {
namespace {

bool is_through_xla(const RecordedRun& run) { return run.devices.ends_with("through XLA"); }

// A run records its threads and instruction set, which is all that tells machines apart.
void require_this_processor(const RecordedRun& run) {
  constexpr int64_t kMostDevices = 256;
  if (is_through_xla(run)) return;
  const std::string here =
      make_backend({}, {.cpu_devices = static_cast<int>(std::min(run.device_count, kMostDevices))},
                   Processes::alone())
          ->description();
  if (here != run.devices) {
    fail(
        "it ran on {}, and this machine gives {}; calibrate where it ran, with as many threads, or "
        "name that machine's file with --hardware",
        excerpt(run.devices), here);
  }
}

OwnRun on_its_processor(const RecordedRun& run, const std::optional<Hardware>& described) {
  if (run.processes > 1) {
    fail(
        "it ran in {} processes, and Weft cannot tell how they shared machines; give it in a "
        "table, with a compile_topology and --hardware",
        run.processes);
  }
  if (!described) require_this_processor(run);
  Hardware cpu = described ? *described : find_hardware("");
  if (is_through_xla(run) && cpu.platform == "cpu") cpu = under_xla(cpu, false);
  if (cpu.platform != (is_through_xla(run) ? "xla" : "cpu")) {
    fail(
        "it ran on {}, and the hardware {} is for the platform {}; measure this processor with "
        "`weft calibrate hardware=cpu -o FILE`, and give --hardware FILE",
        excerpt(run.devices), cpu.name, cpu.platform);
  }
  return {described ? ChipOrigin::kFile : ChipOrigin::kMeasured, cpu, run.measured};
}

OwnRun on_its_accelerators(const RecordedRun& run, const std::optional<Hardware>& described) {
  OwnRun own = {.measured = run.measured};
  if (described) {
    own = {ChipOrigin::kFile, *described, run.measured};
  } else if (const std::optional<Hardware> known = builtin_chip(chip_of_kind(run.device_kind))) {
    own = {ChipOrigin::kBuiltIn, *known, run.measured};
  } else if (is_file(local_hardware_path()) && !builtin_chip(find_hardware("").name)) {
    own = {ChipOrigin::kMeasured, find_hardware(""), run.measured};
  }
  if (own.hardware.name.empty() || own.hardware.platform == "cpu" || own.hardware.cores > 0) {
    fail(
        "Weft does not know the {}; run `weft calibrate` on one, or describe it with --hardware "
        "FILE",
        excerpt(run.device_kind));
  }
  own.measured.arguments.push_back("compile_topology=" +
                                   topology_of(own.hardware, run.device_count / run.slices));
  return own;
}

}  // namespace

bool needs_measured_cpu(const RecordedRun& run) {
  return run.device_kind == "cpu" && run.processes == 1;
}

OwnRun own_run_of(const RecordedRun& run, const std::optional<Hardware>& described) {
  OwnRun own = run.device_kind == "cpu" ? on_its_processor(run, described)
                                        : on_its_accelerators(run, described);
  const Run traced = trace_stored_run(own.measured, own.hardware).run;
  if (traced.parameters != run.parameters || traced.devices() != run.device_count) {
    fail("it had {} parameters on {} device(s), but its recorded keys give {} on {}",
         run.parameters, run.device_count, traced.parameters, traced.devices());
  }
  return own;
}

OwnRun own_run_of(const Measurement& row, const std::optional<Hardware>& described) {
  const Setup setup = setup_of(row, described);
  const Config config = setup.config();
  const std::string& topology = config.text("compile_topology");
  OwnRun own = {origin_of_hardware(topology, described.has_value()), setup.hardware, row};
  Measurement& measured = own.measured;
  measured.arguments = step_arguments(config);
  if (!topology.empty()) measured.arguments.push_back("compile_topology=" + to_lower(topology));
  // A row stays the same run when its table is moved, sorted or corrected.
  measured.id = to_hex(checksum(row.name + '\n' + join(measured.arguments, "\n")));
  measured.source = without_secrets(row.source);
  trace_stored_run(measured, own.hardware);
  return own;
}

}  // namespace weft::plan
