#include "support/bench.h"
#include "support/errors.h"
#include "support/files.h"
#include "weft/backend/cpu/arena.h"
#include "weft/backend/cpu/machine.h"
#include "weft/base/control_groups.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/composites.h"
#include "weft/graph/loop.h"

namespace weft::testing {
namespace {

constexpr int64_t kSide = 3;

// One of some operations that can each overwrite, alias or reorder an operand.
struct Move {
  int64_t kind;
  int64_t first;
  int64_t second;

  Tensor on(const Tensor& a, const Tensor& b) const {
    if (kind == 0) return a - b;
    if (kind == 1) return maximum(a, b) + 1;
    if (kind == 2) return checkpoint_name(a, "");
    if (kind == 3)
      return broadcast_to(rename(rename(rename(a, kA, kC), kB, kA), kC, kB), a.shape());
    return update_slice(a, kA, pick(b, kA, 0), 2);
  }

  Values on(const Values& a, const Values& b) const {
    Values result = a;
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      if (kind == 0) result[i] = a[i] - b[i];
      if (kind == 1) result[i] = std::max(a[i], b[i]) + 1;
      if (kind == 3) result[i] = a[i % kSide * kSide + i / kSide];
      if (kind == 4 && i >= 2 * kSide) result[i] = b[i - 2 * kSide];
    }
    return result;
  }
};

// Maps three values to three of those that some random moves make of them.
class Shuffle {
 public:
  explicit Shuffle(Bench& bench) {
    const int64_t count = bench.between(0, 6);
    for (int64_t i = 0; i < count; ++i) {
      moves_.push_back({bench.between(0, 4), bench.between(0, 2 + i), bench.between(0, 2 + i)});
    }
    for (int i = 0; i < 3; ++i) picks_.push_back(bench.between(0, 2 + count));
  }

  template <typename Value>
  std::vector<Value> operator()(std::vector<Value> pool) const {
    for (const Move& move : moves_) pool.push_back(move.on(pool[move.first], pool[move.second]));
    return {pool[picks_[0]], pool[picks_[1]], pool[picks_[2]]};
  }

 private:
  std::vector<Move> moves_;
  std::vector<int64_t> picks_;
};

TEST(Storage, RandomProgramsWithStateAndLoopsKeepEveryValue) {
  for_seeds(1500, [](uint32_t seed) -> std::string {
    Bench bench(seed);
    const Shuffle before(bench);
    const Shuffle body(bench);
    const Shuffle after(bench);
    const std::unique_ptr<Backend> backend = make_cpu_backend();
    Buffers buffers;
    Tensors tensors;
    std::vector<Values> values;
    for (const char* name : {"x", "y", "fixed"}) {
      tensors.push_back(input(name, {DType::kFloat32, {kA(kSide), kB(kSide)}}));
      values.push_back(bench.contents(bench.uniform(tensors[0].shape())));
      (buffers[name] = backend->allocate(tensors[0].type()))->assign(values.back());
    }
    const Values fixed = values[2];

    tensors = before(tensors);
    Loop loop(kD(2));
    const Tensors carried = {loop.carry(tensors[0]), loop.carry(tensors[1]), tensors[2]};
    const Tensors next = body(carried);
    loop.set_next(carried[0], next[0]);
    loop.set_next(carried[1], next[1]);
    loop.collect(next[2]);
    loop.finish();
    tensors = after(
        Tensors{loop.last(carried[0]), loop.last(carried[1]), pick(loop.stacked(next[2]), kD, 0)});
    backend->run_once(Program({{"x", tensors[0]}, {"y", tensors[1]}, {"z", tensors[2]}}), buffers);

    values = before(values);
    const std::vector<Values> once = body(values);
    const std::vector<Values> twice = body(std::vector{once[0], once[1], values[2]});
    values = after(std::vector{twice[0], twice[1], once[2]});
    const auto holds = [&](const char* name, const Values& expected) {
      return buffers[name]->values<float>() == expected;
    };
    return holds("x", values[0]) && holds("y", values[1]) && holds("z", values[2]) &&
                   holds("fixed", fixed)
               ? ""
               : "differs";
  });
}

TEST(Storage, LiveBlocksNeverOverlap) {
  for_seeds(100, [](uint32_t seed) -> std::string {
    Bench bench(seed);
    std::vector<cpu::Lifetime> blocks;
    for (int i = 0; i < 30; ++i) {
      const int first = static_cast<int>(bench.between(0, 20));
      blocks.push_back(
          {bench.between(1, 1000), first, first + static_cast<int>(bench.between(0, 5))});
    }
    const cpu::ArenaLayout layout = cpu::pack_arena(blocks);
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (layout.offsets[i] + blocks[i].bytes > layout.bytes) return "outside";
      for (size_t j = 0; j < blocks.size(); ++j) {
        const bool live_together =
            blocks[i].first <= blocks[j].last && blocks[j].first <= blocks[i].last;
        const int64_t gap = layout.offsets[j] - layout.offsets[i];
        if (i != j && live_together && gap >= 0 && gap < blocks[i].bytes) return "overlap";
      }
    }
    return "";
  });
}

