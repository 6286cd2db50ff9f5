#include "weft/job/job_spec.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <filesystem>

#include "support/text_run.h"
#include "weft/checkpoint/directory.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/data.h"
#include "weft/job/options/run_state.h"

namespace weft::testing {
namespace {

// Counts how often any process opens a file, wherever that is moved.
class OpenCounter {
 public:
  // The kernel merges an event with an equal one before it, which the closes keep apart.
  explicit OpenCounter(const std::string& path) : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
    EXPECT_GE(inotify_add_watch(events_, path.c_str(), IN_OPEN | IN_CLOSE), 0) << path;
  }
  OpenCounter(const OpenCounter&) = delete;
  OpenCounter& operator=(const OpenCounter&) = delete;
  ~OpenCounter() { close(events_); }

  // Since it was last asked.
  int opens() const {
    int count = 0;
    for (inotify_event event = {}; read(events_, &event, sizeof(event)) > 0;)
      count += (event.mask & IN_OPEN) != 0 ? 1 : 0;
    return count;
  }

 private:
  int events_;
};

class ResolvedJob : public TextRun {
 protected:
  // That of command(), after a file.
  Strings arguments(const std::string& file, const std::string& name,
                    const std::string& more) const {
    Strings all = words(command(name, more));
    all[0] = file;
    return all;
  }
};

TEST_F(ResolvedJob, ALoraResumeOpensItsFileAndEachManifestOnce) {
  train("base", "steps=1");
  const std::string parent = dir_.write("parent.yml", "lora:\n  lora_rank: 2\n  lora_alpha: 2\n");
  const std::string file = dir_.write(
      "run.yml", "base_config: parent.yml\nload_parameters_path: " + dir_.path("base") + '\n');
  const auto tune = [&](const std::string& steps) {
    const Outcome outcome = run_weft("train " + join(arguments(file, "tuned", steps), " "));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.err;
  };
  const OpenCounter yaml(file);
  const OpenCounter parent_yaml(parent);
  const OpenCounter base(checkpoints("base") + "0/manifest.json");
  tune("steps=2");
  EXPECT_EQ(yaml.opens(), 1);
  EXPECT_EQ(parent_yaml.opens(), 1);
  EXPECT_EQ(base.opens(), 1);

  // As after a kill, the newest was saved by the clock, and so the next save removes it.
  write_file(checkpoints("tuned") + "1/" + kClockMark, "");
  const OpenCounter own(checkpoints("tuned") + "1/manifest.json");
  EXPECT_THAT(tune("steps=3"), HasSubstr("resuming at step 2"));
  EXPECT_FALSE(path_exists(checkpoints("tuned") + '1'));
  EXPECT_EQ(yaml.opens(), 1);
  EXPECT_EQ(parent_yaml.opens(), 1);
  EXPECT_EQ(base.opens(), 1);
  EXPECT_EQ(own.opens(), 1);
}

TEST_F(ResolvedJob, ARunDoesNotGoOnFromAStaleCheckpoint) {
  const std::string file = dir_.write("run.yml", "backend: cpu\nlog_config: false\n");
  const auto resolve = [&] { return resolve_job({arguments(file, "run", "")}, Job::kTrain); };
  const auto first_step = [](const JobSpec& spec) {
    const Config& config = spec.config;
    Runtime runtime = open_runtime(spec);
    Learner learner(spec.step.value(), runtime);
    const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
    const std::unique_ptr<BatchSource> data =
        make_source(data_options(config, Split::kTrain), tokenizer);
    return RunState(run_state_options(config), starting_point(config, spec.checkpoints),
                    Processes::alone(), learner, learner.optimizer_slots(), *data, tokenizer)
        .next_step();
  };
  for (const int steps : {1, 2}) {
    const JobSpec early = resolve();
    train("run", fmt::format("steps={}", steps));
    EXPECT_THAT(error_of([&] { first_step(early); }), mentions("changed", "start the job again"));
    EXPECT_EQ(first_step(resolve()), steps);
  }
}

TEST_F(ResolvedJob, BindsToFewerDevicesWithoutItsFiles) {
  train("base", "steps=1 rope_max_timescale=500");
  const std::string file =
      dir_.write("run.yml", "backend: cpu\ncpu_device_count: 8\nici_tensor_parallelism: 2\n");
  const JobSpec spec = resolve_job(
      {arguments(file, "run", "log_config=false load_parameters_path=" + dir_.path("base"))},
      Job::kTrain);
  std::filesystem::remove(file);
  std::filesystem::remove_all(dir_.path("base"));

  const JobSpec smaller = bind(spec, {.devices = 4});
  EXPECT_EQ(smaller.config.value("ici_mesh"), Json({{"fsdp", 2}, {"tensor", 2}}));
  EXPECT_EQ(smaller.config.integer("global_batch_size_to_train_on"), 8);
  EXPECT_EQ(smaller.config.real("rope_max_timescale"), 500);
  EXPECT_EQ(bind(smaller, {.devices = 8}).config.to_json(), spec.config.to_json());
  EXPECT_EQ(bind(spec, {.devices = 6, .processes = 3}).config.integer("cpu_device_count"), 2);
  EXPECT_THAT(error_of([&] { bind(spec, {.devices = 3}); }),
              mentions("ici_tensor_parallelism=2", "run.yml:3", "3 devices"));
}

}  // namespace
}  // namespace weft::testing
