#include "weft/metrics/sinks.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/lines.h"
#include "weft/io/paths.h"
#include "weft/metrics/history.h"

namespace weft {
namespace {

// A line that a kill cut short does not parse, and goes too.
std::string lines_before(const std::string& path, int64_t first_step) {
  std::string kept;
  if (first_step == 0 || !is_file(path)) return kept;
  for_each_line(path, [&](const Line& line) {
    const Json values = parse_metrics_line(line.text);
    if (values.contains("step") && values["step"] < first_step) kept.append(line.text) += '\n';
    return true;
  });
  return kept;
}

void try_to_flush(MetricsSink& sink) {
  try {
    sink.flush();
  } catch (const Error& error) {
    log_warning("the metrics are held back: {}", error.what());
  }
}

class LocalFile final : public MetricsSink {
 public:
  LocalFile(const std::string& path, int64_t first_step) {
    make_directories(parent_of(path));
    if (is_file(path) && !path.starts_with("/dev/"))
      replace_file(canonical_path(path), lines_before(path, first_step));
    file_ = File::append_to(path);
  }

  void add(int64_t /*step*/, const std::string& line) override { file_->write(line); }

 private:
  std::optional<File> file_;
};

// An object cannot grow, so it is written anew: the more rarely, the larger it is.
class RemoteFile final : public MetricsSink {
 public:
  RemoteFile(std::string path, int64_t first_step)
      : path_(std::move(path)), lines_(lines_before(path_, first_step)) {
    write_file(path_, lines_);
  }

  void add(int64_t /*step*/, const std::string& line) override {
    lines_ += line;
    has_news_ = true;
    if (since_write_.seconds() > 30 + static_cast<double>(lines_.size()) / 1e6) try_to_flush(*this);
  }

  void flush() override {
    since_write_ = Stopwatch();
    if (has_news_) write_file(path_, lines_);
    has_news_ = false;
  }

 private:
  std::string path_;
  std::string lines_;
  bool has_news_ = false;
  Stopwatch since_write_;
};

// MaxText's files, one for each period of steps.
class PeriodFiles final : public MetricsSink {
 public:
  PeriodFiles(std::string folder, int64_t period, int64_t first_step)
      : folder_(std::move(folder)), period_(period) {
    require_writable(folder_);
    std::string earlier_run;
    for (const std::string& name : list_directory(folder_)) {
      const Strings parts = split(name.substr(0, name.rfind('.')), '_');
      const auto first = parts.size() == 6 ? parse_integer(parts[2]) : std::nullopt;
      const auto last = parts.size() == 6 ? parse_integer(parts[5]) : std::nullopt;
      if (!first || !last || *last < first_step ||
          path_of(*first, *last) != join_path(folder_, name))
        continue;
      if (first_step == 0) {
        if (earlier_run.empty())
          make_directories(earlier_run = free_name_beside(join_path(folder_, "earlier")));
        copy_file(path_of(*first, *last), join_path(earlier_run, name));
      } else if (*first < first_step) {
        replace_file(path_of(*first, first_step - 1),
                     lines_before(path_of(*first, *last), first_step));
      }
      remove_file(path_of(*first, *last));
    }
  }

  // A step's evaluation follows it, so a period ends when the next begins.
  void add(int64_t step, const std::string& line) override {
    if (step != last_ && period_ > 0 && step % period_ == 0) try_to_flush(*this);
    if (lines_.empty()) first_ = step;
    last_ = step;
    lines_ += line;
  }

  void flush() override {
    if (!lines_.empty()) replace_file(path_of(first_, last_), lines_);
    lines_.clear();
  }

 private:
  std::string path_of(int64_t first, int64_t last) const {
    return join_path(folder_, fmt::format("metrics_step_{:06}_to_step_{:06}.txt", first, last));
  }

  std::string folder_;
  int64_t period_;
  int64_t first_ = 0;
  int64_t last_ = -1;
  std::string lines_;
};

}  // namespace

std::vector<std::unique_ptr<MetricsSink>> open_sinks(const SinkOptions& options,
                                                     const std::string& run_name,
                                                     int64_t first_step) {
  std::vector<std::unique_ptr<MetricsSink>> sinks;
  const std::string& path = options.file;
  const bool is_own = options.last_writer == run_name;
  const int64_t kept_steps = is_own || options.continues_other_run ? first_step : 0;
  if (!options.last_writer.empty() && (!is_own || first_step == 0)) set_aside(path);
  if (is_remote(path)) {
    sinks.push_back(std::make_unique<RemoteFile>(path, kept_steps));
  } else if (!path.empty()) {
    sinks.push_back(std::make_unique<LocalFile>(path, kept_steps));
  }
  if (!options.folder.empty())
    sinks.push_back(std::make_unique<PeriodFiles>(options.folder, options.period, first_step));
  return sinks;
}

std::string run_of_metrics_file(const std::string& path) {
  if (path.empty() || path.starts_with("/dev/") || !is_file(path)) return "";
  std::string run;
  bool was_torn = false;
  try {
    for_each_line(path, [&](const Line& line) {
      if (trim(line.text).empty()) return true;
      const Json values = parse_metrics_line(line.text);
      const bool has_metric = line.text.find("\"learning/") != std::string_view::npos ||
                              line.text.find("\"eval/") != std::string_view::npos;
      // A kill or a full disk may have cut the last line short.
      const bool is_torn =
          values.is_discarded() && line.text.starts_with('{') && (has_metric || !run.empty());
      if (was_torn || !(is_torn || (has_metric && values.contains("step"))))
        fail("line {} is not one of metrics", line.number);
      was_torn = is_torn;
      if (values.contains("run_name") && values["run_name"].is_string()) run = values["run_name"];
      return true;
    });
  } catch (const Error& error) {
    fail("metrics_file={} would replace a file that holds something else ({}); name a new file",
         path, error.what());
  }
  return run;
}

std::string free_name_beside(const std::string& path) {
  for (int64_t number = 1;; ++number) {
    if (std::string name = fmt::format("{}.{}", path, number); !path_exists(name)) return name;
  }
}

void set_aside(const std::string& path) {
  const std::string kept = free_name_beside(path);
  copy_file(path, kept);
  log_info("what {} held is kept as {}", path, kept);
}

}  // namespace weft
