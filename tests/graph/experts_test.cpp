// Each way of running experts, against the plain definition, which gives every token to every
// expert and is differentiated as it stands.
#include "weft/graph/experts.h"
#include "support/tags.h"

#include <fmt/format.h>

#include "support/bench.h"
#include "support/errors.h"
#include "support/platform.h"
#include "support/program_facts.h"
#include "weft/backend/lowering.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/plain.h"
#include "weft/graph/ragged_exchange.h"

namespace weft::testing {
namespace {

constexpr Axis kExpertAxis{"experts"};
constexpr Axis kPickAxis{"picks"};

Target target_named(const std::string& platform) {
  return platform.empty() ? Target() : xla::target_of(platform, {});
}

// The devices that share the experts out, in each of several replicas.
struct ExpertMesh {
  int64_t sharers = 1;
  int64_t replicas = 1;

  DeviceGroup group() const { return {1, {{sharers, 1}}}; }
  DeviceGroup copies() const { return {2, {{replicas, sharers}}}; }
  DeviceGroup all() const { return {3, {{replicas, sharers}, {sharers, 1}}}; }
};

// An accelerator may be alone.
ExpertMesh on_cpus(const ExpertMesh& mesh) {
  return test_platform() == "cpu" ? mesh : ExpertMesh();
}

// The whole result, from whole operands that every device has.
Tensor on_devices(const op::Experts& op, Tensors operands, const ExpertMesh& mesh,
                  ExpertExchange exchange, const Target& target) {
  const Dim rows = operands[0].shape()[0];
  for (int i = 0; i < std::ssize(operands); ++i) {
    operands[i] = i < 3 ? split_among(operands[i], rows.axis, mesh.all())
                        : vary(split_among(operands[i], kExpertAxis, mesh.group()), mesh.copies());
  }
  exchange.group = mesh.group();
  exchange.all_devices = mesh.all();
  return all_gather(dispatched_experts(op, operands, exchange, target), rows, mesh.all());
}

struct ExpertCase {
  enum class Routing { kMixed, kSkewed, kAllToOne, kAllButOne, kCount };

  ExpertCase(Bench& bench, const ExpertMesh& mesh, Routing routing) {
    const Dim experts = kExpertAxis(mesh.sharers * bench.between(1, mesh.sharers > 1 ? 3 : 18));
    const Dim picks = kPickAxis(bench.between(1, std::min<int64_t>(3, experts.size)));
    const Dim embed = kC(bench.between(1, 24));
    const Dim width = kD(bench.between(1, 24));
    const Shape tokens = {kA(mesh.all().size() * bench.between(1, 2)), kB(bench.between(1, 120))};
    const auto one = static_cast<double>(bench.between(0, experts.size - 1));
    Tensor favour = bench.uniform(tokens + Shape{experts});
    if (routing == Routing::kSkewed) favour = favour + bench.uniform({experts}, -2, 2);
    if (routing == Routing::kAllToOne) favour = select(equal(iota(experts), one), 9, favour);
    choices = top_k(favour, kExpertAxis, picks) + 1;
    if (routing == Routing::kAllToOne) choices = choices * equal(iota(picks), 0);
    if (routing == Routing::kAllButOne) choices = select(equal(choices, one + 1), 0, choices);
    if (routing == Routing::kSkewed)
      choices = choices * less(0, bench.indices(tokens + Shape{picks}, 0, 5));
    inputs = {bench.uniform(tokens + Shape{embed}), bench.uniform(tokens + Shape{picks}),
              bench.uniform({experts, embed, width}), bench.uniform({experts, embed, width}),
              bench.uniform({experts, width, embed})};
    for (int64_t biases = 2 * bench.between(0, 1); biases > 0; --biases)
      inputs.push_back(bench.uniform({experts, width}));
    op = {{},
          {Gate::kSilu, static_cast<float>(bench.between(0, 2)), bench.between(0, 1) == 1},
          bench.between(0, 1) == 1};
    if (bench.between(0, 3) == 0) limit_to(bench.between(1, tokens[1].size), experts);
    cotangent = bench.uniform(inputs[0].shape());
  }

