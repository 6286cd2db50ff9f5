#include "weft/plan/calibration.h"

#include <algorithm>
#include <cmath>

#include "weft/base/stopwatch.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/collectives.h"
#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/plan/operation_work.h"

namespace weft::plan {
namespace {

// A program of one size, and its work in whatever is being measured.
struct Trial {
  NamedTensors outputs;
  double work;
};

// What the same model that estimates a step counts.
Task total_work(const NamedTensors& outputs, const Manner& manner) {
  Task total;
  for (const Tensor& first : schedule(Program(outputs).function().outputs)) {
    const Task own = work_of(first.node(), manner);
    total.vector_operations += own.vector_operations;
    total.products.insert(total.products.end(), own.products.begin(), own.products.end());
  }
  return total;
}

Trial counting_flops(const NamedTensors& outputs, const Manner& manner) {
  return {outputs, flops_of(total_work(outputs, manner))};
}

// A projection, forward and backward.
Trial products(int64_t scale, DType dtype) {
  const Tensor x = input("x", {dtype, {kLength(1024 * scale), kEmbed(512 * scale)}});
  const Tensor weights = input("weights", {dtype, {kEmbed(512 * scale), kMlp(768 * scale)}});
  const Tensor slope = input("slope", {dtype, {kLength(1024 * scale), kMlp(768 * scale)}});
  return counting_flops({{"y", dot(x, weights, kEmbed)},
                         {"for x", dot(slope, weights, kMlp)},
                         {"for weights", dot(x, slope, kLength)}},
                        {});
}

Trial attention_both_ways(int64_t scale, DType dtype, Manner manner) {
  const int64_t features = manner.is_xla ? 128 : 64;
  manner.row_length = 1024 * scale;
  const Shape keys = {kBatch(1), kKvLength(manner.row_length), kKvHeads(4), kHeadDim(features)};
  const Tensors operands = {
      input("query",
            {dtype, {kBatch(1), kLength(manner.row_length), kHeads(8), kHeadDim(features)}}),
      input("key", {dtype, keys}), input("value", {dtype, keys})};
  const auto places = [&](Axis length) {
    const Shape tokens = {kBatch(1), length(manner.row_length)};
    return TokenPlaces{broadcast_to(scalar(1, DType::kInt32), tokens),
                       broadcast_to(iota(tokens[1]), tokens)};
  };
  const Tensor context =
      attention(operands[0], operands[1], operands[2], places(kLength), places(kKvLength),
                {kBatch, kLength, kHeads, kKvLength, kKvHeads, kHeadDim});
  const Tensors gradients = value_and_gradients({sum_all(widened(context))}, operands).gradients;
  return counting_flops(
      {{"for query", gradients[0]}, {"for key", gradients[1]}, {"for value", gradients[2]}},
      manner);
}

Tensor long_vector(const std::string& name, int64_t scale) {
  return input(name, {DType::kFloat32, {kLength(16384 * scale), kEmbed(1024 * scale)}});
}

// Two arrays read, and one written over.
Trial stream(int64_t scale) {
  const Tensor x = long_vector("x", scale);
  return {{{"x", x + long_vector("y", scale)}}, 3 * static_cast<double>(x.type().bytes())};
}

Trial exponentials(int64_t scale) {
  Tensor x = long_vector("x", scale);
  for (int i = 0; i < 4; ++i) x = exp(x * -0.5);
  return {{{"x", x}}, total_work({{"x", x}}, {}).vector_operations};
}

Trial tiny_tasks(int64_t scale) {
  Tensor x = input("x", {DType::kFloat32, {kLength(16), kEmbed(16)}});
  const Tensor weights = input("weights", {DType::kFloat32, {kEmbed(16), kMlp(16)}}) / 16;
  for (int64_t i = 0; i < 256 * scale; ++i) x = rename(dot(x, weights, kEmbed), kMlp, kEmbed);
  return {{{"y", x}}, 256 * static_cast<double>(scale)};
}

Trial sum_among(int64_t scale, int64_t devices) {
  const Tensor x = long_vector("x", scale);
  return {{{"y", all_reduce(x, {1, {{devices, 1}}})}},
          2 * static_cast<double>(x.type().bytes() * (devices - 1)) / static_cast<double>(devices)};
}

// A trial, compiled at the first scale that takes long enough to time.
class Probe {
 public:
  Probe(Backend& backend, const std::function<Trial(int64_t scale)>& trial_of, int64_t largest) {
    constexpr double kLongEnough = 0.005;
    constexpr int64_t kRoom = 16;
    for (int64_t scale = 1; scale <= largest; scale *= 2) {
      Trial trial = trial_of(scale);
      trial.outputs["done"] = scalar(1);
      const Program program(trial.outputs);
      if (scale > 1 && program.device_bytes() > backend.available_bytes() / kRoom) break;
      load(backend, program);
      work_ = trial.work;
      run_once();
      if (run_once() >= kLongEnough) break;
    }
  }

