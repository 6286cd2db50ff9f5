// What the back ends store and move, in programs small enough to count by hand. Each rule for GPUs
// is one that the CUDA compiler's dumps show; `benchmarks/estimates gpu` checks their sum.
#include "weft/plan/fusion.h"

#include <gmock/gmock.h>

#include "support/scatter_add.h"
#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/graph/quantized.h"
#include "weft/plan/memory.h"
#include "weft/plan/simulation.h"

namespace weft::plan {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

constexpr int64_t kSide = 256;
constexpr double kArea = kSide * kSide;
constexpr Dim kRow = Axis{"row"}(kSide);
constexpr Dim kInner = Axis{"inner"}(kSide);
constexpr Dim kColumn = Axis{"column"}(kSide);
constexpr Dim kLayer = Axis{"layer"}(4);
const DeviceGroup kPair = {1, {{2, 1}}};

Manner xla_on(const std::string& platform) {
  return {.is_xla = true,
          .fuses_matmuls = platform == "tpu",
          .is_gpu = platform != "tpu",
          .hides_latency = platform == "gpus",
          .name_of_group = [](const DeviceGroup&) { return std::string("fsdp"); }};
}

Tensor half(const std::string& name, const Shape& shape) {
  return input(name, {DType::kBFloat16, shape});
}

Workload fused(const NamedTensors& outputs, const std::string& platform = "gpu") {
  return fuse(Program(outputs), xla_on(platform));
}

// By task, in bytes for each element of a square. Scalars and vectors round away.
std::vector<int64_t> traffic(const Body& body) {
  std::vector<int64_t> all;
  for (const Task& task : body.tasks) {
    if (const int64_t bytes = std::llround(task.bytes / kArea); bytes > 0) all.push_back(bytes);
  }
  return all;
}

// Beyond the inputs, likewise.
int64_t temporaries(const Workload& workload) {
  int64_t bytes = peak_memory(workload).on_device();
  for (const Value& value : workload[0].values) bytes -= value.lasts ? value.bytes : 0;
  return std::llround(static_cast<double>(bytes) / kArea);
}

Tensor fp8_dot(const Tensor& x, const Tensor& weights) {
  const auto codes = [](const Tensor& of) {
    return quantized(widened(of), {}, NumberFormat::kE4M3).codes;
  };
  const op::Dot narrow = {
      .axes = {kInner.axis}, .left = NumberFormat::kE4M3, .right = NumberFormat::kE4M3};
  return convert(emit(narrow, {codes(x), codes(weights)})[0] * 0.5, DType::kBFloat16);
}

TEST(Fusion, EightBitCodesTakeOneByteAndATpuRoundsWithinTheMatmul) {
  const NamedTensors outputs = {
      {"y", fp8_dot(half("x", {kRow, kInner}), half("w", {kInner, kColumn}))}};
  EXPECT_THAT(traffic(fused(outputs)[0]), ElementsAre(2 + 1, 2 + 1, 1 + 1 + 2));
  EXPECT_EQ(temporaries(fused(outputs)), 2);
  EXPECT_THAT(traffic(fused(outputs, "tpu")[0]), ElementsAre(2 + 2 + 2));
}

TEST(Fusion, WhatIsRoundedTwiceIsStoredOnce) {
  const Tensor x = half("x", {kRow, kInner});
  const Workload workload = fused({{"q", fp8_dot(x, half("wq", {kInner, kColumn}))},
                                   {"k", fp8_dot(x, half("wk", {kInner, kColumn}))}});
  EXPECT_THAT(traffic(workload[0]), ::testing::UnorderedElementsAre(3, 3, 3, 4, 4));
}

TEST(Fusion, AGpusMatmulAddsATermButAppliesNoActivation) {
  const Tensor product =
      wide_dot(half("x", {kRow, kInner}), half("w", {kInner, kColumn}), {kInner.axis});
  const Tensor total = input("total", product.type());
  const Workload summed = fused({{"total", total + product}});
  EXPECT_THAT(traffic(summed[0]), ElementsAre(2 + 2 + 4 + 4));
  EXPECT_EQ(temporaries(summed), 0);
  EXPECT_THAT(traffic(fused({{"y", sigmoid(product)}})[0]), ElementsAre(2 + 2 + 4, 4 + 4));
}

TEST(Fusion, AGpuReadsOnceWhatSiblingsShare) {
  const Tensor x = input("x", {DType::kFloat32, {kRow, kColumn}});
  EXPECT_THAT(traffic(fused({{"a", exp(x)}, {"b", sin(x)}})[0]), ElementsAre(4 + 4 + 4));
  EXPECT_THAT(traffic(fused({{"norm", x / sum(x, {kColumn.axis})}})[0]), ElementsAre(4 + 4));
  const Dim halved = kRow.axis(kSide / 2);
  EXPECT_THAT(traffic(fused({{"a", slice(x, halved, 0)}, {"b", slice(x, halved, kSide / 2.0)}})[0]),
              ElementsAre(4 + 4));
  // The largest element is known only after the whole loop.
  EXPECT_THAT(traffic(fused({{"y", x / max(x, x.shape().axes())}})[0]), ElementsAre(4, 4 + 4));
}

TEST(Fusion, AGpuStoresCappedLogitsAndComputesOthersAgain) {
  const auto stored_for = [](double cap) {
    const Tensor logits = soft_capped(widened(half("x", {kRow, kColumn})), cap);
    return temporaries(fused({{"y", exp(logits - max(logits, {kColumn.axis}))}}));
  };
  EXPECT_EQ(stored_for(0), 0);
  EXPECT_EQ(stored_for(30), 4);
}

TEST(Fusion, APadFillsNoBuffer) {
  const Tensor x = input("x", {DType::kFloat32, {kRow, kColumn}});
  const Tensor padded = update_slice(zeros({x.dtype(), {kRow, kColumn.axis(2 * kSide)}}),
                                     kColumn.axis, x, static_cast<double>(kSide));
  for (const char* platform : {"gpu", "tpu"})
    EXPECT_THAT(traffic(fused({{"y", exp(padded)}}, platform)[0]), ElementsAre(4 + 8));
}

TEST(Fusion, AGpuFillsAStackAndCopiesIntoItAndOutOfIt) {
  Loop loop(kLayer);
  const Tensor summed = all_reduce(loop.slice(half("x", {kLayer, kRow, kColumn})), kPair);
  loop.collect(summed);
  loop.finish();
  const NamedTensors outputs = {{"y", loop.stacked(summed)}};
  const Workload workload = fused(outputs);
  EXPECT_THAT(traffic(workload[0]), ElementsAre(2 * kLayer.size));
  EXPECT_THAT(traffic(workload[1]), ElementsAre(2 + 2, 2, 2 + 2));
  EXPECT_THAT(traffic(fused(outputs, "tpu")[1]), ElementsAre(2));
}

TEST(Fusion, AGpuAddsBfloat16RowsIntoAFloat32Table) {
  const Tensor rows = input("rows", {DType::kInt32, {kLayer}});
  const Tensor table = testing::scatter_add(half("table", {kRow, kColumn}), kRow.axis, rows,
                                            half("updates", {kLayer, kColumn}));
  EXPECT_EQ(temporaries(fused({{"table", table}})), 4);
}

TEST(Fusion, AGpuSumsGatheredRowsWithoutStoringThem) {
  const Tensor picks = input("picks", {DType::kInt32, {kLayer, kInner}});
  const Tensor rows = take(half("table", {kRow, kColumn}), kRow.axis, picks);
  const Workload workload = fused({{"y", sum(rows, {kLayer.axis})}});
  EXPECT_THAT(traffic(workload[0]), ElementsAre(2 * kLayer.size + 2));
  EXPECT_EQ(workload[0].tasks[0].indexed_rows, kLayer.size * kSide);
}

TEST(Fusion, ABatchedMatmulNeedsACopyOfWhatWasGatheredAlongAnInnerAxis) {
  const auto stored_for = [](const Shape& part, Dim whole) {
    const Tensor weights = all_gather(half("w", part), whole, kPair);
    return temporaries(
        fused({{"y", dot(half("x", {kLayer, kRow, kInner}), weights, kInner.axis)}}));
  };
  EXPECT_EQ(stored_for({kLayer.axis(2), kInner, kColumn}, kLayer), 2 * kLayer.size);
  EXPECT_EQ(stored_for({kLayer, kInner.axis(kSide / 2), kColumn}, kInner), 4 * kLayer.size);
}

TEST(Fusion, GpusPutOffAWeightsGradientFromALoopOfOneStep) {
  Loop loop(kLayer.axis(1));
  const Tensor slope =
      exp(loop.slice(input("logits", {DType::kFloat32, {kLayer.axis(1), kRow, kColumn}})));
  const Tensor of_weights = dot(input("x", {DType::kFloat32, {kRow, kInner}}), slope, kRow.axis);
  const Tensor of_x = sum(slope, {kColumn.axis});
  loop.collect(of_weights);
  loop.collect(of_x);
  loop.finish();
  const Workload workload = fused({{"gradient", all_reduce(loop.stacked(of_weights), kPair)},
                                   {"rest", sin(loop.stacked(of_x))}},
                                  "gpus");
  ASSERT_EQ(workload.size(), 1);
  Strings names;
  for (const Task& task : workload[0].tasks) names.push_back(task.name);
  EXPECT_THAT(names, ElementsAre(StartsWith("elementwise"), StartsWith("elementwise"),
                                 StartsWith("dot"), StartsWith("all-reduce")));
}

TEST(Fusion, AllGathersTravelAsOneUnlessOneNeedsAnother) {
  const auto gathered = [](const Tensor& part) { return all_gather(part, kInner, kPair); };
  const Shape part = {kInner.axis(kSide / 2), kColumn};
  const Tensor a = exp(gathered(half("a", part)));
  const Tensor b = exp(gathered(convert(input("b", {DType::kFloat32, part}), DType::kBFloat16)));
  const Tensor c = gathered(convert(slice(a * b, part[0], 0), DType::kBFloat16));
  std::vector<double> sizes;
  const Workload workload = fused({{"y", exp(c)}}, "gpus");
  for (const Task& task : workload[0].tasks) {
    if (task.activity == Activity::kAllGather) sizes.push_back(task.bytes / kArea);
  }
  EXPECT_THAT(sizes, ElementsAre(2 + 2, 2));
  EXPECT_THAT(workload[0].tasks[0].name, StartsWith("convert"));
}

TEST(Fusion, AllReducesTravelAsOneUntilOneIsRead) {
  const auto summed = [](const std::string& name) {
    return all_reduce(half(name, {kRow, kColumn}), kPair);
  };
  const Tensor a = summed("a");
  const Tensor b = summed("b");
  const Tensor product = a * b;
  const Workload workload = fused({{"product", product}, {"c", summed("c")}}, "gpus");
  EXPECT_THAT(traffic(workload[0]), ElementsAre(2 + 2, 2 + 2 + 2, 2));
}

TEST(Fusion, APrefetchWaitsForTheLongestGapBetweenALayersOwnCollectives) {
  const DeviceGroup others = {2, {{2, 2}}};
  const Tensor next = all_gather(half("next", {kInner.axis(kSide / 2), kColumn}), kInner, kPair);
  const Tensor x = permute(half("x", {kRow, kInner}), 1, others);
  const Tensor y = permute(dot(x, half("w", {kInner, kColumn}), kInner.axis), 1, others);
  const std::vector<Task> tasks = fused({{"weights", next}, {"y", y}}, "gpus")[0].tasks;
  ASSERT_EQ(tasks.size(), 4);
  EXPECT_EQ(tasks[1].activity, Activity::kAllGather);
  EXPECT_THAT(tasks[1].reads, ::testing::Contains(tasks[0].writes.back()));
  EXPECT_THAT(tasks[3].reads, ::testing::Contains(tasks[1].writes.back()));
}

Run on_gpus(const Strings& keys) {
  const Setup setup({keys}, "");
  return trace_run(setup.config(), setup.hardware);
}

TEST(Fusion, ARaggedAllToAllsResultIsFilledWithZerosFirst) {
  const plan::Run run =
      on_gpus({"model_name=mixtral-8x7b", "compile_topology=h100-8", "ici_expert_parallelism=8",
               "per_device_batch_size=1", "remat_policy=full", "scan_layers=true"});
  int exchanges = 0;
  for (const Body& body : run.workload) {
    for (size_t i = 1; i < body.tasks.size(); ++i) {
      if (body.tasks[i].activity != Activity::kAllToAll) continue;
      ++exchanges;
      EXPECT_THAT(body.tasks[i - 1].name, StartsWith("zero fill"));
    }
  }
  EXPECT_GT(exchanges, 0);
}

TEST(Fusion, AnEightBitStepKeepsWhatABfloat16OneDoes) {
  const auto kept = [](const std::string& format) {
    const plan::Run run =
        on_gpus({"model_name=llama2-7b", "compile_topology=h100-8", "per_device_batch_size=1",
                 "remat_policy=none", "scan_layers=true", "quantization=" + format});
    return static_cast<double>(peak_memory(run.workload)[Use::kActivations]);
  };
  for (const char* format : {"fp8", "int8"})
    EXPECT_NEAR(kept(format) / kept(""), 1, 0.01) << format;
}

}  // namespace
}  // namespace weft::plan
