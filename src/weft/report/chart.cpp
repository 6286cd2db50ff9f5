#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "weft/report/html.h"

namespace weft::report {
namespace {

constexpr double kWidth = 440;
constexpr double kHeight = 230;
constexpr double kLeft = 52;
constexpr double kRight = kWidth - 16;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 34;
constexpr int kColumns = 400;
constexpr int kProbes = 50;
constexpr size_t kMostDots = 40;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Range {
  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  double share(double value) const { return (value - low) / (high - low); }

  double low = kInfinity;
  double high = -kInfinity;
};

// The points that fall in one column.
struct Column {
  double step() const { return step_sum / count; }
  double mean() const { return sum / count; }

  double count = 0;
  double step_sum = 0;
  double sum = 0;
  Range values;
  bool has_fault = false;  // A value that is not finite.
};

// Up to eight round numbers.
std::vector<double> ticks(const Range& range, double least_gap) {
  const double rough = std::max(least_gap, (range.high - range.low) / 7);
  double gap = std::pow(10, std::floor(std::log10(rough)));
  gap *= rough > 5 * gap ? 10 : rough > 2 * gap ? 5 : rough > gap ? 2 : 1;
  std::vector<double> values;
  for (int64_t i = std::llround(std::ceil(range.low / gap));
       static_cast<double>(i) * gap <= range.high; ++i)
    values.push_back(static_cast<double>(i) * gap);
  return values;
}

// Round numbers within a range of logarithms: powers of ten, and where those are few, others.
std::vector<double> log_ticks(const Range& range) {
  const double decades = range.high - range.low;
  if (decades < 1) return ticks({std::pow(10, range.low), std::pow(10, range.high)}, 0);
  std::vector<double> values;
  if (decades > 2.5) {
    for (const double power : ticks(range, 1)) values.push_back(std::pow(10, power));
    return values;
  }
  for (auto power = static_cast<int>(std::floor(range.low)); power <= range.high; ++power) {
    for (const double digit : {1, 2, 5}) {
      const double place = power + std::log10(digit);
      if (place >= range.low && place <= range.high) values.push_back(std::pow(10, place));
    }
  }
  return values;
}

class Chart {
 public:
  Chart(const std::vector<Line>& lines, const ChartOptions& options, bool is_log)
      : lines_(lines), options_(options), is_log_(is_log) {
    for (const Line& line : lines) {
      if (line.series->steps.empty()) continue;
      steps_.include(static_cast<double>(line.series->steps.front()));
      steps_.include(static_cast<double>(line.series->steps.back()));
    }
    steps_.high = std::max(steps_.high, steps_.low + 1 + steps_.low * 1e-9);
    for (const Line& line : lines) columns_.push_back(columns_of(*line.series));
    if (values_.low > values_.high) values_ = {0, 1};
    if (is_log_) {
      const double room = 0.05 * std::log10(values_.high / values_.low);
      values_ = {std::log10(values_.low) - room, std::log10(values_.high) + room};
      return;
    }
    const double margin = std::max(0.05 * (values_.high - values_.low),
                                   values_.high == 0 ? 0 : 0.005 * std::abs(values_.high));
    values_ = {values_.low < 0 ? values_.low - margin : std::max(0.0, values_.low - margin),
               values_.high + (margin == 0 ? 1 : margin)};
  }

  std::string draw(const std::string& across) const {
    std::string svg = axes(across);
    for (size_t i = 0; i < lines_.size(); ++i)
      svg += fmt::format("<g class=\"c{}{}\">{}{}</g>\n", lines_[i].colour,
                         lines_[i].is_dashed ? " dashed" : "", marks(columns_[i]),
                         options_.marks_lowest ? ring(*lines_[i].series) : "");
    for (int probe = 0; probe < kProbes; ++probe) svg += readings(probe, across);
    return svg;
  }

 private:
  std::vector<Column> columns_of(const Series& series) {
    std::vector<Column> columns(kColumns);
    for (size_t i = 0; i < series.steps.size(); ++i) {
      const auto step = static_cast<double>(series.steps[i]);
      const double value = options_.scale * series.values[i];
      Column& column =
          columns[std::min(kColumns - 1, static_cast<int>(kColumns * steps_.share(step)))];
      if (!std::isfinite(value)) {
        column.has_fault = true;
        continue;
      }
      if (is_log_ && value <= 0) continue;
      ++column.count;
      column.step_sum += step;
      column.sum += value;
      column.values.include(value);
      values_.include(value);
    }
    return columns;
  }

  double x(double step) const { return kLeft + (kRight - kLeft) * steps_.share(step); }
  double y(double value) const {
    return kBottom - (kBottom - kTop) * values_.share(is_log_ ? std::log10(value) : value);
  }

  std::string axes(const std::string& across) const {
    std::string svg;
    for (const double value : is_log_ ? log_ticks(values_) : ticks(values_, 0)) {
      svg += fmt::format(
          R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
          kLeft, y(value), kRight, kLeft - 6, short_number(value));
    }
    const auto label = [](double at, double height, const std::string& text) {
      return fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", at, height,
                         text);
    };
    for (const double step : ticks(steps_, 1))
      svg += label(x(step), kBottom + 16, short_number(step));
    return svg + label((kLeft + kRight) / 2, kHeight - 3, escaped(across));
  }

