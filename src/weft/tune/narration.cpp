#include "weft/tune/narration.h"

#include "weft/base/arithmetic.h"
#include "weft/base/log.h"
#include "weft/base/shell.h"
#include "weft/base/utf8.h"
#include "weft/config/fine_tuning.h"
#include "weft/models/accounting.h"
#include "weft/tune/task.h"

namespace weft::tune {
namespace {

constexpr size_t kLabelWidth = 10;
constexpr size_t kTextWidth = 79 - kLabelWidth;

// Beside a label, in as many lines as it takes.
void log_entry(LogLevel level, std::string_view label, const Strings& words) {
  Strings lines = {""};
  for (const std::string& word : words) {
    if (!lines.back().empty() && character_count(lines.back() + word) >= kTextWidth)
      lines.emplace_back();
    lines.back() += lines.back().empty() ? word : ' ' + word;
  }
  for (const std::string& line : lines)
    log_line(level, fmt::format("{:{}}{}", std::exchange(label, ""), kLabelWidth, line));
}

void log_sentence(std::string_view label, const std::string& text) {
  log_entry(LogLevel::kInfo, label, split(to_valid_utf8(text), ' '));
}

// In two lines or so. A model may write anything, and none of it may steer the terminal.
void log_sample(std::string_view label, const std::string& whole) {
  std::string text = to_valid_utf8(whole);
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  constexpr size_t kMostBytes = 2 * kTextWidth - 20;
  if (text.size() > kMostBytes) text = text.substr(0, character_start(text, kMostBytes)) + "...";
  Strings words = split(text, ' ');
  std::erase(words, "");
  log_entry(LogLevel::kResult, label, words);
}

std::string round_count(double count) {
  if (count >= 1e9) return fmt::format("{:.3g}B", count / 1e9);
  return count >= 1e6 ? fmt::format("{:.3g}M", count / 1e6) : fmt::format("{:.0f}", count);
}

std::string describe_data(const Config& config, const DataFacts& data) {
  const char* unit = !reads_examples(config) ? "documents" : "examples";
  const char* about = data.is_exact ? "" : "about ";
  std::string trained = fmt::format("{}{} {} ({} tokens) to train on", about,
                                    round_count(data.examples), unit, round_count(data.tokens));
  if (config.integer("eval_interval") <= 0) return trained + ", and none for validation";
  if (config.real("validation_fraction") == 0) return trained;
  return data.is_exact ? fmt::format("{}, and {} held out", trained, round_count(data.held_out))
                       : fmt::format("{}, and {:g}% held out", trained,
                                     100 * config.real("validation_fraction"));
}

std::string describe_method(const JobSpec& spec) {
  const Config& config = spec.config;
  const char* method = !config.flag("lora.enable_lora")                     ? "full tuning"
                       : config.origin("lora.lora_weight_qtype").is_changed ? "QLoRA"
                                                                            : "LoRA";
  return fmt::format("{} of {} parameters, for {} steps on {} {} device(s)", method,
                     round_count(static_cast<double>(count_optimized_parameters(spec.step->model))),
                     config.integer("steps"), config.integer("num_target_devices"),
                     spec.opened_devices.are_accelerators() ? "accelerator" : "CPU");
}

void log_figures(const Json& before, const Json& after) {
  struct Figure {
    const char* name;
    const char* label;
    bool is_share;
  };
  constexpr std::array<Figure, 6> kFigures = {{{"loss", "loss", false},
                                               {"token_accuracy", "token accuracy", true},
                                               {"exact_match", "exact match", true},
                                               {"chosen_is_likelier", "chosen is likelier", true},
                                               {"reward_accuracy", "reward accuracy", true},
                                               {"reward_margin", "reward margin", false}}};
  log_result("\n{:20}{:>10}{:>10}", "Validation", "before", "after");
  for (const Figure& figure : kFigures) {
    const auto cell = [&](const Json& scores) {
      const Json value = scores.value(figure.name, Json());
      if (!value.is_number()) return std::string("-");
      return figure.is_share ? fmt::format("{:.1f}%", 100 * value.get<double>())
                             : fmt::format("{:.3f}", value.get<double>());
    };
    if (after.contains(figure.name))
      log_result("  {:18}{:>10}{:>10}", figure.label, cell(before), cell(after));
  }
}

}  // namespace

void announce(const Request& request, const JobSpec& spec, const std::optional<DataFacts>& data,
              const Strings& keys) {
  log_sentence("Task", describe_task(spec.config));
  if (data) log_sentence("Data", describe_data(spec.config, *data));
  log_sentence("Method", describe_method(spec));
  log_entry(LogLevel::kInfo, "Keys", keys);
  log_sentence(
      "", fmt::format("(To change one, add it to the command. The run is in {}.)", request.folder));
  log_info("");
}

ProgressLog::ProgressLog(const Config& config)
    : steps_(config.integer("steps")),
      period_(config.integer("eval_interval") > 0 ? 0 : ceil_div(steps_, 6)),
      observer_([this](int64_t step, std::string_view line) { note(step, parse_json(line)); }) {}

void ProgressLog::note(int64_t step, const Json& record) {
  constexpr double kLongestSilence = 60;
  const auto number = [&](const char* name) {
    return record.at(name).is_number() ? record.at(name).get<double>() : NAN;
  };
  std::string validation;
  if (record.contains("eval/avg_loss")) {
    validation = fmt::format("   validation loss {:.4f}", number("eval/avg_loss"));
  } else if (record.contains("learning/loss")) {
    losses_ += number("learning/loss");
    ++counted_;
    const bool is_due = period_ > 0 && ((step + 1) % period_ == 0 || step + 1 == steps_);
    if (!is_due && (has_status_line() || since_line_.seconds() < kLongestSilence)) return;
  } else {
    return;
  }
  const std::string steps = std::to_string(std::max(steps_, step + 1));
  const std::string training = counted_ == 0 ? ""
                                             : fmt::format("   training loss {:.4f}",
                                                           losses_ / static_cast<double>(counted_));
  log_info("step {:{}}/{}{}{}", step + 1, steps.size(), steps, training, validation);
  losses_ = 0;
  counted_ = 0;
  since_line_ = Stopwatch();
}

void conclude(const Request& request, const Json& summary, double seconds) {
  const Json& before = summary.at("before");
  const Json& after = summary.at("after");
  if (!after.empty()) log_figures(before, after);
  for (const Json& sample : summary.at("samples")) {
    log_result("");
    for (const auto& [name, label] : {std::pair("prompt", "Prompt"),
                                      {"before", "Before"},
                                      {"after", "After"},
                                      {"reference", "Expected"}}) {
      if (sample.value(name, Json()).is_string()) log_sample(label, sample.at(name));
    }
  }
  if (before.contains("loss") && after.contains("loss") && !(after.at("loss") < before.at("loss")))
    log_warning("the validation loss did not fall; try a lower learning_rate, or more data");

  const std::string run = shell_quoted(request.folder);
  log_result("\nDone in {}. {} is the model of step {}{}. Next:", format_duration(seconds), run,
             summary.at("step").get<int64_t>() + 1, summary.at("is_best") ? ", the best" : "");
  log_result("  weft {}", summary.at("chats") ? "chat " + run : "decode " + run + " prompt='...'");
  log_result("  weft convert {} {}", run, shell_quoted(base_name(request.folder) + ".gguf"));
}

}  // namespace weft::tune
