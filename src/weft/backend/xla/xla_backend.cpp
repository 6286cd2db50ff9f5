#include "weft/backend/xla/xla_backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "weft/backend/host.h"
#include "weft/backend/lowering.h"
#include "weft/backend/xla/attention_check.h"
#include "weft/backend/xla/compile_options.h"
#include "weft/backend/xla/device_order.h"
#include "weft/backend/xla/dump.h"
#include "weft/backend/xla/hlo/print.h"
#include "weft/backend/xla/machine.h"
#include "weft/backend/xla/pjrt/tracer.h"
#include "weft/backend/xla/program_cache.h"
#include "weft/backend/xla/xla_executable.h"
#include "weft/base/checksum.h"
#include "weft/base/environment.h"
#include "weft/base/log.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

using xla::ProgramFile;

constexpr std::array kPrecisions = {"DEFAULT", "HIGH", "HIGHEST"};  // By MatmulPrecision.

std::string signature_of(const Program& program) {
  std::string text =
      join(xla::argument_names(program), ",") + ';' + join(program.output_names(), ",");
  for (const auto& [name, type] : program.buffer_types())
    text += fmt::format(";{} {} {}", name_of(type.dtype), fmt::join(type.shape.sizes(), "x"),
                        program.is_on_host(name));
  return to_hex(checksum(text));
}

// From the TPU compiler's "... (202.04G) exceeds available HBM" or "Used 202.04G of 15.75G hbm".
// Nothing if it was some other memory that ran out.
std::optional<int64_t> needed_bytes(const std::string& message) {
  if (to_lower(message.substr(0, message.find('\n'))).find("hbm") == std::string::npos)
    return std::nullopt;
  for (const char* mark : {"Used ", " ("}) {
    const size_t at = message.find(mark);
    if (at == std::string::npos) continue;
    char* unit = nullptr;
    const double number = std::strtod(message.c_str() + at + std::strlen(mark), &unit);
    const size_t power = std::string_view("BKMGTP").find(*unit);
    if (number > 0 && power != std::string::npos)
      return static_cast<int64_t>(std::ldexp(number, 10 * static_cast<int>(power)));
  }
  return 0;
}

class XlaBackend final : public Backend {
 public:
  XlaBackend(std::shared_ptr<xla::Client> client, BackendOptions options, Processes& processes)
      : client_(std::move(client)),
        options_(std::move(options)),
        processes_(processes),
        local_(std::make_shared<xla::LocalDevices>(xla::LocalDevices{client_})) {
    const size_t count = std::accumulate(options_.slice_mesh.begin(), options_.slice_mesh.end(),
                                         options_.slices, std::multiplies());
    if (count > client_->devices().size())
      fail("the mesh has {} devices, and {} were found", count, client_->devices().size());
    devices_ = xla::order_devices(
        {client_->devices().begin(), client_->devices().begin() + static_cast<int64_t>(count)},
        options_.slice_mesh);
    for (size_t number = 0; number < count; ++number) {
      if (devices_[number].handle == nullptr) continue;
      numbers_.push_back(static_cast<int64_t>(number));
      local_->devices.push_back(devices_[number]);
    }
    capacity_ = (local_->devices.empty() ? devices_ : local_->devices)[0].memory_bytes;
    if (capacity_ == 0) capacity_ = cpu::available_memory() / static_cast<int64_t>(count);
    if (options_.memory_limit > 0)
      capacity_ = client_->platform() == "cpu" ? options_.memory_limit
                                               : std::min(capacity_, options_.memory_limit);
    capacity_ = processes.minimum(capacity_);
    flags_ = xla::compiler_flags(options_, std::ssize(devices_), *client_);
    if (options_.dump) dump_ = xla::Dump{*options_.dump};
    if (dump_ && processes.rank() > 0) {
      const std::string own = fmt::format("rank-{}", processes.rank());
      dump_->destination = dump_->is_of_all_ranks ? join_path(dump_->destination, own) : "";
    }
  }