  std::string marks(const std::vector<Column>& columns) const {
    const auto point = [&](double step, double value) {
      return fmt::format("{:.1f},{:.1f} ", x(step), y(value));
    };
    std::string means;
    std::string highs;
    std::string lows;
    std::string dots;
    std::string faults;
    size_t shown = 0;
    bool is_crowded = false;
    for (int i = 0; i < kColumns; ++i) {
      const Column& column = columns[i];
      if (column.has_fault && (i == 0 || !columns[i - 1].has_fault))
        faults +=
            fmt::format("M{:.1f} {}V{}", kLeft + (kRight - kLeft) * i / kColumns, kTop, kBottom);
      if (column.count == 0) continue;
      is_crowded |= column.count > 1;
      means += point(column.step(), column.mean());
      highs += point(column.step(), column.values.high);
      lows.insert(0, point(column.step(), column.values.low));
      if (++shown <= kMostDots) {
        dots += fmt::format(R"(<circle class="dot" cx="{:.1f}" cy="{:.1f}" r="2.2"/>)",
                            x(column.step()), y(column.mean()));
      }
    }
    return (is_crowded ? R"(<polygon class="band" points=")" + highs + lows + "\"/>" : "") +
           R"(<polyline class="line" points=")" + means + "\"/>" +
           (shown <= kMostDots ? dots : "") +
           (faults.empty() ? "" : R"(<path class="fault" d=")" + faults + "\"/>");
  }

  // The labels of several lines would cover each other.
  std::string ring(const Series& series) const {
    const std::optional<size_t> lowest = lowest_point(series);
    if (!lowest || (is_log_ && series.values[*lowest] <= 0)) return "";
    const double at = x(static_cast<double>(series.steps[*lowest]));
    const double height = y(options_.scale * series.values[*lowest]);
    const std::string label = fmt::format(
        R"(<text x="{:.1f}" y="{:.1f}" text-anchor="middle">best</text>)", at, height - 11);
    return fmt::format(R"(<circle class="best" cx="{:.1f}" cy="{:.1f}" r="5.5"/>{})", at, height,
                       lines_.size() == 1 ? label : "");
  }

  // A strip that shows its first values under the pointer.
  std::string readings(int probe, const std::string& across) const {
    constexpr int kEach = kColumns / kProbes;
    constexpr size_t kLongestName = 60;
    Strings texts;
    for (size_t i = 0; i < lines_.size(); ++i) {
      const auto first = columns_[i].begin() + int64_t{probe} * kEach;
      const auto found =
          std::find_if(first, first + kEach, [](const Column& one) { return one.count > 0; });
      if (found == first + kEach) continue;
      texts.push_back(fmt::format("{}: {} at {} {:.0f}", lines_[i].name.substr(0, kLongestName),
                                  short_number(found->mean()), across, found->step()));
    }
    if (texts.empty()) return "";
    constexpr double kStrip = (kRight - kLeft) / kProbes;
    return fmt::format(
        R"(<rect class="probe" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
        kLeft + probe * kStrip, kTop, kStrip, kBottom - kTop, escaped(join(texts, "\n")));
  }

  const std::vector<Line>& lines_;
  ChartOptions options_;
  bool is_log_;
  Range steps_;
  Range values_;  // On a log scale, their logarithms.
  std::vector<std::vector<Column>> columns_;
};

// The greatest positive value over the least; 0 if there is none.
double positive_span(const std::vector<Line>& lines) {
  Range range;
  for (const Line& line : lines) {
    for (const float value : line.series->values) {
      if (value > 0 && std::isfinite(value)) range.include(value);
    }
  }
  return range.high > 0 ? range.high / range.low : 0;
}

}  // namespace

std::optional<size_t> lowest_point(const Series& series) {
  std::optional<size_t> lowest;
  for (size_t i = 0; i < series.values.size(); ++i) {
    if (std::isfinite(series.values[i]) && (!lowest || series.values[i] < series.values[*lowest]))
      lowest = i;
  }
  return lowest;
}

std::string short_number(double value) {
  for (const auto& [unit, mark] : {std::pair(1e9, "G"), std::pair(1e6, "M"), std::pair(1e3, "k")}) {
    if (std::isfinite(value) && std::abs(value) >= unit)
      return fmt::format("{:.4g}{}", value / unit, mark);
  }
  return fmt::format("{:.4g}", value);
}

std::string chart(const std::string& title, const std::string& across,
                  const std::vector<Line>& lines, const ChartOptions& options) {
  if (std::ranges::all_of(lines, [](const Line& line) { return line.series->steps.empty(); }))
    return "";
  const auto drawing = [&](bool is_log) {
    return fmt::format(R"(<svg class="{}" role="img" aria-label="{}" viewBox="0 0 {} {}">{}</svg>)",
                       is_log ? "log" : "linear", escaped(title), kWidth, kHeight,
                       Chart(lines, options, is_log).draw(across));
  };
  const std::string caption =
      fmt::format("<figcaption>{}{}</figcaption>\n", escaped(title),
                  options.note.empty() ? "" : " <small>" + escaped(options.note) + "</small>");
  const double span = options.log_scale == LogScale::kNever ? 0 : positive_span(lines);
  if (span < 2) return "<figure>" + caption + drawing(false) + "</figure>\n";
  // The page runs no script, so it holds both, and its style shows one.
  return fmt::format("<figure><label><input type=\"checkbox\"{}> log</label>{}{}\n{}</figure>\n",
                     options.log_scale == LogScale::kForWideRange && span >= 100 ? " checked" : "",
                     caption, drawing(false), drawing(true));
}

}  // namespace weft::report
