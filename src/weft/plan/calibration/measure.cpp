#include "weft/plan/calibration/measure.h"

#include <algorithm>
#include <cmath>

#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/graph/ops.h"
#include "weft/job/options/backend.h"
#include "weft/plan/calibration/host_costs.h"
#include "weft/plan/fit.h"
#include "weft/plan/hardware_peaks.h"

namespace weft::plan {
namespace {

// A probe, compiled at the first scale that takes long enough to time.
class LoadedProbe {
 public:
  LoadedProbe(Backend& backend, const CompileOptions& options, const Probe& probe, ProbeSize size)
      : probe_(probe), size_(size) {
    constexpr double kLongEnough = 0.005;
    constexpr int64_t kRoom = 16;
    while (true) {
      Trial trial = probe.trial_of(size);
      trial.outputs["done"] = scalar(1);
      const Program program(trial.outputs);
      // All probes stay on the devices together, each with the outputs of two runs.
      if (executable_ && program.device_bytes() > backend.available_bytes() / kRoom) {
        if ((size.scale /= 2) == size_.scale) return;
        continue;
      }
      load(backend, program, options);
      size_ = size;
      work_ = trial.work;
      const double seconds = std::min({mean_seconds(0), mean_seconds(0), mean_seconds(0)});
      if (seconds >= kLongEnough || size.scale >= probe.largest_scale) return;
      // Each size costs a compilation. No probe's work grows faster than the cube of its scale.
      size.scale = std::min(probe.largest_scale, size.scale * (seconds < kLongEnough / 64 ? 4 : 2));
    }
  }

  // A chip's clock falls once it has run at full power for a while, so that start is not counted.
  void sample(double seconds) {
    if (size_.kind == ProbedDevices::kAccelerator) mean_seconds(seconds);
    samples_.push_back(mean_seconds(seconds));
  }

  const Probe& probe() const { return probe_; }

  ProbeTime time() const {
    std::vector<double> sorted = samples_;
    std::ranges::sort(sorted);
    return {std::string(probe_.name), size_.scale, size_.devices, sorted[(sorted.size() - 1) / 2]};
  }

  // In the probe's unit, on one device.
  double rate() const { return work_ / time().seconds / probe_.unit; }

 private:
  void load(Backend& backend, const Program& program, const CompileOptions& options) {
    NamedTensors contents;
    for (const std::string& name : program.input_names()) {
      if (program.is_on_host(name)) continue;
      const TensorType& type = program.buffer_types().at(name);
      contents[name] =
          convert(random_uniform(fold_in(random_key(0), name), type.shape) - 0.5, type.dtype);
    }
    buffers_.clear();
    if (!contents.empty()) backend.run_once(Program(contents), buffers_);
    backend.allocate_missing(program, buffers_);
    executable_ = backend.compile(program, options);
    is_asynchronous_ = backend.target().is_asynchronous;
  }

  // Gives what waits for the run to end on every device.
  std::function<void()> start() {
    executable_->run(buffers_);
    std::vector<Buffer::Promise> ends;
    for (int device = 0; device < size_.devices; ++device)
      ends.push_back(buffers_.at("done")->read_later(device));
    return [ends = std::move(ends)] {
      for (const Buffer::Promise& end : ends) end();
    };
  }

  // As in training, a run is queued before the one before it is waited for, so that the devices do
  // not idle while the host dispatches.
  double mean_seconds(double least) {
    const Stopwatch stopwatch;
    std::function<void()> wait = start();
    double runs = 1;
    for (; stopwatch.seconds() < least; ++runs) {
      if (is_asynchronous_) {
        std::exchange(wait, start())();
      } else {
        wait = start();
      }
    }
    wait();
    return stopwatch.seconds() / runs;
  }

  const Probe& probe_;
  ProbeSize size_;
  bool is_asynchronous_ = false;
  Buffers buffers_;
  std::unique_ptr<Executable> executable_;
  double work_ = 0;
  std::vector<double> samples_;
};

class Measuring {
 public:
  Measuring(Backend& backend, const Config& config, const std::optional<xla::DeviceTraits>& devices)
      : backend_(backend),
        config_(config),
        devices_(devices),
        size_{!devices                     ? ProbedDevices::kCpu
              : devices->platform == "cpu" ? ProbedDevices::kXlaCpu
                                           : ProbedDevices::kAccelerator,
              1, std::ssize(backend.local_devices())} {
    if (is_cpu()) host_costs_.emplace();
    if (!is_cpu()) refuse_keys_that_change_probes();
    for (const Probe& probe : all_probes()) {
      if (applies(probe)) load(probe);
    }
  }

  // They take turns, so that a passing disturbance spoils only a few samples of each.
  void sample_for(double seconds) {
    const double turn = std::min(is_cpu() ? 0.2 : 0.4, seconds / 10);
    const Stopwatch stopwatch;
    do {
      for (LoadedProbe& probe : probes_) probe.sample(turn);
    } while (stopwatch.seconds() < seconds * (host_costs_ ? 0.85 : 1));
    if (!host_costs_) return;
    // These go last, since their threads would displace the back end's from their cores.
    const Stopwatch since_probes;
    do {
      host_costs_->sample();
    } while (since_probes.seconds() < 0.15 * seconds);
  }

