// A Gaussian process, linearized step by step. Each efficiency departs from its expected value by a
// sum of normal terms: one for the platform, one for the chip, and one for the
// cluster that a model was measured on. The last explains runs, and predicts nothing.
#include "weft/plan/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/base/threads.h"
#include "weft/plan/accuracy.h"

namespace weft::plan {
namespace {

constexpr size_t kCount = kEfficiencies.size();
// How far each efficiency has moved, on a scale without bounds.
using Point = std::array<double, kCount>;

// Standard deviations of the error in a step's logarithm: that which is its own, and that which it
// shares with the same job on more or fewer devices.
constexpr double kRunNoise = 0.025;
constexpr double kJobNoise = 0.03;
// A team's runs are to be followed further than published ones would be.
constexpr double kTeamLatitude = 2;

constexpr double kLongestMove = 0.7;  // In one step.

Efficiencies moved(Efficiencies efficiencies, const Point& point) {
  for (size_t i = 0; i < kCount; ++i) {
    double& value = efficiencies.*kEfficiencies[i].value;
    const double factor = std::exp(point[i]);
    const double most = value < 1 ? 1 : kLargestShare;
    value *=
        is_share(kEfficiencies[i].value) ? most * factor / (most + value * (factor - 1)) : factor;
  }
  return efficiencies;
}

// By Cholesky's method. `rows` is the lower triangle of a positive definite matrix.
std::vector<double> solved(std::vector<std::vector<double>> rows, std::vector<double> right) {
  const auto inner = [](const std::vector<double>& a, const std::vector<double>& b, size_t count) {
    return std::inner_product(a.data(), a.data() + count, b.data(), 0.0);
  };
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t j = 0; j < i; ++j)
      rows[i][j] = (rows[i][j] - inner(rows[i], rows[j], j)) / rows[j][j];
    rows[i][i] = std::sqrt(rows[i][i] - inner(rows[i], rows[i], i));
    right[i] = (right[i] - inner(rows[i], right, i)) / rows[i][i];
  }
  for (size_t i = rows.size(); i-- > 0;) {
    right[i] /= rows[i][i];
    for (size_t j = 0; j < i; ++j) right[j] -= rows[i][j] * right[i];
  }
  return right;
}

// Runs with as many parameters are of one model.
std::pair<std::string, int64_t> model_of(const MeasuredRun& measured) {
  return {measured.hardware.name, measured.run.parameters};
}

// What tells a model's jobs apart, whatever their count of devices.
auto job_of(const MeasuredRun& measured) {
  const Run& run = measured.run;
  return std::tuple(model_of(measured), run.tokens / static_cast<double>(run.devices()),
                    run.remat_policy, has_eight_bit_matmuls(run));
}

using Runs = std::vector<const MeasuredRun*>;

class Regression {
 public:
  Regression(Runs runs, Prior prior, int threads)
      : runs_(std::move(runs)), prior_(prior), points_(runs_.size()), slopes_(runs_.size()) {
    std::map<decltype(job_of(*runs_[0])), size_t> numbers;
    for (const MeasuredRun* measured : runs_)
      jobs_.push_back(numbers.emplace(job_of(*measured), numbers.size()).first->second);
    // Slopes change slowly, and cost a simulation for each efficiency.
    constexpr int kSteps = 8;
    for (int step = 0; step < kSteps; ++step) {
      std::vector<double> targets(runs_.size());
      for_each_on_threads(std::ssize(runs_), threads, [&](int64_t i) {
        const double error = log_error(i, points_[i]);
        if (step == 0 || step == 3) find_slopes(i, error, step == 0);
        targets[i] =
            std::inner_product(slopes_[i].begin(), slopes_[i].end(), points_[i].begin(), -error);
      });
      weights_ = solved(covariances(), std::move(targets));
      move_points();
    }
  }

  // No further than the steps could have gone, in case they have not settled.
  Efficiencies of(const Hardware& chip) const {
    Point point = point_of(chip, -1);
    for (size_t i = 0; i < kCount; ++i) {
      double reach = kLongestMove;
      for (const Point& reached : points_)
        reach = std::max(reach, std::abs(reached[i]) + kLongestMove);
      point[i] = std::clamp(point[i], -reach, reach);
    }
    return moved(expected(chip), point);
  }

 private:
  Efficiencies expected(const Hardware& chip) const {
    return prior_ == Prior::kChipFiles ? chip.efficiencies : expected_efficiencies(chip.platform);
  }

  double log_error(size_t run, const Point& point) const {
    return std::log1p(error_of(*runs_[run], moved(expected(runs_[run]->hardware), point)));
  }

  void find_slopes(size_t run, double error, bool is_first) {
    constexpr double kNudge = 0.05;
    for (size_t i = 0; i < kCount; ++i) {
      if (!is_first && slopes_[run][i] == 0) continue;
      Point nudged = points_[run];
      nudged[i] += kNudge;
      slopes_[run][i] = (log_error(run, nudged) - error) / kNudge;
    }
  }