  std::string description() const override {
    return fmt::format("{} x {} through XLA", devices_.size(), devices_[0].kind);
  }

  Target target(const CompileOptions& options) const override {
    return xla::target_of(client_->platform(), attention_for(options));
  }

  std::vector<int64_t> local_devices() const override { return numbers_; }
  int64_t available_bytes() const override { return capacity_; }

  std::unique_ptr<Buffer> allocate(const TensorType& type) override {
    return std::make_unique<xla::XlaBuffer>(type, local_);
  }

  std::unique_ptr<Buffer> allocate_on_host(const TensorType& type) override {
    return std::make_unique<xla::XlaBuffer>(type, local_, client_->platform() != "cpu");
  }

  std::unique_ptr<Executable> compile(const Program& program,
                                      const CompileOptions& options) override {
    const xla::AttentionMethod attention = attention_for(options);
    const xla::Lowered lowered = xla::lower(program, attention);
    for (const std::string& notice : lowered.fallbacks) {
      if (warnings_.insert(notice).second) log_warning("{}", notice);
    }
    for (const xla::AttentionTypes& types : lowered.kernel_uses) check_kernel(types, attention);
    const char* precision = kPrecisions.at(static_cast<size_t>(options_.precision));
    const std::string module = xla::print_module(
        lowered.program, {std::ssize(devices_), precision, client_->platform() != "cpu"});
    // The GPU's compiler would otherwise plan for 80% of the card.
    const bool is_gpu = contains({"cuda", "rocm"}, client_->platform());
    const std::string settings = xla::compile_options(devices_, flags_, is_gpu ? capacity_ : 0);
    ProgramFile facts = {.plugin = client_->plugin().versions(),
                         .devices = fmt::format(
                             "{} x {}", devices_.size(),
                             client_->platform() == "tpu" ? devices_[0].kind : client_->platform()),
                         .source = to_hex(checksum(module)),
                         .signature = signature_of(lowered.program),
                         .max_documents = target(options).max_documents};
    const auto finished = [&](xla::Compiled compiled, int64_t peak_bytes) {
      facts.peak_bytes = peak_bytes;
      return std::make_unique<xla::XlaExecutable>(lowered.program, std::move(compiled), facts,
                                                  local_);
    };
    if (options_.train_step && program.name() == kTrainStep)
      return finished(load(*options_.train_step, facts), options_.train_step->file.peak_bytes);

    // XLA dumps only what it compiles.
    const bool dumps =
        options_.dump ||
        environment_variable("XLA_FLAGS").value_or("").find("--xla_dump_to") != std::string::npos;
    const bool is_cached = !program.name().empty() && !dumps && client_->can_run();
    const xla::ProgramCache cache(is_cached ? options_.cache_directory : "", *client_,
                                  module + settings);
    if (const auto found = cache.load(processes_))
      return finished(found->compiled, found->peak_bytes);

    xla::Compiled compiled;
    try {
      compiled = client_->compile(module, settings);
    } catch (const OutOfMemory& error) {
      const std::optional<int64_t> needed = needed_bytes(error.what());
      if (!needed) throw;
      // The compiler's figure leaves out the state, if it speaks only of temporaries.
      const int64_t state =
          std::strstr(error.what(), "temporaries") == nullptr ? 0 : program.device_bytes();
      return finished({}, std::max(*needed + state, devices_[0].memory_bytes + 1));
    }
    if (dump_) dump_->collect(program.name(), module);
    auto executable = finished(compiled, client_->peak_bytes(compiled));
    cache.store([&] { return executable->to_file(); });
    return executable;
  }

  int64_t used_bytes() const override {
    if (local_->devices.empty()) return 0;
    return client_->platform() == "cpu" ? cpu::resident_memory() / std::ssize(local_->devices)
                                        : client_->used_bytes(local_->devices[0]);
  }

