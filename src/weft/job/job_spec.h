#pragma once

#include <memory>
#include <optional>

#include "weft/backend/devices.h"
#include "weft/cluster/processes.h"
#include "weft/config/load.h"
#include "weft/decode/options.h"
#include "weft/job/checkpoints.h"
#include "weft/job/options/training.h"

namespace weft {

// What a job is, once its keys, its checkpoints and its devices have all had their say. Nothing
// changes it afterwards.
struct JobSpec {
  Job job;
  Config config;
  ConfigSources sources;  // With the checkpoints' keys and the fitted ones.
  JobCheckpoints checkpoints;
  std::optional<xla::DeviceTraits> devices;  // Nothing on the CPU back end.
  Devices opened_devices;
  std::optional<Precompiled> train_step;  // That of compiled_trainstep_file.
  // The run that last wrote metrics_file. Only the first process of a training run looks.
  std::string metrics_file_run;

  // What the folders below take in place of keys. Each job has those that it needs.
  std::optional<StepOptions> step;
  std::optional<TrainOptions> training;
  std::optional<DecodeOptions> decoding;
};

// Joins the job's other processes. Null if it has none.
std::unique_ptr<Network> connect_processes(const ConfigSources& sources);

// Finds the devices and the checkpoints, fits a training run to its data, and logs the
// configuration. Every process calls it. Job::kCompile is for compile_topology, or without one for
// this machine's devices through XLA.
JobSpec resolve_job(const ConfigSources& sources, Job job,
                    Processes& processes = Processes::alone());
// The same for a tool that only builds or times a job's programs, in one process and with no data.
JobSpec resolve_without_data(const ConfigSources& sources, Job job);

struct Topology {
  int64_t devices = 1;  // Of all processes together.
  int64_t processes = 1;
  int64_t slices = 1;
};

// The same job on other devices, with no file read. The mesh and the global batch follow from the
// keys again; what was fitted to the data stays. So do the checkpoints, which a run that has saved
// since must find again. Throws if the keys do not suit the devices.
JobSpec bind(const JobSpec& spec, const Topology& topology);

// Every process calls it.
Runtime open_runtime(const JobSpec& spec, Processes& processes = Processes::alone());

}  // namespace weft
