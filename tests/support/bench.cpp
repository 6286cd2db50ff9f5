#include "support/bench.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace weft::testing {

Tensor Bench::floats(const Shape& shape, const Values& values) {
  Tensor made = input("f" + std::to_string(floats_.size()), {DType::kFloat32, shape});
  floats_[made] = values;
  return made;
}

Tensor Bench::ints(const Shape& shape, const std::vector<int32_t>& values) {
  Tensor made = input("i" + std::to_string(ints_.size()), {DType::kInt32, shape});
  ints_[made] = values;
  return made;
}

Tensor Bench::uniform(const Shape& shape, float low, float high) {
  Values values(shape.elements());
  for (float& value : values) value = std::uniform_real_distribution(low, high)(random_);
  return floats(shape, values);
}

Tensor Bench::indices(const Shape& shape, int32_t low, int32_t high) {
  std::vector<int32_t> values(shape.elements());
  for (int32_t& value : values) value = static_cast<int32_t>(between(low, high));
  return ints(shape, values);
}

int64_t Bench::between(int64_t low, int64_t high) {
  return std::uniform_int_distribution(low, high)(random_);
}

std::vector<Values> Bench::run_all(const Tensors& outputs, CpuOptions options,
                                   const CompileOptions& compiling) const {
  NamedTensors named;
  for (size_t i = 0; i < outputs.size(); ++i) {
    named["out" + std::to_string(i)] =
        is_float(outputs[i].dtype()) ? widened(outputs[i]) : to_float(outputs[i]);
  }
  const Program program(named);
  const std::unique_ptr<Backend> backend = test_backend(options);
  Buffers buffers;
  backend->allocate_missing(program, buffers);
  for (size_t i = 0; i < program.input_names().size(); ++i) {
    const Tensor& given = program.function().inputs[i];
    Buffer& buffer = *buffers.at(program.input_names()[i]);
    for (int device = 0; device < options.devices; ++device) {
      is_float(given.dtype()) ? buffer.assign(floats_.at(given), device)
                              : buffer.assign(ints_.at(given), device);
    }
  }
  // The second run meets the first's leftovers, so nothing can rely on fresh memory being zero.
  const std::unique_ptr<Executable> executable = backend->compile(program, compiling);
  executable->run(buffers);
  executable->run(buffers);
  std::vector<Values> results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.push_back(buffers.at("out" + std::to_string(i))->values<float>());
  return results;
}

double relative_error(const Values& actual, const Values& expected, double floor) {
  if (actual.size() != expected.size()) return INFINITY;
  double largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(static_cast<double>(actual[i]) - expected[i]);
    if (std::isnan(difference)) return INFINITY;
    largest = std::max(largest, difference);
    floor = std::max<double>(floor, std::abs(expected[i]));
  }
  return largest / floor;
}

void for_seeds(int cases, const std::function<std::string(uint32_t)>& complaint) {
  std::mt19937 seeds(2026);
  for (int i = 0; i < cases; ++i) {
    const auto seed = static_cast<uint32_t>(seeds());
    SCOPED_TRACE(::testing::Message() << "case " << i << ", of seed " << seed);
    std::string found;
    try {
      found = complaint(seed);
    } catch (const std::exception& error) {
      found = std::string("it threw: ") + error.what();
    }
    ASSERT_TRUE(found.empty()) << found;
  }
}

}  // namespace weft::testing
