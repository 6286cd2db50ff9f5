#include <filesystem>

#include "support/backends.h"
#include "support/text_run.h"
#include "weft/backend/xla/machine.h"

namespace weft::testing {
namespace {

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

  TempDir dir_;
  const std::string train_ = "train" + tiny("dataset_type=synthetic enable_checkpointing=false");
};

TEST_F(Plugins, AbsentHardwareIsAnErrorWithTheRemedy) {
  expect_refusal(train_ + "hardware=gpu",
                 mentions("hardware=gpu", "no NVIDIA GPU", "hardware=cpu", "weft compile"));
  expect_refusal(train_ + "hardware=gpu backend=cpu",
                 mentions("backend=cpu", "hardware=gpu", "backend=xla"));
  expect_refusal(train_ + "backend=xla hardware=cpu", mentions("weft plugins install cpu"));
  if (xla::find_accelerators().tpus == 0)
    expect_refusal(train_ + "hardware=tpu", mentions("hardware=tpu", "no TPU", "weft compile"));
}

TEST_F(Plugins, TheCpuBackEndRefusesWhatOnlyXlaDoes) {
  expect_refusal(train_ +
                     "weight_dtype=bfloat16 mu_dtype=bfloat16 dump_hlo=true compile_topology=v5e-4 "
                     "compiled_trainstep_file=x",
                 mentions("weight_dtype", "mu_dtype", "dump_hlo", "compile_topology",
                          "compiled_trainstep_file", "backend=xla"));
  expect_refusal(train_ + "weight_dtype=bfloat16",
                 ::testing::AllOf(mentions("weight_dtype"), ::testing::Not(mentions("mu_dtype"))));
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