  // Between each efficiency of that model on that chip, and the same of the run.
  Point covariance(const Hardware& chip, int64_t parameters, const MeasuredRun& other) const {
    const bool shares_chip = chip.name == other.hardware.name;
    const auto square_if = [](bool shares, double spread) { return shares ? spread * spread : 0; };
    Point variances;
    for (size_t i = 0; i < kCount; ++i) {
      const Spreads spreads = spreads_of(i);
      variances[i] =
          prior_ == Prior::kChipFiles
              ? square_if(shares_chip, kTeamLatitude * std::hypot(spreads.platform, spreads.chip,
                                                                  spreads.cluster))
              : square_if(chip.platform == other.hardware.platform, spreads.platform) +
                    square_if(shares_chip, spreads.chip) +
                    square_if(shares_chip && parameters == other.run.parameters, spreads.cluster);
    }
    return variances;
  }

  std::vector<std::vector<double>> covariances() const {
    std::vector<std::vector<double>> rows(runs_.size());
    for (size_t a = 0; a < runs_.size(); ++a) {
      for (size_t b = 0; b <= a; ++b) {
        const Point shared = covariance(runs_[a]->hardware, runs_[a]->run.parameters, *runs_[b]);
        double total = jobs_[a] == jobs_[b] ? kJobNoise * kJobNoise : 0;
        if (prior_ == Prior::kDefaults && model_of(*runs_[a]) == model_of(*runs_[b]))
          total += std::pow(spread_between_teams(runs_[a]->hardware.platform), 2);
        for (size_t i = 0; i < kCount; ++i) total += slopes_[a][i] * shared[i] * slopes_[b][i];
        rows[a].push_back(total);
      }
      rows[a][a] += kRunNoise * kRunNoise;
    }
    return rows;
  }

  Point point_of(const Hardware& chip, int64_t parameters) const {
    Point point = {};
    for (size_t run = 0; run < runs_.size(); ++run) {
      const Point shared = covariance(chip, parameters, *runs_[run]);
      for (size_t i = 0; i < kCount; ++i) point[i] += shared[i] * slopes_[run][i] * weights_[run];
    }
    return point;
  }

  void move_points() {
    constexpr double kDamping = 0.8;
    for (size_t run = 0; run < runs_.size(); ++run) {
      const Point wanted = point_of(runs_[run]->hardware, runs_[run]->run.parameters);
      for (size_t i = 0; i < kCount; ++i)
        points_[run][i] +=
            std::clamp(kDamping * (wanted[i] - points_[run][i]), -kLongestMove, kLongestMove);
    }
  }

  Runs runs_;
  Prior prior_;
  // By run.
  std::vector<size_t> jobs_;
  std::vector<Point> points_;
  std::vector<Point> slopes_;  // Of the logarithm of its time.
  std::vector<double> weights_;
};

BodyTiming timing_with(const MeasuredRun& measured, const Efficiencies& efficiencies) {
  Hardware hardware = measured.hardware;
  hardware.efficiencies = efficiencies;
  return std::move(time_run(measured.run, hardware)[0]);
}

}  // namespace

Fit fit_efficiencies(const std::vector<MeasuredRun>& runs, Prior prior) {
  Runs all;
  for (const MeasuredRun& measured : runs) all.push_back(&measured);
  const Regression regression(all, prior, usable_cores());
  Fit fit;
  for (const MeasuredRun& measured : runs) {
    const Hardware& chip = measured.hardware;
    fit.by_chip.emplace(chip.name, regression.of(chip));
    if (prior == Prior::kDefaults)
      fit.by_platform.emplace(chip.platform, regression.of({.platform = chip.platform}));
  }
  return fit;
}

double error_of(const MeasuredRun& measured, const Efficiencies& efficiencies) {
  return timing_with(measured, efficiencies).seconds / measured.seconds - 1;
}

std::vector<LeftOutError> left_out_errors(const std::vector<MeasuredRun>& runs, const Fit& whole,
                                          Prior prior) {
  // Past this, several models are left out at a time.
  constexpr int64_t kMostFits = 32;
  // A team with one model wants to know about its other jobs.
  const bool is_by_job =
      prior == Prior::kChipFiles && std::ranges::all_of(runs, [&](const MeasuredRun& measured) {
        return model_of(measured) == model_of(runs[0]);
      });
  std::map<decltype(job_of(runs[0])), int64_t> numbers;
  std::vector<int64_t> groups;
  for (const MeasuredRun& measured : runs) {
    auto key = job_of(measured);
    if (!is_by_job) key = {model_of(measured), 0, "", false};
    groups.push_back(numbers.emplace(key, std::ssize(numbers)).first->second);
  }
  std::vector<LeftOutError> errors(runs.size());
  for_each_on_threads(std::min(kMostFits, std::ssize(numbers)), usable_cores(), [&](int64_t fit) {
    Runs seen;
    for (size_t i = 0; i < runs.size(); ++i) {
      if (groups[i] % kMostFits != fit) seen.push_back(&runs[i]);
    }
    const Regression regression(seen, prior, 1);
    for (size_t i = 0; i < runs.size(); ++i) {
      if (groups[i] % kMostFits != fit) continue;
      const Hardware& chip = runs[i].hardware;
      errors[i] = {std::to_string(groups[i]), chip.name, chip.platform,
                   traits_of(runs[i].run, chip, timing_with(runs[i], whole.of(chip.name))),
                   error_of(runs[i], regression.of(chip))};
    }
  });
  return errors;
}

}  // namespace weft::plan
