#include <dlfcn.h>

#include <filesystem>
#include <set>

#include "support/backends.h"
#include "support/text_run.h"
#include "support/variables.h"
#include "weft/backend/xla/machine.h"
#include "weft/backend/xla/plugins/environment.h"
#include "weft/backend/xla/program_cache.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;

class Plugins : public ::testing::Test {
 protected:
  // On a machine with no plugin but those that a test puts there.
  Outcome run(const std::string& command, Strings environment = {}) const {
    environment.insert(environment.end(), {"WEFT_CACHE_DIR=" + dir_.path("cache"),
                                           "HOME=" + dir_.path(), "PATH=/absent", "VIRTUAL_ENV=",
                                           "CONDA_PREFIX=", "PYTHONPATH=", "TPU_LIBRARY_PATH="});
    return run_weft(command, {}, "", environment);
  }

  void expect_refusal(const std::string& command, const ::testing::Matcher<std::string>& message,
                      const Strings& environment = {}) const {
    const Outcome outcome = run(command, environment);
    EXPECT_EQ(outcome.status, 1) << command;
    EXPECT_THAT(outcome.err, message);
    EXPECT_THAT(outcome.out, Not(HasSubstr("completed step")));
  }

  // Puts the fake where `weft plugins install` would put the plugin of that name.
  void install_fake(const std::string& name) const {
    const xla::PluginWheel& wheel = xla::plugin_wheel(name);
    const std::string path =
        dir_.path("cache") + wheel.installed_path().substr(xla::cache_directory().size());
    make_directories(parent_of(path));
    std::filesystem::copy_file(built_path("libfake_pjrt.so"), path);
  }

  // As the fake finds it, in brackets. That is then refused for its age.
  std::string variable_at_loading(const std::string& name, const std::string& command,
                                  Strings environment = {}) const {
    environment.insert(environment.end(), {"FAKE_SHOWN=" + name, "FAKE_MINOR=40"});
    const std::string out = run(command, environment).out;
    return std::string(trim(out.substr(std::min(out.find('['), out.size()))));
  }

  TempDir dir_;
  const std::string train_ = "train" + tiny("dataset_type=synthetic enable_checkpointing=false");
};

TEST_F(Plugins, AbsentHardwareIsAnErrorWithTheRemedy) {
  expect_refusal(train_ + "hardware=gpu",
                 mentions("hardware=gpu", "no NVIDIA GPU", "hardware=cpu", "weft compile"));
  expect_refusal(train_ + "hardware=gpu backend=cpu",
                 mentions("backend=cpu", "hardware=gpu", "backend=xla"));
  expect_refusal(train_ + "backend=xla hardware=cpu", mentions("weft plugins install cpu"));
  if (find_accelerators().tpus == 0)
    expect_refusal(train_ + "hardware=tpu", mentions("hardware=tpu", "no TPU", "weft compile"));
}

TEST_F(Plugins, TheCpuBackEndRefusesWhatOnlyXlaDoes) {
  expect_refusal(
      train_ + "dump_hlo=true compile_topology=v5e-4 compiled_trainstep_file=x",
      mentions("dump_hlo", "compile_topology", "compiled_trainstep_file", "backend=xla"));
}

TEST_F(Plugins, OneThatCannotWorkIsRefusedAtTheStart) {
  const std::string fake = train_ + "pjrt_plugin=" + built_path("libfake_pjrt.so");
  expect_refusal(fake, mentions("PJRT 1.81", "0.61"), {"FAKE_MAJOR=1"});
  expect_refusal(fake, mentions("PJRT 0.40", "0.61"), {"FAKE_MINOR=40"});
  expect_refusal(fake, mentions("StableHLO", "1.2.0", "1.8.0"), {"FAKE_STABLEHLO=2"});
  expect_refusal(fake, mentions("could not open its devices", "no fake devices"));
  expect_refusal(train_ + "pjrt_plugin=absent.so", mentions("no PJRT plugin", "absent.so"));
  expect_refusal(train_ + "pjrt_plugin=" + dir_.write("text.so", "hello"),
                 mentions("cannot load", "text.so"));
  expect_refusal(train_ + "pjrt_plugin=" + built_path("libweft_mpi.so"),
                 mentions("not a PJRT plugin"));
}

