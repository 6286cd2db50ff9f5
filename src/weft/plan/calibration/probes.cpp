#include "weft/plan/calibration/probes.h"

#include "weft/backend/host.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/collectives.h"
#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/plan/operation_work.h"

namespace weft::plan {
namespace {

bool is_accelerator(const ProbeSize& size) { return size.kind == ProbedDevices::kAccelerator; }

DType usual_type(const ProbeSize& size) {
  const bool is_narrow =
      is_accelerator(size) || (size.kind == ProbedDevices::kCpu && cpu::has_bfloat16_matmuls());
  return is_narrow ? DType::kBFloat16 : DType::kFloat32;
}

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

// A projection, forward and backward. `form` is each matmul but for its axes.
Trial projection(int64_t scale, DType dtype, op::Dot form = {}) {
  const Dim length = kLength(1024 * scale);
  const Dim embed = kEmbed(512 * scale);
  const Dim mlp = kMlp(768 * scale);
  const bool is_narrow = is_scaled(form.left);
  // Codes span their format's range. A chip draws less power on zeros, and so keeps a higher clock.
  const auto operand = [&](const char* name, const Shape& shape) {
    const Tensor given = input(name, {dtype, shape});
    return is_narrow ? widened(given) * 250 : given;
  };
  const auto matmul = [&](const Tensor& left, const Tensor& right, Axis summed) {
    form.axes = {summed};
    return convert(emit(form, {left, right})[0], dtype);
  };
  const Tensor x = operand("x", {length, embed});
  const Tensor weights = operand("weights", {embed, mlp});
  const Tensor slope = operand("slope", {length, mlp});
  return counting_flops({{"y", matmul(x, weights, kEmbed)},
                         {"for x", matmul(slope, weights, kMlp)},
                         {"for weights", matmul(x, slope, kLength)}},
                        {});
}

Trial usual_matmuls(const ProbeSize& size) { return projection(size.scale, usual_type(size)); }
Trial float32_matmuls(const ProbeSize& size) { return projection(size.scale, DType::kFloat32); }

Trial exact_matmuls(const ProbeSize& size) {
  return projection(size.scale, DType::kFloat32, {.is_exact = true});
}

template <NumberFormat kFormat>
Trial narrow_matmuls(const ProbeSize& size) {
  return projection(size.scale, DType::kBFloat16, {.left = kFormat, .right = kFormat});
}

// An accelerator gets Llama's heads, and as many rows as it takes to fill it.
Trial attention_both_ways(const ProbeSize& size) {
  const bool is_large = is_accelerator(size);
  const Manner manner = {.is_xla = size.kind != ProbedDevices::kCpu,
                         .row_length = is_large ? kProbedRowLength : 1024 * size.scale};
  const Dim batch = kBatch(is_large ? size.scale : 1);
  const Dim features = kHeadDim(manner.is_xla ? 128 : 64);
  const DType dtype = usual_type(size);
  const Shape keys = {batch, kKvLength(manner.row_length), kKvHeads(is_large ? 8 : 4), features};
  const Tensors operands = {
      input("query",
            {dtype, {batch, kLength(manner.row_length), kHeads(is_large ? 32 : 8), features}}),
      input("key", {dtype, keys}), input("value", {dtype, keys})};
  const auto places = [&](Axis length) {
    const Shape tokens = {batch, length(manner.row_length)};
    return SegmentsAndPositions{broadcast_to(scalar(1, DType::kInt32), tokens),
                                broadcast_to(iota(tokens[1]), tokens)};
  };
  const Tensor context =
      attention(operands[0], operands[1], operands[2], places(kLength), places(kKvLength),
                {kBatch, kLength, kHeads, kKvLength, kKvHeads, kHeadDim});
  const Tensor weighted = is_large ? context * input("slope", context.type()) : context;
  const Tensors gradients = value_and_gradients({sum_all(widened(weighted))}, operands).gradients;
  return counting_flops(
      {{"for query", gradients[0]}, {"for key", gradients[1]}, {"for value", gradients[2]}},
      manner);
}

Tensor long_vector(const std::string& name, const ProbeSize& size) {
  return input(name, {DType::kFloat32, {kLength(16384 * size.scale), kEmbed(1024 * size.scale)}});
}

double bytes_in(const Tensor& x) { return static_cast<double>(x.type().bytes()); }

// Two arrays read, and one written over.
Trial stream_of_sums(const ProbeSize& size) {
  const Tensor x = long_vector("x", size);
  return {{{"x", x + long_vector("y", size)}}, 3 * bytes_in(x)};
}

// An accelerator needs many of them before its memory is no longer the limit.
Trial exponentials(const ProbeSize& size) {
  Tensor x = long_vector("x", size);
  for (int i = 0; i < (is_accelerator(size) ? 32 : 4); ++i) x = exp(x * -0.5);
  return {{{"x", x}}, total_work({{"x", x}}, {}).vector_operations};
}

Trial tiny_tasks(const ProbeSize& /*size*/) {
  constexpr int kTasks = 256;
  Tensor x = input("x", {DType::kFloat32, {kLength(16), kEmbed(16)}});
  const Tensor weights = input("weights", {DType::kFloat32, {kEmbed(16), kMlp(16)}}) / 16;
  for (int i = 0; i < kTasks; ++i) x = rename(dot(x, weights, kEmbed), kMlp, kEmbed);
  return {{{"y", x}}, kTasks};
}

Trial sum_among_devices(const ProbeSize& size) {
  const Tensor x = long_vector("x", size);
  const auto devices = static_cast<double>(size.devices);
  return {{{"y", all_reduce(x, {1, {{size.devices, 1}}})}},
          2 * bytes_in(x) * (devices - 1) / devices};
}

// One direction after the other, as an optimizer's offloaded state goes.
Trial trip_to_the_host(const ProbeSize& size) {
  const Tensor x = long_vector("x", size);
  return {{{"x", to_host(to_device(x) + 1)}}, 2 * bytes_in(x)};
}

}  // namespace

std::span<const Probe> all_probes() {
  constexpr double kGiga = 1e9;
  constexpr double kTera = 1e12;
  // Past these scales, an array would have 2^31 elements, or a host would pin gigabytes.
  static constexpr std::array<Probe, 11> kProbes = {
      {{"launch", tiny_tasks, 1, nullptr, 1, nullptr},
       {"vector", exponentials, 8, &Hardware::vector_teraops, kTera, nullptr},
       {"memory", stream_of_sums, 8, &Hardware::memory_gb_per_second, kGiga, &Efficiencies::memory},
       {"matmul", usual_matmuls, 16, &Hardware::matrix_teraflops, kTera, &Efficiencies::matrix},
       {"float32", float32_matmuls, 16, &Hardware::float32_teraflops, kTera, nullptr},
       {"exact", exact_matmuls, 16, &Hardware::exact_teraflops, kTera, nullptr},
       {"int8", narrow_matmuls<NumberFormat::kInt8>, 16, &Hardware::int8_teraops, kTera,
        &Efficiencies::eight_bit},
       {"float8", narrow_matmuls<NumberFormat::kE4M3>, 16, &Hardware::float8_teraflops, kTera,
        &Efficiencies::eight_bit},
       {"attention", attention_both_ways, 16, nullptr, kTera, &Efficiencies::attention},
       {"all-reduce", sum_among_devices, 8, &Hardware::link_gb_per_second, kGiga,
        &Efficiencies::link},
       {"host", trip_to_the_host, 2, &Hardware::host_gb_per_second, kGiga, nullptr}}};
  return kProbes;
}

}  // namespace weft::plan
