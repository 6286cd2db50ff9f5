#include "weft/backend/cpu/cpu_backend.h"
#include "weft/base/control_groups.h"

#include <algorithm>
#include <cstring>

#include "weft/backend/cpu/local_devices.h"
#include "weft/backend/cpu/machine.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/peak_measurement.h"
#include "weft/backend/cpu/recorder.h"
#include "weft/backend/cpu/routine.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/lowering.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cluster/machine_share.h"
#include "weft/graph/plain.h"

namespace weft {
namespace {

class CpuBuffer final : public Buffer {
 public:
  CpuBuffer(const TensorType& type, cpu::LocalDevices& devices)
      : Buffer(type), pages_(devices.count()) {
    for (int index = 0; index < devices.count(); ++index)
      devices.placement(index).apply_to(pages_[index] = cpu::Pages(type.bytes()));
  }

  std::byte* data(int device) const { return pages_.at(device).data(); }

  void write(int device, int64_t offset, std::span<const std::byte> bytes) override {
    std::memcpy(at(device, offset, std::ssize(bytes)), bytes.data(), bytes.size());
  }

  void read(int device, int64_t offset, std::span<std::byte> bytes) const override {
    std::memcpy(bytes.data(), at(device, offset, std::ssize(bytes)), bytes.size());
  }

 private:
  std::byte* at(int device, int64_t offset, int64_t length) const {
    if (offset < 0 || offset + length > type().bytes())
      fail("{} bytes at {} lie outside {}", length, offset, type().to_string());
    return data(device) + offset;
  }

  std::vector<cpu::Pages> pages_;
};

cpu::StatePairs state_pairs(const Program& program) {
  const Strings& inputs = program.input_names();
  cpu::StatePairs pairs;
  for (int output = 0; output < std::ssize(program.output_names()); ++output) {
    const auto found = std::find(inputs.begin(), inputs.end(), program.output_names()[output]);
    if (found != inputs.end()) pairs[output] = static_cast<int>(found - inputs.begin());
  }
  return pairs;
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Program& program, const Function& function,
                std::shared_ptr<cpu::LocalDevices> devices)
      : devices_(std::move(devices)) {
    for (const Strings* names : {&program.input_names(), &program.output_names()}) {
      for (const std::string& name : *names)
        signature_.emplace_back(name, program.buffer_types().at(name));
    }
    for (int index = 0; index < devices_->count(); ++index) {
      routines_.emplace_back(function, state_pairs(program));
      ports_.emplace_back(signature_.size());
    }
  }

  const Workspace& workspace() const override { return routines_[0].workspace(); }

  void run(const Buffers& buffers) override {
    for (size_t i = 0; i < signature_.size(); ++i) {
      const auto& [name, type] = signature_[i];
      const auto& buffer = dynamic_cast<const CpuBuffer&>(buffer_for(buffers, name, type));
      for (int index = 0; index < devices_->count(); ++index) ports_[index][i] = buffer.data(index);
    }
    devices_->run(workspace().bytes, [&](int index, cpu::Device& device, std::byte* arena) {
      routines_[index].run(ports_[index], arena, device);
    });
  }

 private:
  std::shared_ptr<cpu::LocalDevices> devices_;
  std::vector<std::pair<std::string, TensorType>> signature_;
  std::vector<cpu::Routine> routines_;  // One for each device: a routine keeps state as it runs.
  std::vector<std::vector<std::byte*>> ports_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(CpuOptions options) : options_(options) {
    Processes& processes = *options.processes;
    const MachineShare share = find_machine_share(processes);
    if (processes.size() > 1 && share.idle_cores > 0) {
      log_warning(
          "the launcher's binding leaves {} core(s) idle; use mpirun --bind-to none, or srun "
          "--cpus-per-task",
          share.idle_cores);
    }
    const int allowed = processor_quota().value_or(share.threads * share.ranks) / share.ranks;
    threads_ = std::max(1, std::min(share.threads, allowed) / options.devices);
    busy_share_ = std::min(
        1.0, std::max(1, std::min(share.threads, allowed)) / static_cast<double>(options.devices));
    devices_ = std::make_shared<cpu::LocalDevices>(processes, options.devices, threads_);
    can_round_ = cpu::all_have_bfloat16_matmuls(processes);
    const std::vector<cpu::Placement> placements = cpu::place_devices(
        cpu::memory_nodes(), share.cores, share.rivals * options.devices, threads_);
    for (int index = 0; index < options.devices; ++index)
      devices_->placement(index) = placements[share.turn * options.devices + index];
    available_bytes_ = processes.minimum(
        options.memory_limit > 0 ? options.memory_limit
                                 : cpu::available_memory() / share.ranks / options.devices);
  }

  std::string description() const override {
    cpu::set_thread_count(threads_);
    const std::string pool = fmt::format("{} threads, {}", cpu::thread_count(), cpu::simd().target);
    const int processes = options_.processes->size();
    if (processes * options_.devices == 1) return fmt::format("cpu ({})", pool);
    return fmt::format("{} cpu devices in {} process(es) (each {})", processes * options_.devices,
                       processes, pool);
  }

  Target target(const CompileOptions& options) const override {
    return {.has_bfloat16 = options.allows_bfloat16_matmuls && can_round_};
  }

  std::vector<int64_t> local_devices() const override {
    std::vector<int64_t> numbers;
    for (int index = 0; index < devices_->count(); ++index)
      numbers.push_back(devices_->at(index).number());
    return numbers;
  }

  int64_t available_bytes() const override { return available_bytes_; }

  std::unique_ptr<Buffer> allocate(const TensorType& type) override {
    return std::make_unique<CpuBuffer>(type, *devices_);
  }

  std::unique_ptr<Executable> compile(const Program& program,
                                      const CompileOptions& /*options*/) override {
    cpu::set_thread_count(threads_);  // Kernels size their scratch memory by it.
    const Function& function = program.function();
    return std::make_unique<CpuExecutable>(
        program, cpu::legalize(options_.plain ? without_composites(function) : function), devices_);
  }

  int64_t used_bytes() const override { return cpu::resident_memory() / options_.devices; }

  // Devices that outnumber the cores take turns on them.
  double measure_teraflops(const CompileOptions& options) override {
    cpu::set_thread_count(threads_);
    // On some processors, attention's float32 is the faster.
    const double narrow = target(options).has_bfloat16 ? cpu::bfloat16_peak_teraflops() : 0;
    return std::max(narrow, cpu::peak_teraflops()) * busy_share_;
  }

  std::string quantized_matmul_method(NumberFormat format) const override {
    return is_integer(format) && cpu::has_int8_matmuls() ? "multiplied as bytes"
                                                         : Backend::quantized_matmul_method(format);
  }

  void start_profile() override { devices_->at(0).recorder = &recorder_.emplace(); }

  Profile finish_profile() override {
    devices_->at(0).recorder = nullptr;
    Profile profile = std::exchange(recorder_, std::nullopt).value().take();
    profile.bytes_per_second = cpu::memory_bytes_per_second() * busy_share_;
    return profile;
  }

 private:
  CpuOptions options_;
  std::optional<cpu::Recorder> recorder_;
  double busy_share_;
  int threads_;
  bool can_round_;
  int64_t available_bytes_;
  std::shared_ptr<cpu::LocalDevices> devices_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(CpuOptions options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace weft