  MeasuredMachine result() const {
    if (is_cpu()) return {described_cpu()};
    std::vector<ProbeTime> times;
    for (const LoadedProbe& loaded : probes_) {
      const ProbeTime& time = times.emplace_back(loaded.time());
      log_info("{}: {:.3g} ms at scale {}", time.name, 1e3 * time.seconds, time.scale);
    }
    if (const std::optional<Hardware> known = builtin_chip(chip_of_kind(backend_.device_kind())))
      return {with_probed_shares(*known, times), times};
    Hardware chip = with_probed_rates(as_measured(1), times);
    for (double* narrow : {&chip.int8_teraops, &chip.float8_teraflops}) {
      if (*narrow <= chip.matrix_teraflops) *narrow = 0;
    }
    return {chip};
  }

 private:
  bool is_cpu() const { return size_.kind != ProbedDevices::kAccelerator; }

  void refuse_keys_that_change_probes() const {
    for (const char* key : {"dtype", "matmul_precision", "attention", "sa_block_q", "sa_block_kv",
                            "max_target_length", "dataset_type", "attention_type"}) {
      if (config_.origin(key).is_changed)
        fail("{} would change what is timed; remove it", config_.cite(key));
    }
  }

  bool applies(const Probe& probe) const {
    if (probe.name == "all-reduce") return size_.devices > 1;
    // On Weft's own back end, the other matmuls may be of bfloat16.
    if (probe.name == "exact") return !is_cpu() || (!devices_ && cpu::has_bfloat16_matmuls());
    if (is_cpu()) return !contains({"float32", "int8", "float8", "host"}, probe.name);
    if (probe.name == "float8")
      return devices_->platform != "cuda" || devices_->compute_capability >= 8.9;
    if (probe.name != "attention") return true;
    // The plain form is matmuls and loops, which the other probes price.
    const xla::AttentionMethod method =
        xla::choose_attention(training_compile_options(config_), *devices_);
    if (!xla::lower(Program(probe.trial_of(size_).outputs), method).kernel_uses.empty())
      return true;
    log_info("attention is not timed, since these devices have no fused kernel for it");
    return false;
  }

  // A plugin may lack a format or the host's memory, and the rest is still worth having.
  void load(const Probe& probe) {
    try {
      probes_.emplace_back(backend_, training_compile_options(config_), probe, size_);
    } catch (const Error& error) {
      if (!contains({"int8", "float8", "host"}, probe.name)) throw;
      log_warning("the {} probe is left out: {}", probe.name, error.what());
    }
  }

  // 0 if it was not timed.
  double rate_of(std::string_view name) const {
    const auto found =
        std::ranges::find(probes_, name, [](const LoadedProbe& one) { return one.probe().name; });
    return found == probes_.end() ? 0 : found->rate();
  }

  Hardware as_measured(double sharers) const {
    constexpr double kTenGigabits = 1.25;
    Hardware chip = {
        .name = "local",
        .platform = platform_name(devices_),
        .compute_capability = devices_ ? devices_->compute_capability : 0,
        .memory_gib = std::ldexp(static_cast<double>(backend_.available_bytes()) * sharers, -30),
        .launch_microseconds = 1e6 / rate_of("launch"),
        .node_chips = static_cast<double>(size_.devices) / sharers,
        .network_gb_per_second = kTenGigabits};
    for (const LoadedProbe& loaded : probes_) {
      if (loaded.probe().rate != nullptr) chip.*loaded.probe().rate = loaded.rate() * sharers;
    }
    if (size_.devices == 1) chip.link_gb_per_second = chip.memory_gb_per_second / 2;
    // What is measured needs no discount.
    Efficiencies& shares = chip.efficiencies = expected_efficiencies(chip.platform);
    shares.matrix = shares.eight_bit = shares.memory = shares.link = shares.network = 1;
    return chip;
  }

  // A CPU's figures are for all of it, however many devices divide it.
  Hardware described_cpu() const {
    Hardware cpu = as_measured(static_cast<double>(size_.devices));
    cpu.efficiencies.attention = std::min(1.0, rate_of("attention") / rate_of("matmul"));
    cpu.efficiencies.interference = 1;  // The cores that compute also copy.
    host_costs_->describe(cpu);
    return cpu;
  }

  Backend& backend_;
  const Config& config_;
  std::optional<xla::DeviceTraits> devices_;
  ProbeSize size_;
  std::vector<LoadedProbe> probes_;
  std::optional<HostCosts> host_costs_;
};

}  // namespace

MeasuredMachine measure_machine(Backend& backend, const Config& config,
                                const std::optional<xla::DeviceTraits>& devices, double seconds) {
  Measuring measuring(backend, config, devices);
  measuring.sample_for(seconds);
  return measuring.result();
}

}  // namespace weft::plan
