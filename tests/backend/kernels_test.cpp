// Each fast kernel against its plain definition, on every instruction set that this machine has.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <numeric>

#include "support/bench.h"
#include "support/tags.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/error.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/composites.h"
#include "weft/graph/plain.h"

namespace weft::testing {
namespace {

// XLA compiles a program for each case.
int affordable(int cases) { return is_on_cpu_backend() ? cases : 3; }

std::vector<int64_t> instruction_sets() {
  std::vector<int64_t> targets = cpu::each_simd_target();
  if (!is_on_cpu_backend()) targets.resize(1);
  return targets;
}

// What a kernel's float operands pass through.
using Storing = std::function<Tensor(const Tensor&)>;

class Kernels : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_STREQ(cpu::simd().target, hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static void compare(int cases, const std::function<Tensors(Bench&)>& build) {
    // Sums of up to some thousand terms, in another order: a few dozen roundings of the largest.
    constexpr double kTolerance = 64 * 0x1p-23;
    for_seeds(affordable(cases), [&](uint32_t seed) -> std::string {
      Bench bench(seed);
      const Tensors outputs = build(bench);
      const std::vector<Values> fast = bench.run_all(outputs);
      const std::vector<Values> plain = bench.run_all(outputs, {.plain = true});
      for (size_t i = 0; i < outputs.size(); ++i) {
        const double error = relative_error(fast[i], plain[i], 1);
        if (error > kTolerance)
          return fmt::format("output {}, {}, is off by {}", i, outputs[i].type().to_string(),
                             error);
      }
      return "";
    });
  }

  // Against the plain definition in float32, on the same rounded operands. On its way, a result
  // passes through at most so many roundings, each by up to 2^-8 of the largest value.
  static void compare_bfloat16(int cases, int roundings,
                               const std::function<Tensors(Bench&, const Storing&)>& build) {
    if (!is_on_cpu_backend()) GTEST_SKIP() << "it counts the roundings of the CPU's kernels";
    const Storing narrow = [](const Tensor& x) { return convert(x, DType::kBFloat16); };
    const Storing wide = [&](const Tensor& x) { return widened(narrow(x)); };
    for_seeds(cases, [&](uint32_t seed) -> std::string {
      Bench bench(seed);
      Bench twin(seed);
      const std::vector<Values> fast = bench.run_all(build(bench, narrow));
      const std::vector<Values> plain = twin.run_all(build(twin, wide), {.plain = true});
      for (size_t i = 0; i < fast.size(); ++i) {
        const double error = relative_error(fast[i], plain[i], 1);
        if (error > roundings * 0x1p-8) return fmt::format("output {} is off by {}", i, error);
      }
      return "";
    });
  }

  static Tensors with_gradients(Bench& bench, const Tensor& y, const Tensors& inputs) {
    const Linearized linear = linearize({y}, inputs);
    Tensors outputs = linear.pullback({bench.uniform(y.shape())});
    outputs.push_back(linear.outputs[0]);
    return outputs;
  }
};

SUITE_ON_XLA(Kernels);
SUITE_THREADED(Kernels, "AVX2");

// Sizes on both sides of each block's, against sums in double precision.
TEST_P(Kernels, Matmuls) {
  for_seeds(affordable(24), [](uint32_t seed) -> std::string {
    Bench bench(seed);
    std::array<int64_t, 3> sizes = {bench.between(1, 60), bench.between(1, 60),
                                    bench.between(1, 60)};
    sizes[seed % 3] = bench.between(150, 4300);
    const int64_t rows = sizes[0];
    const int64_t columns = sizes[1];
    const int64_t depth = sizes[2];
    const auto drawn = [&](Dim own) {
      return bench.uniform(bench.between(0, 1) == 1 ? Shape{own, kC(depth)}
                                                    : Shape{kC(depth), own});
    };
    const Tensor a = drawn(kA(rows));
    const Tensor b = drawn(kB(columns));
    const Values left = bench.run(move_last(a, {kC}));
    const Values right = bench.run(move_last(b, {kC}));
    Values expected;
    for (auto row = left.begin(); row != left.end(); row += depth) {
      for (auto column = right.begin(); column != right.end(); column += depth)
        expected.push_back(static_cast<float>(std::inner_product(row, row + depth, column, 0.0)));
    }
    const double error = relative_error(bench.run(dot(a, b, kC)), expected, 1);
    return error < 64 * 0x1p-23 ? ""
                                : fmt::format("{} by {} is off by {}", a.type().to_string(),
                                              b.type().to_string(), error);
  });
}

TEST_P(Kernels, RmsNorm) {
  compare(25, [](Bench& bench) {
    const Tensor x = bench.uniform({kA(bench.between(1, 300)), kB(bench.between(1, 150))});
    const Tensor scale = bench.uniform({x.shape().back()});
    return with_gradients(bench, rms_norm(x, scale, 1e-2F), {x, scale});
  });
}

TEST_P(Kernels, Rotary) {
  compare(25, [](Bench& bench) {
    const int64_t pairs = bench.between(1, 37);
    const Tensor x =
        bench.uniform({kA(bench.between(1, 150)), kB(bench.between(1, 5)), kC(2 * pairs)});
    const Tensor angles = bench.uniform({x.shape()[0], kD(pairs)}, -9, 9);
    const RotaryTable table = {cos(angles), sin(angles), kD, bench.between(0, 1) == 1};
    return with_gradients(bench, rotary(x * 2, kB, kC, table), {x});
  });
}

TEST_P(Kernels, GatedActivation) {
  compare(25, [](Bench& bench) {
    const Tensor x = bench.uniform({kA(bench.between(1, 200)), kB(bench.between(1, 150))}, -12, 12);
    const Tensor up = bench.uniform(x.shape());
    const Gate gate = bench.between(0, 1) == 1 ? Gate::kSilu : Gate::kGelu;
    return with_gradients(bench, gated_activation(gate, x, up), {x, up});
  });
}

// Documents of random lengths, with padding among them and after them.
SegmentsAndPositions packed_places(Bench& bench, const Shape& tokens) {
  std::vector<int32_t> segments;
  std::vector<int32_t> positions;
  const int64_t longest = bench.between(0, 1) == 1 ? 400 : 40;
  for (int64_t row = 1; row <= tokens[0].size; ++row) {
    const int64_t end = row * tokens[1].size;
    for (int32_t segment = 1; std::ssize(segments) < end; ++segment) {
      const int64_t length = std::min(bench.between(1, longest), end - std::ssize(segments));
      segments.insert(segments.end(), length, bench.between(0, 5) == 0 ? 0 : segment);
      for (int32_t position = 0; position < length; ++position) positions.push_back(position);
    }
  }
  return {bench.ints(tokens, segments), bench.ints(tokens, positions)};
}

Tensors random_attention(Bench& bench, bool is_packed, Tensor& result,
                         const Storing& stored = std::identity()) {
  const AttentionAxes axes = {{"batch"}, kA, kB, {"keys"}, kC, kD};
  const Dim batch = axes.batch(bench.between(1, 2));
  const Dim features = kD(bench.between(1, 70));
  const Dim kv_heads = kC(bench.between(1, 2));
  const Shape queries = {batch, kA(bench.between(1, 200))};
  const Shape keys = {batch, axes.kv_length(is_packed ? queries[1].size : bench.between(1, 200))};
  const Tensor query =
      bench.uniform(queries + Shape{kB(kv_heads.size * bench.between(1, 3)), features});
  const Tensor key = bench.uniform(keys + Shape{kv_heads, features});
  const bool is_usual = bench.between(0, 2) == 0;
  const Tensor value =
      bench.uniform(keys + Shape{kv_heads, is_usual ? features : kD(bench.between(1, 70))});
  const auto sometimes = [&](int64_t most) {
    return is_usual || bench.between(0, 1) == 0 ? 0 : bench.between(1, most);
  };
  const AttentionPattern pattern = {sometimes(150), sometimes(150),
                                    static_cast<float>(sometimes(4))};
  const auto scattered = [&](const Shape& tokens) {
    return SegmentsAndPositions{bench.indices(tokens, 0, 2), bench.indices(tokens, 0, 50)};
  };
  const SegmentsAndPositions places =
      is_packed ? packed_places(bench, queries) : scattered(queries);
  const auto as_keys = [&](const Tensor& x) { return rename(x, kA, axes.kv_length); };
  const auto [context, logsumexp] = attention(
      stored(query), stored(key), stored(value), places,
      is_packed ? SegmentsAndPositions{as_keys(places.segments), as_keys(places.positions)}
                : scattered(keys),
      axes, pattern);
  result = widened(context);
  if (!is_usual) result = result * sigmoid(logsumexp - 2);  // As a sink does.
  return {query, key, value};
}

TEST_P(Kernels, AttentionOnPackedRows) {
  compare(25, [](Bench& bench) {
    Tensor context;
    const Tensors inputs = random_attention(bench, true, context);
    return with_gradients(bench, context, inputs);
  });
}

TEST_P(Kernels, AttentionOnTokensInAnyOrder) {
  compare(10, [](Bench& bench) {
    Tensor context;
    const Tensors inputs = random_attention(bench, false, context);
    return with_gradients(bench, context, inputs);
  });
}

// The context, its cotangent, the slopes and the gradient are rounded.
TEST_P(Kernels, AttentionInBFloat16) {
  compare_bfloat16(10, 4, [](Bench& bench, const Storing& stored) {
    Tensor context;
    const Tensors inputs = random_attention(bench, bench.between(0, 3) > 0, context, stored);
    return with_gradients(bench, context, inputs);
  });
}

TEST_P(Kernels, GroupedMatmulsInBFloat16) {
  compare_bfloat16(4, 2, [](Bench& bench, const Storing& stored) {
    const Dim groups = kD(bench.between(1, 5));
    const Tensor sizes = bench.indices({groups}, 0, 99) * less(0, bench.indices({groups}, 0, 3));
    const Tensor rows = bench.uniform({kA(99 * groups.size), kB(bench.between(1, 150))});
    const Tensor weights = bench.uniform({groups, rows.shape()[1], kC(bench.between(1, 150))});
    const Tensor product = emit(op::GroupedDot{}, {stored(rows), stored(weights), sizes})[0];
    return with_gradients(bench, widened(product), {rows, weights});
  });
}

// The operands are multiples of a half, so that bfloat16 holds the logits exactly. The slopes, up
// to four sums of tiles, the cotangent and its product with a gradient are rounded.
TEST_P(Kernels, CrossEntropyInBFloat16) {
  compare_bfloat16(12, 7, [](Bench& bench, const Storing& stored) {
    const Dim embed = kB(bench.between(1, 30));
    const Dim vocab = kC(bench.between(1, 1500));
    const Shape tokens = {kA(bench.between(1, 60))};
    const auto halves = [&](const Shape& shape) {
      Tensor drawn = bench.uniform(shape, -1.2F, 1.2F);
      for (float& value : bench.contents(drawn)) value = std::round(2 * value) / 2;
      return drawn;
    };
    const Tensor x = halves(tokens + Shape{embed});
    const Tensor projection =
        halves(bench.between(0, 1) == 1 ? Shape{embed, vocab} : Shape{vocab, embed});
    const Tensor targets = bench.indices(tokens, 0, static_cast<int32_t>(vocab.size) - 1);
    const Tensor weights = to_float(bench.indices(tokens, 0, 2));
    const CrossEntropyOptions options = {0.01F, bench.between(1, 9),
                                         static_cast<float>(3 * bench.between(0, 1))};
    const auto loss_of = [&](const Tensor& left, const Tensor& right) {
      return cross_entropy(left, right, kB, targets, weights, options).loss;
    };
    const Tensor loss = loss_of(stored(x), stored(projection));
    Tensors outputs = with_gradients(bench, loss, {x, projection});
    // The loss is not rounded, so it is held a thousand times closer.
    const Tensor wide = loss_of(x, projection);
    outputs.push_back(1000 * (loss - wide) / (1 + wide));
    return outputs;
  });
}

TEST_P(Kernels, GroupedMatmuls) {
  if (!test_backend()->target().has_grouped_matmul) GTEST_SKIP() << "this back end has no kernel";
  compare(5, [](Bench& bench) {
    const Dim groups = kD(bench.between(1, 5));
    const Tensor sizes = bench.indices({groups}, 0, 400) * less(0, bench.indices({groups}, 0, 3));
    const Tensor rows = bench.uniform({kA(400 * groups.size), kB(bench.between(1, 400))});
    const Dim columns = kC(bench.between(1, 400));
    const Dim depth = rows.shape()[1];
    const Tensor weights = bench.uniform(bench.between(0, 1) == 1 ? Shape{groups, depth, columns}
                                                                  : Shape{groups, columns, depth});
    return with_gradients(bench, emit(op::GroupedDot{}, {rows, weights, sizes})[0],
                          {rows, weights});
  });
}

TEST_P(Kernels, CrossEntropy) {
  compare(25, [](Bench& bench) {
    const Dim embed = kB(bench.between(1, 30));
    const Dim vocab = kC(bench.between(1, 1500));
    const Shape tokens = {kA(bench.between(1, 60))};
    const Tensor x = bench.uniform(tokens + Shape{embed}, -3, 3);
    const Tensor projection =
        bench.uniform(bench.between(0, 1) == 1 ? Shape{embed, vocab} : Shape{vocab, embed});
    const CrossEntropyLoss loss = cross_entropy(
        x, projection, kB, bench.indices(tokens, 0, static_cast<int32_t>(vocab.size) - 1),
        to_float(bench.indices(tokens, 0, 2)),
        {0.01F, bench.between(1, 7), static_cast<float>(3 * bench.between(0, 1))});
    Tensors outputs = with_gradients(bench, loss.loss, {x, projection});
    outputs.insert(outputs.end(), {loss.loss, loss.z_loss});
    return outputs;
  });
}

TEST_P(Kernels, Optimizer) {
  compare(15, [](Bench& bench) {
    const Shape shape = {kA(bench.between(1, 40000))};
    const Tensor gradient = bench.uniform(shape);
    const AdamResult result = adam_update(
        {bench.uniform(shape), bench.uniform(shape), bench.uniform(shape, 0, 1)}, gradient,
        {scalar(0.7), scalar(0.9), scalar(0.95), scalar(1.5), scalar(2.5), scalar(0.1)},
        {1e-2F, 1e-3F, 0.1F});
    return Tensors{result.state.parameter, result.state.mu, result.state.nu,
                   result.parameter_squares, sum_of_squares(gradient)};
  });
}

TEST_P(Kernels, ANaNReachesTheLoss) {
  Bench bench;
  const Tensor projection = bench.uniform({kB(2), kC(50)});
  bench.contents(projection)[17] = NAN;
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const Tensor x = convert(bench.uniform({kA(1), kB(2)}), dtype);
    const Tensor loss =
        cross_entropy(x, convert(projection, dtype), kB, iota(kA(1)), scalar(1), {}).loss;
    EXPECT_TRUE(std::isnan(bench.run(loss)[0]));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Kernels, ::testing::ValuesIn(instruction_sets()),
                         [](const auto& test) { return std::string(hwy::TargetName(test.param)); });

}  // namespace
}  // namespace weft::testing
