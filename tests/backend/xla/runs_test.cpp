// Whole runs through XLA's CPU plugin.
#include <csignal>

#include "support/backends.h"
#include "support/learning.h"
#include "support/text_run.h"
#include "weft/backend/xla/hlo/print.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/file.h"
#include "weft/job/checkpoints.h"
#include "weft/job/options/backend.h"
#include "weft/job/preparation.h"

namespace weft::testing {
namespace {

class XlaRuns : public TextRun {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_PLUGIN("cpu");
    TextRun::SetUp();
  }

  std::string xla(const std::string& more = "") const {
    return "backend=xla hardware=cpu jax_cache_dir=" + dir_.path("cache ") + more + ' ';
  }
  std::string saved(const std::string& name, const char* file) const {
    return contents_of(checkpoints(name) + "9/" + file + ".safetensors");
  }
  std::string compile(const std::string& more) const {
    return "compile" + command("run", xla(more)).substr(std::string("train").size());
  }
};

TEST_F(XlaRuns, MoveBetweenBackEndsThroughACheckpoint) {
  const std::string keys =
      "dropout_rate=0.1 learning_rate_schedule_steps=10 eval_interval=4 eval_steps=1 "
      "grain_eval_files=" +
      dir_.path("train.txt ");
  train("whole", keys + "per_device_batch_size=4");
  train("moved", keys + "per_device_batch_size=4 steps=3");
  train("moved", keys + xla("steps=5 cpu_device_count=4 per_device_batch_size=1 "
                            "ici_tensor_parallelism=2 optimizer_memory_host_offload=true"));
  train("moved", keys + xla("steps=8 per_device_batch_size=4 parameter_memory_host_offload=true"));
  train("moved", keys + "per_device_batch_size=4");
  expect_close_runs("moved", "whole");

  const std::string decode =
      "decode prompt=the max_target_length=12 load_parameters_path=" + dir_.path("moved ");
  const Outcome on_cpu = run_weft(decode);
  EXPECT_THAT(on_cpu.out, HasSubstr("Input `the` -> `"));
  EXPECT_EQ(run_weft(decode + xla()).out, on_cpu.out);
}

TEST_F(XlaRuns, ResumeToTheSameBitsInBFloat16) {
  for (const char* state : {"", "weight_dtype=bfloat16 grad_dtype=bfloat16"}) {
    const std::string keys =
        xla(state) + "dtype=bfloat16 dropout_rate=0.1 learning_rate_schedule_steps=10 ";
    const std::string name = *state == '\0' ? "wide" : "narrow";
    train(name, keys);
    train(name + "-resumed", keys + "steps=5");
    EXPECT_THAT(train(name + "-resumed", keys).err, HasSubstr("loaded a compiled program"));
    EXPECT_EQ(series(name + "-resumed", "learning/loss"), series(name, "learning/loss"));
    for (const char* file : {"params", "optimizer"})
      EXPECT_TRUE(saved(name + "-resumed", file) == saved(name, file)) << file;
  }
  const double wide = series("wide", "learning/loss").back();
  EXPECT_NE(series("narrow", "learning/loss").back(), wide);
  EXPECT_NEAR(series("narrow", "learning/loss").back() / wide, 1, 0.01);
}

TEST_F(XlaRuns, AStopBetweenOverlappingStepsLosesNothing) {
  const std::string keys =
      xla("num_epoch=100000 learning_rate_schedule_steps=1000 checkpoint_period=3 "
          "max_num_checkpoints_to_keep=1");
  Weft stopped(command("stopped", keys + "steps=1000000"));
  stopped.await("completed step: 4,");
  stopped.signal(SIGTERM);
  EXPECT_EQ(stopped.finish().status, 128 + SIGTERM);
  const int64_t next = saved_steps(checkpoints("stopped")).back() + 1;
  EXPECT_EQ(std::ssize(series("stopped", "learning/loss")), next);
  for (const char* name : {"stopped", "whole"})
    train(name, keys + "steps=" + std::to_string(next + 2));
  EXPECT_EQ(series("stopped", "learning/param_norm"), series("whole", "learning/param_norm"));
}

TEST_F(XlaRuns, ADivergedStepStopsTheRunAndIsNotSaved) {
  const Outcome outcome = run_weft(command("run", xla("learning_rate=1e30")));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("at step 1, which is not saved"));
  EXPECT_THAT(saved_steps(checkpoints("run")), ::testing::Each(0));
}

