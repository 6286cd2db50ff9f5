// What `weft calibrate` measures, and how a dump for a CPU is priced with it.
#include "weft/plan/calibration/probes.h"

#include <sched.h>

#include "support/backends.h"
#include "support/text_run.h"
#include "weft/job/options/backend.h"
#include "weft/plan/calibration/measure.h"
#include "weft/plan/hlo/dump.h"
#include "weft/plan/timeline.h"

namespace weft::testing {
namespace {

plan::Hardware probed_card() {
  return plan::parse_hardware(
      "name: card\nplatform: cuda\ncompute_capability: 9\nmemory_gib: 64\nmemory_gb_per_second: "
      "4000\nmatrix_teraflops: 100\nfloat8_teraflops: 200\nvector_teraops: 1000\n"
      "link_gb_per_second: 400\nnetwork_gb_per_second: 50\nhop_microseconds: 0\n",
      "");
}

// Their work is counted by hand. At scale 16 the matmuls are three of 16,384 x 8,192 x 12,288, and
// at scale 4 a vector is 1 GiB.
std::vector<plan::ProbeTime> hand_counted_times() {
  const double flops = 3 * 2.0 * 16384 * 8192 * 12288;
  const double gib = 1 << 30;
  return {{"matmul", 16, 8, flops / 60e12},
          {"float8", 16, 8, flops / 90e12},
          {"memory", 4, 8, 3 * gib / 3600e9},
          {"all-reduce", 4, 8, 2 * gib * 7 / 8 / 280e9}};
}

TEST(Probes, GiveAKnownChipItsSharesAndAnUnknownOneItsRates) {
  const plan::Hardware known = with_probed_shares(probed_card(), hand_counted_times());
  EXPECT_EQ(known.matrix_teraflops, 100);
  EXPECT_NEAR(known.efficiencies.matrix, 0.6, 0.005);
  EXPECT_NEAR(known.efficiencies.eight_bit, 90 / (200 * 0.6), 0.02);
  EXPECT_NEAR(known.efficiencies.memory, 0.9, 0.005);
  EXPECT_NEAR(known.efficiencies.link, 0.7, 0.005);

  plan::Hardware unknown = probed_card();
  unknown.efficiencies.matrix = unknown.efficiencies.memory = unknown.efficiencies.link = 1;
  unknown = with_probed_rates(unknown, hand_counted_times());
  EXPECT_NEAR(unknown.matrix_teraflops, 60, 0.5);
  EXPECT_NEAR(unknown.memory_gb_per_second, 3600, 20);
  EXPECT_NEAR(unknown.link_gb_per_second, 280, 2);

  // No chip passes its peak by this much, so the probe cannot have done its work.
  EXPECT_EQ(with_probed_shares(probed_card(), {{"matmul", 16, 8, 1e-3}}).efficiencies.matrix,
            probed_card().efficiencies.matrix);
}

// Takes no time, so that every probe grows until the memory stops it.
class InstantCards final : public Backend {
 public:
  explicit InstantCards(std::string kind) : kind_(std::move(kind)) {}

  std::string description() const override { return kind_; }
  std::string device_kind() const override { return kind_; }
  Target target(const CompileOptions& /*options*/) const override {
    return {.is_asynchronous = true};
  }
  std::vector<int64_t> local_devices() const override { return {0, 1}; }
  int64_t available_bytes() const override { return int64_t{16} << 30; }

  std::unique_ptr<Buffer> allocate(const TensorType& type) override {
    return std::make_unique<Counted>(type, *this);
  }
  std::unique_ptr<Executable> compile(const Program& /*program*/,
                                      const CompileOptions& /*options*/) override {
    return std::make_unique<Idle>();
  }

  int64_t held = 0;
  int64_t most_held = 0;

 private:
  struct Counted final : Buffer {
    Counted(const TensorType& type, InstantCards& owner) : Buffer(type), cards(owner) {
      cards.most_held = std::max(cards.most_held, cards.held += type.bytes());
    }
    ~Counted() override { cards.held -= type().bytes(); }
    void write(int /*device*/, int64_t /*offset*/, std::span<const std::byte> /*bytes*/) override {}
    void read(int /*device*/, int64_t /*offset*/, std::span<std::byte> /*bytes*/) const override {}

    InstantCards& cards;
  };

  struct Idle final : Executable {
    const Workspace& workspace() const override { return room; }
    void run(const Buffers& /*buffers*/) override {}

    Workspace room;
  };