TEST_F(Plugins, TheOldestThatIsPromisedListsItsDevices) {
  EXPECT_THAT(run("devices pjrt_plugin=" + built_path("libfake_pjrt.so"),
                  {"FAKE_MINOR=61", "FAKE_STABLEHLO=8", "FAKE_HOSTS=1"})
                  .out,
              mentions("PJRT 0.61", "device 1"));
}

TEST_F(Plugins, ALaterOneFindsRoomForItsNewFields) {
  SKIP_WITHOUT_PLUGIN("cpu");
  const Outcome outcome = run(train_ + "steps=1 hardware=cpu base_output_directory=" + dir_.path() +
                                  " pjrt_plugin=" + built_path("libprofiled_pjrt.so"),
                              {"FAKE_WRAPPED=" + *xla::find_plugin("cpu")});
  EXPECT_THAT(outcome.out, HasSubstr("completed step")) << outcome.err;
}

// The flags are those of MaxText's configs/tpu/*/*.sh, and the barrier is JAX's.
TEST_F(Plugins, OnlyThePinnedLibtpuGetsTheFlagsOfMaxTextsRuns) {
  install_fake("tpu");
  const auto flags = [&](const std::string& keys, const Strings& environment = {}) {
    return variable_at_loading("LIBTPU_INIT_ARGS", "compile compile_topology=" + keys, environment);
  };
  const std::string barrier = "--xla_tpu_use_enhanced_launch_barrier=true";
  const auto overlaps =
      AllOf(mentions("fusion_fuse_all_gather=true", "data_parallel_all_reduce_opt=true", barrier),
            Not(HasSubstr("sparse_core")));
  EXPECT_THAT(flags("v6e-8"), AllOf(overlaps, HasSubstr("vmem_limit_kib=98304")));
  EXPECT_THAT(flags("v6e-8 model_name=mixtral-8x7b"), HasSubstr("vmem_limit_kib=81920"));
  EXPECT_THAT(flags("v5e-8"), AllOf(overlaps, Not(HasSubstr("vmem"))));
  EXPECT_THAT(flags("v5p-8"), AllOf(overlaps, HasSubstr("megacore_fusion_allow_ags=false")));
  EXPECT_THAT(flags("v4-8"), AllOf(HasSubstr("async_all_gather=true"), Not(HasSubstr("fusion"))));
  EXPECT_EQ(flags("tpu7x-8"), '[' + barrier + ']');

  EXPECT_EQ(flags("v6e-8", {"LIBTPU_INIT_ARGS="}), "[]");
  EXPECT_EQ(flags("v6e-8", {"LIBTPU_INIT_ARGS=--own"}), "[--own " + barrier + ']');
  const std::string off = replace_all(barrier, "true", "false");
  EXPECT_EQ(flags("v6e-8", {"LIBTPU_INIT_ARGS=" + off}), '[' + off + ']');
  EXPECT_EQ(flags("v6e-8", {"TPU_LIBRARY_PATH=" + built_path("libfake_pjrt.so")}), "[unset]");
}

TEST_F(Plugins, TheInstalledCudaPluginGetsTheToolkitThatPipInstalled) {
  install_fake("cuda");
  const std::string toolkit = "env/lib/python3.12/site-packages/nvidia/cu13";
  const std::string library =
      dir_.write(toolkit + "/lib/libcublas.so.13", contents_of(built_path("libfake_pjrt.so")));
  const std::string command = "compile compile_topology=h100-1";
  const auto flags = [&](const std::string& own) {
    return variable_at_loading("XLA_FLAGS", command,
                               {"VIRTUAL_ENV=" + dir_.path("env"), "XLA_FLAGS=" + own});
  };
  EXPECT_EQ(flags("--own"), "[--own]") << "libraries with no compiler are another program's";
  dir_.write(toolkit + "/bin/ptxas", "");
  EXPECT_EQ(flags("--own"), "[--own --xla_gpu_cuda_data_dir='" + dir_.path(toolkit) + "']");
  EXPECT_EQ(flags("--xla_gpu_cuda_data_dir=/opt"), "[--xla_gpu_cuda_data_dir=/opt]");
  EXPECT_THAT(
      run(command, {"VIRTUAL_ENV=" + dir_.path("env"), "FAKE_MINOR=40", "LD_DEBUG=files"}).err,
      HasSubstr("calling init: " + library));
}