TEST_F(XlaRuns, ADamagedCacheIsCompiledAgain) {
  train("first", xla());
  for (const std::string& name : list_directory(dir_.path("cache"))) {
    std::string bytes = contents_of(dir_.path("cache/" + name));
    bytes[bytes.size() / 2] ^= 1;
    dir_.write("cache/" + name, bytes);
  }
  EXPECT_THAT(train("second", xla()).err, mentions("compiling again", "damaged"));
  EXPECT_EQ(series("second", "learning/loss"), series("first", "learning/loss"));
}

TEST_F(XlaRuns, TrainLoadsWhatCompileWroteAndRefusesAnotherRuns) {
  const std::string file = "jax_cache_dir= compiled_trainstep_file=" + dir_.path("step.weft ");
  const Outcome compiled = run_weft(compile(file + "remat_policy=full --json"));
  ASSERT_EQ(compiled.status, 0) << compiled.err;
  const Json result = parse_json(compiled.out);
  EXPECT_EQ(result["fits"], true);
  EXPECT_GT(result["peak_memory_bytes"], 3 * 4 * 34720);
  EXPECT_GT(result["compile_seconds"], 0);

  EXPECT_THAT(train("loaded", xla(file + "checkpoint_period=2 dump_hlo=true")).err,
              mentions("remat_policy=full"));
  EXPECT_FALSE(path_exists(dir_.path("loaded/xla_dump"))) << "the step was compiled again";
  train("cpu");
  expect_close_runs("loaded", "cpu");

  const auto refusal = [&](const std::string& more) {
    return run_weft(command("other", xla(file + more))).err;
  };
  EXPECT_THAT(refusal("learning_rate=0.02"),
              mentions("built for another run", "learning_rate was 0.01 and is now 0.02"));
  EXPECT_THAT(refusal("cpu_device_count=2"),
              mentions("built for another run", "1 x cpu", "2 x cpu"));
  EXPECT_THAT(refusal("compiled_trainstep_file=" + dir_.path("train.txt")),
              HasSubstr("not a program that `weft compile` wrote"));

  // As if another release had printed the same program differently.
  xla::ProgramFile older = xla::ProgramFile::read(dir_.path("step.weft"));
  older.source = "0";
  older.write(dir_.path("step.weft"));
  train("older", xla(file));
  EXPECT_EQ(series("older", "learning/loss"), series("loaded", "learning/loss"));
}

TEST_F(XlaRuns, DumpTheirHlo) {
  const std::string local = dir_.path("local");
  make_directories(local);
  dir_.write("local/notes.txt", "mine");
  train("run", xla("dump_hlo=true dump_hlo_local_dir=" + local));
  EXPECT_THAT(contents_of(dir_.path("run/xla_dump/jit_train_step.stablehlo.mlir")),
              HasSubstr("stablehlo.while"));
  EXPECT_THAT(glob_files(dir_.path("run/xla_dump/*jit_train_step*after_optimizations.txt")),
              ::testing::SizeIs(1));
  EXPECT_THAT(list_directory(local), ElementsAre("notes.txt"));
}

