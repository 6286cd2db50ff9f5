#include <csignal>
#include <set>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stop_signal.h"
#include "weft/bench/bigquery.h"
#include "weft/bench/sweep.h"
#include "weft/cli/commands.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

std::string database_of(const BenchFlags& flags) {
  return expand_home(flags.database.empty() ? join_path(flags.output, "results.db")
                                            : flags.database);
}

bench::Store existing_store(const BenchFlags& flags) {
  const std::string path = database_of(flags);
  if (!is_file(path))
    fail("there are no results at {}; run a recipe, or name the file with --db", path);
  return bench::Store(path);
}

bench::Recipe chosen_cases(const Strings& arguments, const BenchFlags& flags) {
  if (arguments.empty())
    fail("give a recipe, as in `weft bench RECIPE.yml`, or `results` or `upload`");
  bench::Recipe recipe =
      bench::read_recipe(expand_home(arguments[0]), {arguments.begin() + 1, arguments.end()});
  const std::string example = recipe.cases[0].name;
  const bench::Filter& filter = flags.filter;
  std::set<std::string> known;
  for (const bench::Case& own : recipe.cases) {
    if (!own.labels.owner.empty()) known.insert("--owner " + own.labels.owner);
    for (const std::string& tag : own.labels.tags) known.insert("--tag " + tag);
  }
  std::erase_if(recipe.cases,
                [&](const bench::Case& own) { return !filter.labels.allows(own.labels); });
  if (recipe.cases.empty())
    fail("no case has such an owner and tag; the recipe has {}",
         known.empty() ? "none" : join({known.begin(), known.end()}, ", "));
  std::erase_if(recipe.cases, [&](const bench::Case& own) {
    return (!filter.cases.empty() && !bench::matches_any(filter.cases, own.name)) ||
           bench::matches_any(flags.excluded, own.name);
  });
  if (recipe.cases.empty())
    fail("the filters leave no case; a pattern such as '*v5e*' must match a whole name, such as {}",
         example);
  return recipe;
}

}  // namespace

int bench_command(const Strings& arguments, const BenchFlags& flags) {
  using Resuming = bench::SweepOptions::Resuming;
  const bench::Recipe recipe = chosen_cases(arguments, flags);
  const bench::SweepOptions options = {expand_home(flags.output), database_of(flags),
                                       flags.resume  ? Resuming::kAlways
                                       : flags.fresh ? Resuming::kNever
                                                     : Resuming::kIfUnfinished};
  if (flags.dry_run) {
    log_result("{}", describe_sweep(recipe, options));
    return 0;
  }
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, no case leaves an exit status.
  const StopSignal stop_signal;
  const std::vector<bench::Result> results = run_sweep(recipe, options);
  if (!flags.junit.empty()) write_output(flags.junit, junit_report(recipe.name, results));
  int failed = 0;
  int excused = 0;
  for (const bench::Result& result : results)
    (result.is_quarantined ? excused : failed) += result.is_success() ? 0 : 1;
  log_result("{} passed, {} failed, {} failed in quarantine; the rows are in {}",
             std::ssize(results) - failed - excused, failed, excused, options.database);
  if (results.size() == recipe.cases.size()) return failed > 0 ? 1 : 0;
  log_info("stopped on a signal; the same command runs the other {}",
           recipe.cases.size() - results.size());
  return status_after_signal(StopSignal::received());
}

int bench_results_command(const BenchFlags& flags) {
  const bench::Store store = existing_store(flags);
  std::vector<bench::Listed> listed = select(store, flags.filter);
  if (!flags.report.empty()) {
    write_output(flags.report, as_page(listed));
    log_info("wrote {}", flags.report);
  }
  if (flags.regressions)
    std::erase_if(listed,
                  [](const bench::Listed& one) { return one.regression == 0 || !one.is_newest; });
  log_result("{}", flags.json  ? as_json(store, listed)
                   : flags.csv ? as_csv(store, listed)
                               : as_table(listed));
  const auto counts = [](const bench::Listed& one) { return !one.result.is_quarantined; };
  return flags.regressions && std::ranges::any_of(listed, counts) ? 1 : 0;
}

int bench_upload_command(const BenchFlags& flags) {
  std::optional<bench::Dataset> instead;
  if (!flags.project.empty())
    require_valid(instead.emplace(bench::Dataset{flags.project, flags.dataset}));
  const bench::UploadCounts counts = upload_queued(existing_store(flags), instead);
  log_result("sent {} row(s), and {} stay queued", counts.sent, counts.left);
  return counts.left > 0 ? 1 : 0;
}

}  // namespace weft
