#include "weft/train/profiler.h"

#include <filesystem>
#include <protozero/pbf_writer.hpp>

#include "support/backends.h"
#include "support/configs.h"
#include "support/errors.h"
#include "support/text_run.h"
#include "weft/backend/cpu/cpu_backend.h"
#include "weft/backend/plugins.h"
#include "weft/job/options/training.h"
#include "weft/train/profile_report.h"

namespace weft::testing {
namespace {

using Profiles = TextRun;

std::string message(const std::map<int, int64_t>& numbers,
                    const std::vector<std::pair<int, std::string>>& texts = {}) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const auto& [field, number] : numbers) writer.add_int64(field, number);
  for (const auto& [field, text] : texts) writer.add_bytes(field, text);
  return bytes;
}

// A loop of 10 ms that holds two matmuls of 4 ms, as a TPU would report it.
std::string tpu_trace() {
  constexpr int64_t kMillisecond = 1'000'000'000;
  const auto entry = [](int64_t id, const std::string& name, const std::string& stat = "") {
    return message({{1, id}}, {{2, message({{1, id}}, {{2, name}, {5, stat}})}});
  };
  const auto event = [&](int64_t kind, int64_t start, int64_t length) {
    return message({{1, kind}, {2, start * kMillisecond}, {3, length * kMillisecond}});
  };
  const std::string operations =
      message({}, {{2, "XLA Ops"}, {4, event(2, 1, 4)}, {4, event(1, 0, 10)}, {4, event(2, 5, 4)}});
  const std::string modules = message({}, {{2, "XLA Modules"}, {4, event(1, 0, 10)}});
  const std::string device =
      message({}, {{2, "/device:TPU:0"},
                   {3, modules},
                   {3, operations},
                   {4, entry(1, "while.1")},
                   {4, entry(2, "fusion.2", message({{1, 9}}, {{5, "forward/mlp/dot"}}))},
                   {5, entry(9, "tf_op")}});
  return message({}, {{1, message({}, {{2, "/host:CPU"}})}, {1, device}});
}

TEST(ProfiledSteps, FollowMaxTextsKeys) {
  const auto chosen = [](const std::string& keys, int64_t first_step) {
    const ProfiledSteps steps =
        Profiler(profiler_options(config_of(keys)), *make_cpu_backend(), {}, 0, first_step).steps();
    std::string marks;
    for (int step = 0; step < 12; ++step)
      marks += steps.starts_at(step)  ? '['
               : steps.ends_at(step)  ? ']'
               : steps.includes(step) ? '-'
                                      : '.';
    return marks;
  };
  EXPECT_EQ(chosen("", 0), "............");
  EXPECT_EQ(chosen("profiler=xplane", 0), ".[---]......");
  EXPECT_EQ(chosen("profiler=xplane skip_first_n_steps_for_profiler=2", 4), "......[---].");
  EXPECT_EQ(chosen("profiler=nsys profiler_steps=2 profile_periodically_period=3 "
                   "skip_first_n_steps_for_profiler=4",
                   0),
            "....[].[].[]");
  EXPECT_THAT(error_of([&] { chosen("profiler=xplane profiler_steps=0", 0); }),
              HasSubstr("profiler_steps=0"));
}

TEST(OperationTable, HoldsEachAgainstItsRoofline) {
  const Profile profile = {
      .operations =
          {{.layer = "a", .name = "add", .calls = 2, .seconds = 1, .bytes = 4e9},
           {.layer = "b", .name = "dot", .calls = 4, .seconds = 3, .flops = 0.75e12, .bytes = 1e9},
           {.name = "loop", .is_loop = true, .calls = 2, .seconds = 4}},
      .bytes_per_second = 1e10};
  const Strings lines = split(operation_table(profile, 2, {.teraflops = 2}, 5), '\n');
  ASSERT_EQ(lines.size(), 3);
  EXPECT_THAT(words(lines[1]),
              ElementsAre("75.0%", "1500.000", "2", "50%", "compute", "b:", "dot"));
  EXPECT_THAT(words(lines[2]), ElementsAre("25.0%", "500.000", "1", "80%", "memory", "a:", "add"));
}