TEST_F(XlaRuns, ThatDoNotFitNameTheirTensorsAndKeys) {
  const Outcome outcome = run_weft(compile(
      "memory_limit_bytes=2000000 per_device_batch_size=512 base_num_decoder_layers=4 --json"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(parse_json(outcome.out)["fits"], false);
  EXPECT_THAT(outcome.err, mentions("does not fit", "vocab=300", "kept by the loop over layers",
                                    "per_device_batch_size", "num_vocab_tiling"));
}

TEST_F(XlaRuns, RefuseWhatTheyCannotHonour) {
  const auto refusal = [&](const std::string& line) { return run_weft(line).err; };
  EXPECT_THAT(refusal(command("run", xla("compile_xla_flags=fast"))),
              mentions("compile_xla_flags", "--name=value"));
  EXPECT_THAT(refusal(command("run", xla("compile_xla_flags=--no_such_flag=1"))),
              HasSubstr("no_such_flag"));
  EXPECT_THAT(refusal(command("run", xla("compile_topology=v5e-4"))),
              mentions("v5e-4", "4 devices", "has 1"));
  EXPECT_THAT(refusal(mpirun(2) + command("run", xla())), HasSubstr("one process only"));
}

TEST_F(XlaRuns, KeepLessUnderRematerialization) {
  const WithBackend on_xla("backend=xla hardware=cpu");
  const auto working_bytes = [](const std::string& policy) {
    const Config config = config_of(
        tiny("base_num_decoder_layers=32 per_device_batch_size=32 remat_policy=" + policy) +
        backend_keys());
    const std::unique_ptr<Backend> backend = test_backend(config);
    return TrainingPlan(programs_of(config, backend->target()), *backend,
                        backend->available_bytes())
        .training->executable->workspace()
        .bytes;
  };
  EXPECT_LT(3 * working_bytes("full"), working_bytes("none"));
}

TEST_F(XlaRuns, OffloadingAndMeshesKeepBFloat16Losses) {
  const WithBackend on_xla("backend=xla hardware=cpu");
  const auto losses = [](const std::string& more) {
    Trainee trainee(
        tiny("dtype=bfloat16 logits_via_embedding=true gradient_accumulation_steps=2 "
             "mu_dtype=bfloat16 " +
             more));
    Values found;
    for (int step = 0; step < 6; ++step)
      found.push_back(static_cast<float>(
          train_step(trainee.learner, batch_of({8, {{1, 2, 3, 4, 5, 6}, {9, 8, 7, 6, 5}}}, 16),
                     step)[metric::kLoss]));
    return found;
  };
  const Values alone = losses("per_device_batch_size=4");
  EXPECT_LT(alone.back(), 0.95 * alone.front());
  EXPECT_LT(relative_error(losses("cpu_device_count=8 per_device_batch_size=0.5 "
                                  "ici_pipeline_parallelism=2 ici_context_parallelism=2 "
                                  "context_parallel_strategy=ring remat_policy=minimal_offloaded "
                                  "logits_dot_in_fp32=true"),
                           alone),
            0.01);
}

TEST(XlaPrograms, DoNotGrowWithDepth) {
  const auto lines = [](const std::string& layers) {
    const StepPrograms programs =
        programs_of(config_of(tiny("base_num_decoder_layers=" + layers)), {.has_bfloat16 = true});
    return split(xla::print_module(xla::lower(programs.training(2, {}), {}).program, {}), '\n')
        .size();
  };
  EXPECT_EQ(lines("3"), lines("80"));
}

TEST(XlaPrograms, OfFormatVersionOneAreRead) {
  const xla::ProgramFile file =
      xla::ProgramFile::read(source_path("tests/fixtures/program-v1.weft"));
  EXPECT_EQ(file.devices, "1 x cpu");
  EXPECT_EQ(file.config.at("decoder_block"), "\"simple\"");
  const TempDir dir;
  EXPECT_THAT(error_of([&] { xla::ProgramFile::read(dir.write("new", "weft program 2 0\n")); }),
              mentions("version 2", "newer Weft"));

  SKIP_WITHOUT_PLUGIN("cpu");
  const std::string train =
      "train " + source_path("tests/fixtures/program-v1.yml") + " metrics_file=" + dir.path();
  const Outcome loaded = run_weft(train + "loaded backend=xla compiled_trainstep_file=" +
                                  source_path("tests/fixtures/program-v1.weft"));
  ASSERT_EQ(loaded.status, 0) << loaded.err;
  ASSERT_EQ(run_weft(train + "cpu").status, 0);
  EXPECT_NEAR(json_lines(dir.path("loaded")).back()["learning/loss"],
              json_lines(dir.path("cpu")).back()["learning/loss"], 1e-5);
}

using DocumentBound = TextRun;

TEST_F(DocumentBound, IsChosenForANewRunAndKeptOnResuming) {
  const auto settled = [&](const std::string& name, bool is_needed) {
    Config config = config_of(command(name).substr(std::string("train").size()));
    settle_document_bound(config, is_needed, find_checkpoints(config, Job::kTrain).resumed);
    return config.integer("max_segments_per_seq");
  };
  EXPECT_EQ(settled("new", true), kChosenMaxDocuments);
  EXPECT_EQ(settled("new", false), -1);
  train("open", "steps=2");
  EXPECT_EQ(settled("open", true), -1);
  train("bounded", "steps=2 max_segments_per_seq=32");
  EXPECT_EQ(settled("bounded", false), kChosenMaxDocuments);
}

TEST_F(DocumentBound, RefusesARowThatTheKernelWouldMisread) {
  Batch batch = batch_of({{{1, 2}, {3, 4}}, {{5, 6, 7}}}, 6);
  const auto refusal = [&](int64_t most) {
    return error_of([&] { require_packed_rows(batch, most); });
  };
  EXPECT_EQ(refusal(2), "no error");
  EXPECT_THAT(refusal(1), mentions("row 0", "max_segments_per_seq"));
  batch.field(Batch::kSegments)[11] = 1;
  EXPECT_THAT(refusal(2), HasSubstr("row 1"));
}

}  // namespace
}  // namespace weft::testing