  void limit_to(int64_t capacity, Dim experts) {
    op.capacity = capacity;
    const Tensor is_chosen = equal(choices, iota(experts) + 1);
    const Tensor place =
        sum(is_chosen * running_sum(sum(is_chosen, {kPickAxis}), kB), {kExpertAxis});
    choices = select(less(static_cast<double>(capacity), place), 0, choices);
  }

  Tensors operands() const {
    Tensors all = inputs;
    all.insert(all.begin() + 1, broadcast_to(choices, inputs[1].shape()));
    return all;
  }

  // The gradients, and then `y`.
  std::vector<Values> results_of(const Bench& bench, const Tensor& y, int64_t devices = 1) const {
    const Linearized linear = linearize({y}, inputs);
    Tensors outputs = linear.pullback({cotangent});
    outputs.push_back(linear.outputs[0]);
    // On CPUs, neither back end has a ragged all-to-all, and XLA has no ragged matmul.
    const bool has_groups = test_backend()->target().has_grouped_matmul;
    const Rewriter padded = [&](const Node& node, const Tensors& in) {
      if (!has_groups && node.is<op::GroupedDot, op::GroupedOuter>())
        return plain_definition(node.op, in);
      const auto* exchange = node.as<op::RaggedAllToAll>();
      return exchange != nullptr   ? Tensors{padded_all_to_all(*exchange, in)}
             : node.is<op::Vary>() ? in
                                   : emit(node.op, in);
    };
    const Function rounded = rewrite_all({{}, outputs}, [](const Node& node, const Tensors& in) {
      return node.is<op::QuantizedDot>() ? plain_definition(node.op, in) : emit(node.op, in);
    });
    return bench.run_all(rewrite_all(rounded, padded).outputs,
                         {.devices = static_cast<int>(devices)});
  }

  std::vector<Values> plain_results(const Bench& bench) const {
    const WithBackend cpu("");
    return results_of(bench, plain_definition(op, operands())[0]);
  }