TEST_F(Profiles, NameOperationsByLayerAndChangeNoResult) {
  const std::string keys = "remat_policy=full cpu_device_count=2 ";
  train("plain", keys);
  const Outcome outcome =
      train("run", keys + "profiler=xplane profiler_steps=3 profile_periodically_period=7");
  EXPECT_EQ(series("run", "learning/loss"), series("plain", "learning/loss"));
  EXPECT_THAT(outcome.err, mentions("steps 1 to 3", "steps 8 to 9", "of roofline"));

  const std::string stem = dir_.path("run/tensorboard/step_1/plugins/profile/from_step_1/rank0");
  std::map<std::string, int> products;
  const Json trace = read_json(stem + ".trace.json");
  for (const Json& event : trace["traceEvents"]) {
    const std::string name = event["name"];
    if (name.starts_with("decoder.layers_*.mlp.wi_0: dot"))
      ++products[name.substr(name.rfind(']') + 1)];
  }
  // Three steps of two layers, and a gradient for each operand.
  EXPECT_EQ(products,
            (std::map<std::string, int>{{"", 6}, {", recomputed", 6}, {", backward", 12}}));
  EXPECT_THAT(contents_of(stem + ".operations.txt"),
              mentions("self_attention: attention", "loss: cross_entropy", "optimizer: adam_update",
                       "token_embedder: "));
}

TEST_F(Profiles, ComeFromThePluginOnXla) {
  SKIP_WITHOUT_PLUGIN("cpu");
  const std::string keys =
      "backend=xla hardware=cpu profiler=xplane profiler_steps=2 jax_cache_dir=" +
      dir_.path("cache");
  EXPECT_THAT(train("without", keys).err,
              mentions("warning: there is no profile", "has no profiler"));

  const Outcome outcome =
      run_weft(command("run", keys + " dump_hlo=true dump_hlo_local_dir=" + dir_.path("dump")),
               {"pjrt_plugin=" + built_path("libprofiled_pjrt.so")}, "",
               {"FAKE_WRAPPED=" + xla::find_plugin("cpu").value(),
                "FAKE_TRACE=" + dir_.write("trace", tpu_trace())});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::string stem = dir_.path("run/tensorboard/plugins/profile/from_step_1/rank0");
  EXPECT_EQ(contents_of(stem + ".xplane.pb"), tpu_trace());
  const Strings lines = split(contents_of(stem + ".operations.txt"), '\n');
  EXPECT_THAT(words(lines.at(1)),
              ElementsAre("80.0%", "4.000", "1", "forward/mlp/dot:", "fusion.2"));
  EXPECT_THAT(lines.at(2), mentions("20.0%", "while.1"));
  const Strings compiled =
      glob_files(dir_.path("run/xla_dump/*train_step*after_optimizations.txt"));
  EXPECT_THAT(contents_of(compiled.at(0)),
              HasSubstr(R"(op_name="backward/decoder/layers_*/mlp/wo/dot")"));
}

TEST_F(Profiles, MarkTheirStepsForNsight) {
  std::filesystem::copy_file(built_path("libprofiled_pjrt.so"), dir_.path("libcudart.so.13"));
  const Outcome outcome = run_weft(command("run", "profiler=nsys profiler_steps=2"), {}, "",
                                   {"LD_LIBRARY_PATH=" + dir_.path()});
  const Strings lines = split(outcome.out, '\n');
  EXPECT_EQ(lines.at(1), "CUDA starts");
  EXPECT_THAT(lines.at(2), HasSubstr("step: 1,"));
  EXPECT_EQ(lines.at(4), "CUDA stops");
}

}  // namespace
}  // namespace weft::testing
