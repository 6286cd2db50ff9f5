#include "weft/metrics/wandb.h"

#include <algorithm>
#include <utility>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/shell.h"
#include "weft/io/builtin.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

class MissingWandb : public Error {
 public:
  using Error::Error;
};

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// WANDB_RUN_ID is the client's own way to name a run, and wins.
std::string earlier_wandb_id(const std::string& path, int64_t first_step) {
  constexpr int64_t kMaxBytes = 1024;
  if (first_step == 0 || path.empty() || environment_variable("WANDB_RUN_ID") || !is_file(path))
    return "";
  return std::string(trim(read_text_file(path, kMaxBytes)));
}

}  // namespace

WandbRun::WandbRun(WandbOptions options)
    : options_(std::move(options)),
      python_(environment_variable("WEFT_PYTHON").value_or("python3")) {
  try {
    client_.emplace(Strings{python_, "-c", std::string(builtin_file("wandb_client.py").value())});
  } catch (const Error& error) {
    fail("enable_wandb needs Python: {}. Set WEFT_PYTHON to an interpreter that has wandb",
         error.what());
  }
  try {
    reply_at_start();
  } catch (const MissingWandb&) {
    fail(
        "enable_wandb needs W&B's client, which {0} lacks. Run `{0} -m pip install wandb`, or set "
        "WEFT_PYTHON to an interpreter that has it",
        shell_quoted(python_));
  } catch (const Error& error) {
    fail(
        "enable_wandb: W&B's client, in {}, could not log in: {}\nRun `wandb login` or set "
        "WANDB_API_KEY. WANDB_MODE=offline records the run for a later upload",
        python_, error.what());
  }
}

WandbRun::~WandbRun() { end(1); }

std::optional<Json> WandbRun::reply_within(double seconds) {
  const std::optional<std::string> line = client_.value().receive(seconds);
  if (!line) return std::nullopt;
  Json reply = parse_json(*line);
  if (!reply.contains("error")) return reply;
  if (reply["is_missing"] == true) throw MissingWandb("wandb is not installed");
  throw Error(reply["error"].get<std::string>());
}

Json WandbRun::reply_at_start() {
  // Longer than the client's own limits, and shorter than other ranks wait by default.
  constexpr double kSeconds = 240;
  std::optional<Json> reply = reply_within(kSeconds);
  if (!reply) fail("it gave no answer in {} seconds", kSeconds);
  return std::move(*reply);
}

void WandbRun::start(int64_t first_step) {
  if (!options_.folder.empty()) make_directories(options_.folder);
  const std::string earlier_id = earlier_wandb_id(options_.id_path, first_step);
  client_.value().send(dump_json({{"project", text_or_null(options_.project)},
                                  {"name", text_or_null(options_.name)},
                                  {"id", text_or_null(earlier_id)},
                                  {"dir", text_or_null(options_.folder)},
                                  {"config", options_.config}}));
  const Json run =
      with_context([&] { return reply_at_start(); }, "enable_wandb: W&B could not start the run");
  is_running_ = true;
  if (run.empty()) return;  // WANDB_MODE=disabled.
  files_ = run["folder"];
  if (const std::string id = run["id"]; !options_.id_path.empty() && id != earlier_id)
    replace_file(options_.id_path, id + '\n');
  if (const std::string url = run["url"]; !url.empty()) {
    log_info("W&B: {}", url);
  } else {
    log_info("W&B is offline; to upload this run: wandb sync {}", shell_quoted(files_));
  }
  observer_.emplace([this](int64_t /*step*/, std::string_view line) { add(line); });
}

void WandbRun::add(std::string_view line) {
  constexpr size_t kMaxHeldBytes = 64 << 20;
  if (!is_running_) return;
  if (client_.value().send(line)) {
    if (client_.value().held_bytes() > kMaxHeldBytes) give_up("it no longer takes metrics");
    return;
  }
  try {
    reply_within(1);
    give_up("its process has ended");
  } catch (const Error& error) {
    give_up(error.what());
  }
}

void WandbRun::finish(int signal) {
  constexpr int kKilled = 255;  // What the client reports of a script that was interrupted.
  end(signal == 0 ? 0 : kKilled);
}

void WandbRun::end(int exit_code) {
  constexpr double kQuietSeconds = 5;
  if (!is_running_) return;
  const double limit = options_.finish_seconds;
  try {
    client_.value().send(dump_json({{"exit_code", exit_code}}));
    bool is_done = reply_within(std::min(limit, kQuietSeconds)).has_value();
    if (!is_done && limit > kQuietSeconds) {
      log_info("waiting up to {} seconds for W&B to finish uploading", limit);
      is_done = reply_within(limit - kQuietSeconds).has_value();
    }
    if (!is_done) fail("it did not finish in {} seconds", limit);
  } catch (const Error& error) {
    give_up(error.what());
  }
  is_running_ = false;
}

void WandbRun::give_up(std::string_view reason) {
  is_running_ = false;
  log_warning(
      "W&B's client has failed, so its run is incomplete: {}{}", reason,
      files_.empty() ? "" : ". To upload what it recorded: wandb sync " + shell_quoted(files_));
}

}  // namespace weft