  op::Experts op;
  Tensor choices;
  Tensors inputs;
  Tensor cotangent;
};

double largest_error(const std::vector<Values>& found, const std::vector<Values>& expected) {
  double largest = 0;
  for (size_t i = 0; i < found.size(); ++i)
    largest = std::max(largest, relative_error(found[i], expected[i], 1));
  return largest;
}

// The parameter is the platform whose form it is. Each runs on whatever back end is under test.
class ExpertForms : public ::testing::TestWithParam<const char*> {};

ON_XLA("cuda", "tpu");
SWEEP();
TEST_P(ExpertForms, MatchThePlainDefinitionUnderAnyRouting) {
  int turn = 0;
  for_seeds(sweep_cases(24, 48), [&](uint32_t seed) -> std::string {
    Bench bench(seed);
    const ExpertMesh mesh = on_cpus({bench.between(1, 4), bench.between(1, 2)});
    const auto routing =
        static_cast<ExpertCase::Routing>(++turn % static_cast<int>(ExpertCase::Routing::kCount));
    ExpertCase example(bench, mesh, routing);
    example.op.is_batch_invariant = bench.between(0, 7) == 0;
    const ExpertExchange exchange = {
        .is_ring = bench.between(0, 2) == 0,
        .buffer_factor = std::array{0.0, 0.0, 0.3, 0.7, 1.0, 1.5}.at(bench.between(0, 5))};
    const Tensor y =
        on_devices(example.op, example.operands(), mesh, exchange, target_named(GetParam()));
    const double error = largest_error(example.results_of(bench, y, mesh.all().size()),
                                       example.plain_results(bench));
    return error <= 64 * 0x1p-23 ? "" : fmt::format("routing {} is off by {}", turn % 4, error);
  });
}

// With scales that are powers of two, neither the mesh nor the form moves a code.
ON_XLA_UNSAMPLED();
TEST_P(ExpertForms, RoundToFp8Alike) {
  Bench bench(3);
  const ExpertMesh mesh = on_cpus({2, 1});
  ExpertCase example(bench, mesh, ExpertCase::Routing::kSkewed);
  const std::vector<Values> exact = example.plain_results(bench);
  example.op.rounding = {NumberFormat::kE4M3, NumberFormat::kE5M2};
  const Tensor y = on_devices(example.op, example.operands(), mesh, {.buffer_factor = 0.6},
                              target_named(GetParam()));
  const std::vector<Values> found = example.results_of(bench, y, mesh.sharers);
  const WithBackend cpu("");
  const std::vector<Values> alone =
      example.results_of(bench, dispatched_experts(example.op, example.operands()));
  EXPECT_LT(largest_error(found, alone), 1e-4);
  EXPECT_GT(relative_error(found.back(), exact.back()), 0x1p-8);
  EXPECT_LT(relative_error(found.back(), exact.back()), 0x1p-3);
}

INSTANTIATE_TEST_SUITE_P(Of, ExpertForms, ::testing::Values("", "cuda", "tpu"),
                         [](const auto& info) { return *info.param == 0 ? "cpu" : info.param; });

// One expert that is 1 x 1: silu(a x) * b x * c, with each factor rounded to four significant bits.
ON_XLA();
TEST(Experts, RoundEachOperandToFp8) {
  for (const char* platform : {"cuda", ""}) {
    const Target target = target_named(platform);
    if (target.has_grouped_matmul && !test_backend()->target().has_grouped_matmul) continue;
    Bench bench;
    const Shape token = {kA(1), kB(1)};
    const auto weight = [&](Axis from, Axis to, float value) {
      return bench.floats({kExpertAxis(1), from(1), to(1)}, {value});
    };
    op::Experts op = {{}, {Gate::kSilu}, false};
    op.rounding = {NumberFormat::kE4M3, NumberFormat::kE5M2};
    const Tensor y = dispatched_experts(
        op,
        {bench.floats(token + Shape{kC(1)}, {17.2F}), bench.ints(token + Shape{kPickAxis(1)}, {1}),
         bench.floats(token + Shape{kPickAxis(1)}, {1}), weight(kC, kD, 2.05F),
         weight(kC, kD, 0.7F), weight(kD, kC, 0.0031F)},
        {}, target);
    // 18 x 2 = 36 and 18 x 0.6875 = 12.375, whose product is 445.5.
    EXPECT_EQ(bench.run(y), Values{448 * 13 * 0x1p-12F}) << platform;
  }
}

struct ExpertWork {
  double multiply_adds = 0;
  int64_t matmuls = 0;
  int64_t most_rows = 0;  // Of any value that has the embedding's width.
};

// Of the forward and backward passes, under even routing, on a device with 8,192 tokens of 4 picks.
ExpertWork work_of(const char* platform, int64_t experts, int64_t devices,
                   ExpertExchange exchange) {
  const auto floats = [](const Shape& shape) { return input("", {DType::kBFloat16, shape}); };
  const Shape tokens = {kA(2), kB(4096)};
  const Shape up = {kExpertAxis(experts), kC(64), kD(32)};
  const Tensors inputs = {floats(tokens + Shape{up[1]}), floats(up), floats(up),
                          floats({up[0], up[2], up[1]})};
  const Shape picks = tokens + Shape{kPickAxis(4)};
  exchange.group = exchange.all_devices = ExpertMesh{devices}.group();
  const Tensor y =
      dispatched_experts({{}, {Gate::kSilu}, false},
                         {inputs[0], input("", {DType::kInt32, picks}),
                          input("", {DType::kFloat32, picks}), inputs[1], inputs[2], inputs[3]},
                         exchange, target_named(platform));
  const Linearized linear = linearize({y}, inputs);
  Tensors outputs = linear.pullback({floats(y.shape())});
  outputs.push_back(linear.outputs[0]);
  ExpertWork work;
  for_each_node({{}, outputs}, [&](const Node& node, int64_t times) {
    const Shape& shape = node.types[0].shape;
    if (shape.has(kC) && !shape.has(kD))
      work.most_rows = std::max(work.most_rows, shape.elements() / up[1].size);
    const auto* matmul = node.as<op::Dot>();
    if (matmul == nullptr) return;
    work.matmuls += times;
    work.multiply_adds += static_cast<double>(times * shape.elements() *
                                              node.inputs[0].shape().only(matmul->axes).elements());
  });
  return work;
}

TEST(Experts, TakeNineMatmulsOnAGpuWithLittleWaste) {
  constexpr double kUseful = 9.0 * 8192 * 4 * 64 * 32;
  for (const auto& [experts, devices] : {std::pair(1, 8), {4, 64}, {16, 8}, {8, 1}, {128, 1}}) {
    for (const bool is_ring : {false, true}) {
      const ExpertWork work = work_of("cuda", experts, devices, {.is_ring = is_ring});
      EXPECT_EQ(work.matmuls, 9) << experts;
      EXPECT_GE(work.multiply_adds, kUseful) << experts;
      EXPECT_LE(work.multiply_adds, 1.25 * kUseful) << experts;
    }
  }
}

TEST(Experts, CountTheRoundsThatEvenRoutingOverflowsInto) {
  for (const auto& [experts, devices] : {std::pair(1, 8), {16, 8}, {8, 1}}) {
    const double whole = work_of("cuda", experts, devices, {.buffer_factor = 1}).multiply_adds;
    // Three quarters of the rows overflow, and two of their matmuls are recomputed. On one device
    // they fill up two tiles of half an expert's share.
    EXPECT_DOUBLE_EQ(
        work_of("cuda", experts, devices, {.buffer_factor = 0.25}).multiply_adds / whole,
        experts == 8 ? 0.25 + 11. / 9 : 0.25 + 0.75 * 11 / 9)
        << experts;
  }
}

TEST(Experts, HoldAMultipleOfTheEvenShareOnAnyNumberOfDevices) {
  constexpr int64_t kEven = int64_t{8192} * 4;
  for (const char* platform : {"cuda", "tpu"}) {
    EXPECT_EQ(work_of(platform, 4, 8, {}).most_rows, 2 * kEven);
    EXPECT_EQ(work_of(platform, 4, 64, {}).most_rows, 2 * kEven);
    EXPECT_EQ(work_of(platform, 16, 8, {}).most_rows, kEven * 3 / 2);
    EXPECT_EQ(work_of(platform, 4, 64, {.buffer_factor = 1.25}).most_rows, kEven * 5 / 4);
  }
}

ON_XLA();
TEST(CountedLoops, RunAndDifferentiateOnlyTheirCountOfSteps) {
  for (const int32_t count : {0, 2, 3, 9}) {
    Bench bench;
    const Tensor x = bench.floats({}, {2});
    const Tensor steps = bench.ints({}, {count});
    Loop loop(kA(3));
    loop.run_only(steps, 0);
    const Tensor total = loop.carry(x);
    loop.set_next(total, total + x * x * to_float(loop.index() + 1));
    loop.finish();
    const ValueAndGradients found = value_and_gradients({loop.last(total)}, {x});
    const float sum = count == 0 ? 0 : count == 2 ? 3 : 6;
    EXPECT_THAT(bench.run_all({found.outputs[0], found.gradients[0]}),
                ElementsAre(Values{2 + 4 * sum}, Values{1 + 4 * sum}));
  }
}

TEST(CountedLoops, HaveNoGradientUnlessTheyOnlyAdd) {
  const Tensor x = input("x", {DType::kFloat32, {}});
  const Tensor steps = input("steps", {DType::kInt32, {}});
  Loop loop(kA(3));
  loop.run_only(steps, 0);
  const Tensor product = loop.carry(x);
  loop.set_next(product, product * x);
  loop.finish();
  EXPECT_THAT(error_of([&] { value_and_gradients({loop.last(product)}, {x}); }),
              mentions("counted loop"));
}

}  // namespace
}  // namespace weft::testing