TEST_F(Plugins, AGpuMayPinAllOfTheHostsMemory) {
  const std::string name = "XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB";
  const std::string command = "devices hardware=gpu pjrt_plugin=" + built_path("libfake_pjrt.so");
  EXPECT_GE(std::stoll(variable_at_loading(name, command).substr(1)), 64);
  EXPECT_EQ(variable_at_loading(name, command, {name + "=3"}), "[3]");
  EXPECT_EQ(variable_at_loading(name, command, {"XLA_PJRT_GPU_HOST_MEMORY_PREALLOCATE=true"}),
            "[unset]");

  const ScopedVariables restored({name + '='});
  unsetenv(name.c_str());
  xla::allow_pinned_memory(int64_t{2} << 40);
  EXPECT_EQ(environment_variable(name.c_str()), "2048");
}

TEST(ProgramCaches, TellTheSameDevicesApartOnAnotherTorusOrOtherHosts) {
  const std::vector<xla::Device> pair = {{0, "TPU v5", 0, {0, 0, 0, 0}},
                                         {1, "TPU v5", 0, {1, 0, 0, 0}}};
  std::vector<std::vector<xla::Device>> jobs(4, pair);
  jobs[1][1].coordinates = {0, 1, 0, 0};
  jobs[2][1].slice = 1;
  jobs[3][1].process = 1;
  std::set<std::string> descriptions;
  for (const auto& devices : jobs) descriptions.insert(xla::describe_hardware("tpu", devices));
  EXPECT_EQ(descriptions.size(), jobs.size());
  if (dlopen("libcudnn.so.9", RTLD_LAZY) != nullptr) {
    EXPECT_THAT(xla::describe_hardware("cuda", {}), ::testing::MatchesRegex("cuDNN 9[0-9]{4}"));
  }
}

TEST_F(Plugins, ThoseThatJaxInstalledAreFound) {
  const std::string folder = "env/lib/python3.12/site-packages/jax_plugins/xla_cuda12";
  make_directories(dir_.path(folder));
  const std::string path = dir_.write(folder + "/xla_cuda_plugin.so", "");
  EXPECT_THAT(run("plugins list", {"VIRTUAL_ENV=" + dir_.path("env")}).out,
              mentions(path, "weft plugins install cpu"));
}

TEST_F(Plugins, AWheelWithAnotherChecksumIsNotInstalled) {
  expect_refusal(
      "plugins install cpu --wheel " + dir_.write("other.whl", "abc"),
      mentions("other.whl", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
               "Nothing was installed"));
  expect_refusal("plugins install cpu", mentions("pip did not download", "--wheel"));
  expect_refusal("plugins install npu", mentions("npu", "cpu, cuda or tpu"));
  EXPECT_THAT(list_directory(dir_.path("cache")), ::testing::IsEmpty());
}

TEST(Devices, AreListedForEachBackEnd) {
  EXPECT_THAT(run_weft("devices backend=cpu").out, mentions("back end: cpu", "threads"));
  EXPECT_THAT(run_weft("devices bakend=xla").err, mentions("bakend", "backend"));
  SKIP_WITHOUT_PLUGIN("cpu");
  EXPECT_THAT(run_weft("devices backend=xla hardware=cpu cpu_device_count=3").out,
              mentions("back end: xla", "PJRT 0.", "device 2: cpu"));
  const Outcome mistaken = run_weft("devices hardware=gpu pjrt_plugin=" + *xla::find_plugin("cpu"));
  EXPECT_THAT(mistaken.err, mentions("hardware=gpu", "a plugin for cpu"));
}

}  // namespace
}  // namespace weft::testing