int64_t workspace_of(const NamedTensors& outputs) {
  return make_cpu_backend()->compile(Program(outputs))->workspace().bytes;
}

TEST(Storage, AChainOfAnyLengthRunsInPlace) {
  Tensor x = input("x", {DType::kFloat32, {kA(1 << 20)}});
  for (int i = 0; i < 100; ++i) x = tanh(x) * 2;
  EXPECT_LT(workspace_of({{"x", x}}), 1 << 16);
}

// The sum over passes of a stack that an inner loop makes, as with layers' gradients.
Tensor summed_stacks(int64_t layers, int64_t width, bool is_read_again) {
  Loop passes(kC(3));
  const Tensor factor = to_float(passes.index()) + 1;
  Loop inner(kA(layers), {}, /*reverse=*/true);
  const Tensor part = factor * to_float(inner.index()) + to_float(iota(kB(width)));
  inner.collect(part);
  inner.finish();
  const Tensor stack = inner.stacked(part);
  const Tensor total = passes.carry(zeros(stack.type()));
  passes.set_next(total, is_read_again ? total + stack + stack : total + stack);
  passes.finish();
  return passes.last(total);
}

TEST(Storage, StacksAreSummedInPlace) {
  Bench bench;
  EXPECT_EQ(bench.run(summed_stacks(2, 2, false)), Values({0, 3, 6, 9}));
  EXPECT_EQ(bench.run(summed_stacks(2, 2, true)), Values({0, 6, 12, 18}));
  constexpr int64_t kPartBytes = 4 << 16;
  EXPECT_LT(workspace_of({{"sum", summed_stacks(64, kPartBytes / 4, false)}}), 4 * kPartBytes);
}

TEST(Storage, AttentionNeverHoldsLengthByLength) {
  constexpr int64_t kTokens = 1 << 16;
  const AttentionAxes axes = {{"batch"}, kA, kB, {"keys"}, kC, kD};
  const Tensor query = input("q", {DType::kFloat32, {axes.batch(1), kA(kTokens), kB(1), kD(16)}});
  const Tensor key =
      input("k", {DType::kFloat32, {axes.batch(1), axes.kv_length(kTokens), kC(1), kD(16)}});
  const Tensor one = scalar(1, DType::kInt32);
  const Tensor context = attention(query, key, key, {one, iota(kA(kTokens))},
                                   {one, iota(axes.kv_length(kTokens))}, axes);
  const Tensors gradients = value_and_gradients({sum_all(context)}, {query, key}).gradients;
  EXPECT_LT(workspace_of({{"dq", gradients[0]}, {"dk", gradients[1]}}), kTokens * kTokens / 16);
}

TEST(Host, AContainersLimitsCount) {
  const TempDir root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
  EXPECT_EQ(cpu::available_memory(root.path()), 8000 * 1024);
  EXPECT_EQ(processor_quota(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  root.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "5000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu::available_memory(root.path()), 4000);
  EXPECT_EQ(processor_quota(root.path()), 3);
}

}  // namespace
}  // namespace weft::testing