  std::string kind_;
};

TEST(Probes, SuitTheCardAndItsMemory) {
  InstantCards cards("NVIDIA A100-SXM4-80GB");
  const xla::DeviceTraits traits = {"cuda", 8};
  const plan::MeasuredMachine known = plan::measure_machine(cards, config_of(""), traits, 0.001);
  EXPECT_EQ(known.hardware.name, "a100");
  std::map<std::string, int64_t> scales;
  for (const plan::ProbeTime& time : known.probes) scales[time.name] = time.scale;
  for (const char* name : {"matmul", "int8", "attention", "memory", "all-reduce", "host"})
    EXPECT_GT(scales[name], 1) << name;
  EXPECT_FALSE(scales.contains("float8")) << "an A100 has no such unit";
  EXPECT_LT(cards.most_held, cards.available_bytes() / 2);
  EXPECT_THAT(error_of([&] {
                plan::measure_machine(cards, config_of("attention=dot_product"), traits, 1);
              }),
              mentions("attention=dot_product", "what is timed"));
}

// It has a process of its own, since plugins never unload.
[[noreturn]] void compile_probes(const std::string& topology) {
  unshare(CLONE_NEWNET);
  const Config config = config_of("jax_cache_dir= compile_topology=" + topology);
  const Devices devices = open_compiler(device_request(config), described_devices(config));
  const std::unique_ptr<Backend> backend =
      make_backend(devices, backend_options(config, devices), Processes::alone());
  for (const plan::Probe& probe : plan::all_probes()) {
    const plan::ProbeSize size = {plan::ProbedDevices::kAccelerator,
                                  std::min<int64_t>(4, probe.largest_scale),
                                  config.integer("num_target_devices")};
    backend->compile(Program(probe.trial_of(size).outputs), training_compile_options(config));
  }
  std::_Exit(0);
}

TEST(Probes, CompileForEachChip) {
  SKIP_WITHOUT_PLUGIN("tpu");
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_probes("v6e-4"), ::testing::ExitedWithCode(0), "");
  if (xla::find_plugin("cuda") && run_program({"ptxas", "--version"}).status == 0) {
    EXPECT_EXIT(compile_probes("h100-2"), ::testing::ExitedWithCode(0), "");
  }
}

// A sum with its result transposed, a plain transpose, and a small sum with its result transposed.
constexpr const char* kCrossingModule =
    R"(HloModule step, is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) }

summed {
  a = f32[8,512,4096]{2,1,0} parameter(0)
  b = f32[4096]{0} parameter(1)
  flat = f32[4096,4096]{1,0} bitcast(a)
  bias = f32[4096,4096]{1,0} broadcast(b), dimensions={1}
  sum = f32[4096,4096]{1,0} add(flat, bias)
  turned = f32[4096,4096]{0,1} transpose(sum), dimensions={1,0}
  ROOT laid = f32[4096,4096]{1,0} copy(turned)
}

moved {
  c = f32[4096,4096]{1,0} parameter(0)
  turned = f32[4096,4096]{0,1} transpose(c), dimensions={1,0}
  ROOT laid = f32[4096,4096]{1,0} copy(turned)
}

spread {
  d = f32[2048,48]{1,0} parameter(0)
  minus = f32[2048,48]{1,0} negate(d)
  ROOT turned = f32[48,2048]{1,0} transpose(minus), dimensions={1,0}
}

ENTRY main {
  x = f32[8,512,4096]{2,1,0} parameter(0)
  y = f32[4096]{0} parameter(1)
  z = f32[2048,48]{1,0} parameter(2)
  first = f32[4096,4096]{1,0} fusion(x, y), kind=kLoop, calls=summed, backend_config={"outer_dimension_partitions":["2","4"]}
  second = f32[4096,4096]{1,0} fusion(first), kind=kLoop, calls=moved
  third = f32[48,2048]{1,0} fusion(z), kind=kLoop, calls=spread
  ROOT all = (f32[4096,4096]{1,0}, f32[48,2048]{1,0}) tuple(second, third)
}
)";

TEST(CpuDumps, CountReadsAcrossRowsAndPageFaults) {
  const TempDir dir;
  const std::string cpu =
      "name: local\nplatform: cpu\nmemory_gib: 8\nmemory_gb_per_second: 50\nmatrix_teraflops: 1\n"
      "vector_teraops: 0.1\nlink_gb_per_second: 9\nnetwork_gb_per_second: 1\n";
  const auto placed = [&](const std::string& figures) {
    return plan::hlo::read_module(kCrossingModule, dir.path("step.hlo"),
                                  {.hardware_file = dir.write("cpu.yml", cpu + figures)});
  };
  const auto [run, hardware] = placed(
      "cores: 4\nfresh_memory_gb_per_second: 2\nstrided_read_nanoseconds: 1\n"
      "aliased_read_nanoseconds: 9\n");
  const auto task = [&tasks = run.workload[0].tasks](const char* name) {
    return *std::ranges::find_if(tasks,
                                 [&](const auto& one) { return one.name.starts_with(name); });
  };
  // The bias stays on one element along a row of the result, and the stride is whole pages.
  EXPECT_EQ(task("first").strided_reads, 4096 * 4096);
  EXPECT_EQ(task("first").aliased_reads, 4096 * 4096);
  EXPECT_EQ(task("first").threads, 8);
  EXPECT_EQ(task("second").strided_reads, 0);
  // A stride of 192 bytes is a multiple of a 64th of a page.
  EXPECT_EQ(task("third").aliased_reads, 2048 * 48 / 64);
  EXPECT_EQ(task("third").threads, 1);
  // One temporary of 64 MiB, and a small result. The large one is donated.
  EXPECT_NEAR(task("page faults").fresh_bytes, 64 << 20, 2048 * 48 * 4);

  plan::Hardware slower = hardware;
  slower.aliased_read_nanoseconds += 4;
  slower.fresh_memory_gb_per_second = 1;
  EXPECT_NEAR(time_run(run, slower)[0].seconds - time_run(run, hardware)[0].seconds,
              4096 * 4096 * 4e-9 / 4 + (64 << 20) * 0.5e-9, 3e-4);

  EXPECT_THAT(join(placed("").run.dump->assumptions, " "), mentions("`weft calibrate` again"));
}

}  // namespace
}  // namespace weft::testing
