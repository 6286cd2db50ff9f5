#pragma once

#include <optional>
#include <string>

#include "weft/io/json.h"
#include "weft/metrics/helper_process.h"
#include "weft/metrics/observer.h"

namespace weft {

struct WandbOptions {
  std::string project;
  std::string name;     // Empty: W&B makes one up.
  std::string folder;   // For the client's files. Empty: where its own settings say.
  std::string id_path;  // Where a run that may be resumed keeps its id in W&B; or empty.
  Json config;
  double finish_seconds = 120;  // How long the last uploads may take.
};

// A run in Weights & Biases, through its official client in a child interpreter. Once the run has
// started, a client that fails or stalls costs only a warning.
class WandbRun {
 public:
  // Throws if the client is missing or cannot log in.
  explicit WandbRun(WandbOptions options);
  WandbRun(const WandbRun&) = delete;
  // Marks the run as failed, unless it was finished.
  ~WandbRun();

  // From now on it gets the records of this thread's training. After step 0 it continues the run
  // that id_path names. Throws if W&B refuses.
  void start(int64_t first_step);
  // `signal` is the one that stopped the training, or 0.
  void finish(int signal);

 private:
  // Throws the client's error. Nothing if the time passes first.
  std::optional<Json> reply_within(double seconds);
  Json reply_at_start();
  void add(std::string_view line);
  void end(int exit_code);
  void give_up(std::string_view reason);

  WandbOptions options_;
  std::string python_;
  std::optional<HelperProcess> client_;
  std::string files_;  // The folder from which `wandb sync` would upload the run.
  bool is_running_ = false;
  std::optional<MetricsObserver> observer_;
};

}  // namespace weft
