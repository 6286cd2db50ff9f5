#pragma once

#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "support/backends.h"
#include "weft/graph/ops.h"

namespace weft::testing {

using Values = std::vector<float>;

inline constexpr Axis kA{"a"};
inline constexpr Axis kB{"b"};
inline constexpr Axis kC{"c"};
inline constexpr Axis kD{"d"};

// Inputs with known contents, and a way to run what is built on them.
class Bench {
 public:
  explicit Bench(uint32_t seed = 1) : random_(seed) {}

  Tensor floats(const Shape& shape, const Values& values);
  Tensor ints(const Shape& shape, const std::vector<int32_t>& values);
  Tensor uniform(const Shape& shape, float low = -1, float high = 1);
  Tensor indices(const Shape& shape, int32_t low, int32_t high);
  int64_t between(int64_t low, int64_t high);

  // An input's contents, which may be changed between runs.
  Values& contents(const Tensor& input) { return floats_.at(input); }

  // Integer results come back as floats.
  std::vector<Values> run_all(const Tensors& outputs, CpuOptions options = {},
                              const CompileOptions& compiling = test_compile_options()) const;
  Values run(const Tensor& output) const { return run_all({output})[0]; }

 private:
  std::mt19937 random_;
  std::unordered_map<Tensor, Values, TensorHash> floats_;
  std::unordered_map<Tensor, std::vector<int32_t>, TensorHash> ints_;
};

// The largest difference, over the larger of `floor` and the largest expected magnitude.
// A NaN anywhere gives infinity.
double relative_error(const Values& actual, const Values& expected, double floor = 1e-30);

// Checks a property on seeded random cases, and stops at the first complaint.
void for_seeds(int cases, const std::function<std::string(uint32_t seed)>& complaint);

}  // namespace weft::testing
