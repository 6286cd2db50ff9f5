#include "weft/bench/sweep.h"

#include <fmt/chrono.h>
#include <filesystem>
#include <mutex>
#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/progress.h"
#include "weft/base/stop_signal.h"
#include "weft/base/stopwatch.h"
#include "weft/base/threads.h"
#include "weft/base/worker.h"
#include "weft/bench/bigquery.h"
#include "weft/bench/launch.h"
#include "weft/bench/listing.h"
#include "weft/bench/summary.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft::bench {
namespace {

// A launcher may start a case in another folder.
Launch launch_of(const Recipe& recipe, const Case& own, const SweepOptions& options,
                 const std::string& sweep) {
  const auto below = [&](const std::string& folder) {
    return join_path(is_remote(folder) ? folder : std::filesystem::absolute(folder).string(),
                     sweep);
  };
  const std::string& base = recipe.base_output_directory;
  return {recipe, own, below(options.output), below(base.empty() ? options.output : base)};
}

File lock_recipe(const Recipe& recipe, const std::string& output) {
  require_local(output);
  make_directories(output);
  File lock = File::append_to(join_path(output, recipe.name + ".lock"));
  if (!lock.try_lock())
    fail("another `weft bench` is running {} in {}; wait for it, or give another --output",
         recipe.name, output);
  return lock;
}

class Runner {
 public:
  Runner(const Recipe& recipe, const SweepOptions& options)
      : recipe_(recipe),
        options_(options),
        lock_(lock_recipe(recipe, options.output)),
        store_(options.database) {
    for (const Case& own : recipe.cases)
      fingerprints_.push_back(launch_of(recipe, own, options, "").fingerprint());
    choose_sweep();
    std::map<std::string, std::optional<Result>> earlier;
    for (const Result& result : store_.results(sweep_.id)) earlier[result.fingerprint] = result;
    for (const std::string& fingerprint : fingerprints_)
      done_ += results_.emplace_back(earlier[fingerprint]) ? 1 : 0;
  }

  std::vector<Result> run() {
    const std::string folder = join_path(options_.output, sweep_.id);
    log_info("{}: {} cases{}, with logs in {}", recipe_.name, results_.size(),
             done_ > 0 ? fmt::format(", of which {} have run", done_) : "", folder);
    make_directories(folder);
    store_.save(sweep_);
    for_each_on_threads(std::ssize(results_), recipe_.concurrency, [&](int64_t index) {
      if (!results_[index] && StopSignal::received() == 0) run_case(index);
    });
    set_status_line("");
    sweep_.is_finished = done_ == std::ssize(results_);
    store_.save(sweep_);
    if (recipe_.bigquery) finish_uploads();

    std::vector<Result> finished;
    for (size_t i = 0; i < results_.size(); ++i) {
      std::optional<Result>& result = results_[i];
      if (!result) continue;
      result->is_quarantined = recipe_.cases[i].is_quarantined;
      result->labels = recipe_.cases[i].labels;
      finished.push_back(std::move(*result));
    }
    return finished;
  }

 private:
  void choose_sweep() {
    using Resuming = SweepOptions::Resuming;
    const std::string fingerprint = to_hex(checksum(join(fingerprints_, "")));
    const std::optional<Sweep> newest = store_.newest_sweep(recipe_.name);
    const bool resumes = newest && (options_.resuming == Resuming::kAlways ||
                                    (options_.resuming == Resuming::kIfUnfinished &&
                                     !newest->is_finished && newest->fingerprint == fingerprint));
    sweep_ = {resumes ? newest->id
                      : fmt::format("{}-{:%Y%m%d-%H%M%S}-{}", recipe_.name,
                                    fmt::gmtime(std::time(nullptr)), random_digits(4)),
              recipe_.name, fingerprint};
  }

  void run_case(int64_t index) {
    const Case& own = recipe_.cases[index];
    const Launch launch = launch_of(recipe_, own, options_, sweep_.id);
    const Stopwatch clock;
    std::unique_lock lock(mutex_);
    running_.insert(own.name);
    show_progress();
    lock.unlock();
    const std::optional<Outcome> outcome = run_stages(launch);
    if (!outcome) return;
    const Result result = {
        recipe_.name,       own.name,        fingerprints_[index],
        own.is_quarantined, clock.seconds(), summary_row(launch, *outcome, sweep_.id),
        own.labels};
    lock.lock();
    store_.add(result, recipe_.bigquery);
    results_[index] = result;
    running_.erase(own.name);
    const bool names_owner = !result.is_success() && !own.labels.owner.empty();
    log_result("[{}/{}] {}{} in {}: {}", ++done_, results_.size(), own.name,
               names_owner ? fmt::format(" (owner: {})", own.labels.owner) : "",
               format_duration(result.seconds), describe(result));
    show_progress();
    if (recipe_.bigquery) uploader_.submit([this] { upload(); });
  }

  void show_progress() const {
    const double fraction = static_cast<double>(done_) / static_cast<double>(results_.size());
    set_status_line(fmt::format("{} {}/{}  running {}", draw_bar(fraction), done_, results_.size(),
                                join({running_.begin(), running_.end()}, ", ")));
  }

  // After a failure it waits for the end of the sweep, where it tries once more.
  void upload() {
    if (is_upload_failing_) return;
    try {
      const UploadCounts counts = upload_queued(Store(options_.database));
      sent_ += counts.sent;
      is_upload_failing_ = counts.sent == 0 && counts.left > 0;
    } catch (const Error& error) {
      log_warning("{}", error.what());
      is_upload_failing_ = true;
    }
    tried_at_ = clock_.seconds();
  }

  void finish_uploads() {
    const double now = clock_.seconds();
    uploader_
        .submit([this, now] {
          is_upload_failing_ = is_upload_failing_ && tried_at_ > now;
          if (StopSignal::received() == 0) upload();
        })
        .wait();
    log_info("sent {} row(s) to BigQuery", sent_);
    if (const size_t left = store_.queued_uploads().size(); left > 0)
      log_warning("{} row(s) stay queued; send them with `weft bench upload --db {}`", left,
                  options_.database);
  }

  const Recipe& recipe_;
  const SweepOptions& options_;
  File lock_;
  Store store_;
  Sweep sweep_;
  Strings fingerprints_;
  Stopwatch clock_;

  std::mutex mutex_;  // For the store, and these.
  std::vector<std::optional<Result>> results_;
  int64_t done_ = 0;
  std::set<std::string> running_;

  // The uploader's own.
  int64_t sent_ = 0;
  bool is_upload_failing_ = false;
  double tried_at_ = 0;
  Worker uploader_;
};

}  // namespace

std::string describe_sweep(const Recipe& recipe, const SweepOptions& options) {
  Strings lines;
  for (const Case& own : recipe.cases) {
    const Launch launch = launch_of(recipe, own, options, recipe.name);
    lines.push_back("# " + own.name + (own.is_quarantined ? " (quarantined)" : ""));
    for (const auto& [name, text] : own.labels.texts())
      lines.push_back(fmt::format("#   {}: {}", name, text));
    for (const std::string& stage : recipe.stages)
      lines.push_back(recipe.launcher == "jobset" ? "---\n" + jobset_manifest(launch)
                                                  : launch.command(stage).to_string());
  }
  return join(lines, "\n");
}

std::vector<Result> run_sweep(const Recipe& recipe, const SweepOptions& options) {
  return Runner(recipe, options).run();
}

}  // namespace weft::bench