  void sample() {
    constexpr double kSeconds = 0.2;
    double seconds = 0;
    double work = 0;
    for (; seconds < kSeconds; work += work_) seconds += run_once();
    rates_.push_back(work / seconds);
  }

  // The median, in work a second on one device.
  double rate() {
    std::ranges::sort(rates_);
    return rates_[rates_.size() / 2];
  }

 private:
  void load(Backend& backend, const Program& program) {
    NamedTensors contents;
    for (const std::string& name : program.input_names()) {
      const TensorType& type = program.buffer_types().at(name);
      contents[name] =
          convert(random_uniform(fold_in(random_key(0), name), type.shape) - 0.5, type.dtype);
    }
    buffers_.clear();
    backend.run_once(Program(contents), buffers_);
    backend.allocate_missing(program, buffers_);
    executable_ = backend.compile(program);
  }

  double run_once() {
    const Stopwatch stopwatch;
    executable_->run(buffers_);
    buffers_.at("done")->values<float>();
    return stopwatch.seconds();
  }

  Buffers buffers_;
  std::unique_ptr<Executable> executable_;
  double work_ = 0;
  std::vector<double> rates_;
};

}  // namespace

Hardware measure_hardware(Backend& backend, const std::optional<xla::DeviceTraits>& devices,
                          double seconds) {
  const int64_t count = std::ssize(backend.local_devices());
  const bool is_cpu = !devices || devices->platform == "cpu";
  const DType dtype = is_cpu ? DType::kFloat32 : DType::kBFloat16;
  std::map<std::string, Probe> probes;
  const auto add = [&](const char* name, const std::function<Trial(int64_t)>& trial_of,
                       int64_t largest = 16) {
    probes.try_emplace(name, backend, trial_of, largest);
  };
  add("matrix", [&](int64_t scale) { return products(scale, dtype); });
  if (!is_cpu) add("float32", [](int64_t scale) { return products(scale, DType::kFloat32); });
  add("attention", [&](int64_t scale) {
    return attention_both_ways(scale, dtype, {.is_xla = devices.has_value()});
  });
  add("memory", stream);
  add("vector", exponentials);
  add("launch", tiny_tasks, 1);
  if (count > 1) add("link", [&](int64_t scale) { return sum_among(scale, count); });
  // They take turns, so that a passing disturbance spoils only a few samples of each.
  const Stopwatch stopwatch;
  do {
    for (auto& [name, probe] : probes) probe.sample();
  } while (stopwatch.seconds() < seconds);

  // A CPU's figures are for all of it, however many devices divide it.
  const auto sharers = static_cast<double>(is_cpu ? count : 1);
  const auto giga = [&](const char* name) {
    return probes.contains(name) ? probes.at(name).rate() * sharers / 1e9 : 0;
  };
  constexpr double kTenGigabits = 1.25;
  return {.name = "local",
          .platform = platform_name(devices),
          .compute_capability = devices ? devices->compute_capability : 0,
          .memory_gib = std::ldexp(static_cast<double>(backend.available_bytes()) * sharers, -30),
          .memory_gb_per_second = giga("memory"),
          .matrix_teraflops = giga("matrix") / 1000,
          .float32_teraflops = giga("float32") / 1000,
          .vector_teraops = giga("vector") / 1000,
          .launch_microseconds = 1e6 / probes.at("launch").rate(),
          .node_chips = is_cpu ? 1 : static_cast<double>(count),
          .link_gb_per_second = count > 1 ? giga("link") : giga("memory") / 2,
          .network_gb_per_second = kTenGigabits,
          // What is measured needs no discount. On a CPU, the cores that compute also copy.
          .efficiencies = {.matrix = 1,
                           .attention = std::min(1.0, giga("attention") / giga("matrix")),
                           .memory = 1,
                           .link = 1,
                           .interference = is_cpu ? 1 : Efficiencies().interference}};
}

}  // namespace weft::plan
