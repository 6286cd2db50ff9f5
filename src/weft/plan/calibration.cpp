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
  double flops = 0;
  for (const Product& product : total_work(outputs, manner).products)
    flops +=
        2 * product.count * static_cast<double>(product.rows * product.columns * product.depth);
  return {outputs, flops};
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
  return input(name, {DType::kFloat32, {kLength(8192 * scale), kEmbed(1024 * scale)}});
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

class Meter {
 public:
  explicit Meter(Backend& backend) : backend_(backend) {}

  // Work a second on one device, at the first scale that takes long enough to time.
  double rate(const std::function<Trial(int64_t scale)>& trial_of, int64_t largest) const {
    constexpr double kLongEnough = 0.015;
    constexpr int64_t kRoom = 4;
    double rate = 0;
    for (int64_t scale = 1; scale <= largest; scale *= 2) {
      const Trial trial = trial_of(scale);
      NamedTensors outputs = trial.outputs;
      outputs["done"] = scalar(1);
      const Program program(outputs);
      if (rate > 0 && program.device_bytes() > backend_.available_bytes() / kRoom) break;
      const double seconds = median_seconds(program, kLongEnough);
      rate = trial.work / seconds;
      if (seconds >= kLongEnough) break;
    }
    return rate;
  }

 private:
  double median_seconds(const Program& program, double long_enough) const {
    constexpr double kPatience = 1.5;
    constexpr size_t kFewest = 5;
    NamedTensors contents;
    for (const std::string& name : program.input_names()) {
      const TensorType& type = program.buffer_types().at(name);
      contents[name] =
          convert(random_uniform(fold_in(random_key(0), name), type.shape) - 0.5, type.dtype);
    }
    Buffers buffers;
    backend_.run_once(Program(contents), buffers);
    backend_.allocate_missing(program, buffers);
    const std::unique_ptr<Executable> executable = backend_.compile(program);
    std::vector<double> times;
    const Stopwatch all;
    while (times.size() < kFewest ||
           all.seconds() < (times.back() < long_enough ? 0.2 : kPatience)) {
      const Stopwatch once;
      executable->run(buffers);
      buffers.at("done")->values<float>();
      times.push_back(once.seconds());
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  Backend& backend_;
};

}  // namespace

Hardware measure_hardware(Backend& backend, const std::optional<xla::DeviceTraits>& devices) {
  constexpr double kTenGigabits = 1.25;
  const Meter meter(backend);
  const int64_t count = std::ssize(backend.local_devices());
  const bool is_cpu = !devices || devices->platform == "cpu";
  // A CPU's figures are for all of it, however many devices divide it.
  const auto sharers = static_cast<double>(is_cpu ? count : 1);
  const DType dtype = is_cpu ? DType::kFloat32 : DType::kBFloat16;
  const auto tera = [&](const std::function<Trial(int64_t)>& trial_of) {
    return meter.rate(trial_of, 16) * sharers / 1e12;
  };

  Hardware chip = {.name = "local",
                   .platform = platform_name(devices),
                   .compute_capability = devices ? devices->compute_capability : 0};
  chip.memory_gib = std::ldexp(static_cast<double>(backend.available_bytes()) * sharers, -30);
  chip.matrix_teraflops = tera([&](int64_t scale) { return products(scale, dtype); });
  if (!is_cpu)
    chip.float32_teraflops = tera([](int64_t scale) { return products(scale, DType::kFloat32); });
  const double attention = tera([&](int64_t scale) {
    return attention_both_ways(scale, dtype, {.is_xla = devices.has_value()});
  });
  chip.memory_gb_per_second = 1000 * tera(stream);
  chip.vector_teraops = tera(exponentials);
  chip.launch_microseconds = 1e6 / meter.rate(tiny_tasks, 1);
  chip.link_gb_per_second =
      count > 1 ? 1000 * tera([&](int64_t scale) { return sum_among(scale, count); })
                : chip.memory_gb_per_second / 2;
  chip.network_gb_per_second = kTenGigabits;
  chip.node_chips = is_cpu ? 1 : static_cast<double>(count);
  // What is measured needs no discount.
  chip.efficiencies = {.matrix = 1,
                       .attention = std::min(1.0, attention / chip.matrix_teraflops),
                       .memory = 1,
                       .link = 1};
  // On a CPU, the cores that compute also copy.
  if (is_cpu) chip.efficiencies.interference = 1;
  return chip;
}

}  // namespace weft::plan