  std::string quantized_matmul_method(NumberFormat /*format*/) const override {
    return "given to XLA in those types";
  }

  std::string device_kind() const override { return devices_[0].kind; }
  void start_profile() override { tracer_ = std::make_unique<xla::Tracer>(client_->plugin()); }

  Profile finish_profile() override {
    Profile profile = {.xspace = std::exchange(tracer_, nullptr)->finish()};
    try {
      profile.operations = xla::device_operations(profile.xspace);
    } catch (const Error& error) {
      log_warning("the plugin's trace cannot be summed up: {}", error.what());
    }
    return profile;
  }

 private:
  xla::AttentionMethod attention_for(const CompileOptions& options) const {
    return on_trial_ ? *on_trial_ : xla::choose_attention(options, xla::traits_of(*client_));
  }

  void check_kernel(const xla::AttentionTypes& types, const xla::AttentionMethod& method) {
    const std::pair use(types, method);
    if (!client_->can_run() || on_trial_ || std::ranges::find(checked_, use) != checked_.end())
      return;
    checked_.push_back(use);
    BackendOptions options = options_;
    options.dump.reset();
    options.train_step.reset();
    XlaBackend kernel(client_, options, processes_);
    kernel.on_trial_ = xla::trial_method(types, method);
    XlaBackend oracle(client_, options, processes_);
    xla::check_attention(kernel, oracle, types, method);
    log_info("the fused attention kernel agrees with the plain form");
  }

  // Another release may print the same program differently, so then the keys decide.
  xla::Compiled load(const Precompiled& saved, const ProgramFile& wanted) const {
    const ProgramFile& file = saved.file;
    Problems problems;
    if (file.devices != wanted.devices)
      problems.add("it is for {}, and this is {}", file.devices, wanted.devices);
    if (file.plugin != wanted.plugin)
      problems.add("its plugin had {}, and this one has {}", file.plugin, wanted.plugin);
    if (file.source != wanted.source) {
      for (const std::string& change : saved.changes) problems.add("{}", change);
      // Without a bound, attention takes any rows.
      if (file.max_documents > 0 && file.max_documents != wanted.max_documents)
        problems.add("its attention takes another number of documents in a row");
    }
    if (problems.empty() && file.signature != wanted.signature)
      problems.add("it takes other buffers than this run has");
    problems.raise_if_any(
        fmt::format("compiled_trainstep_file={} was built for another run; run `weft compile` with "
                    "this one's keys",
                    saved.path));
    if (file.max_documents != wanted.max_documents)
      log_warning(
          "{} holds a form of attention that can be several times slower than this run "
          "would get; run `weft compile` again",
          saved.path);
    return client_->deserialize(file.executable);
  }

  std::shared_ptr<xla::Client> client_;
  BackendOptions options_;
  Processes& processes_;
  CompilerFlags flags_;
  std::optional<xla::Dump> dump_;
  std::shared_ptr<xla::LocalDevices> local_;
  std::vector<xla::Device> devices_;  // By number on the mesh.
  std::vector<int64_t> numbers_;      // Of this process's.
  int64_t capacity_;
  std::optional<xla::AttentionMethod> on_trial_;  // In a back end that only checks a kernel.
  std::vector<std::pair<xla::AttentionTypes, xla::AttentionMethod>> checked_;
  std::set<std::string> warnings_;
  std::unique_ptr<xla::Tracer> tracer_;
};

}  // namespace

std::unique_ptr<Backend> make_xla_backend(std::shared_ptr<xla::Client> client,
                                          BackendOptions options, Processes& processes) {
  return std::make_unique<XlaBackend>(std::move(client), std::move(options), processes);
}

ProgramFile program_file(const Executable& executable) {
  return dynamic_cast<const xla::XlaExecutable&>(executable).to_file();
}

}  // namespace weft
