#include "weft/checkpoint/best.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr int kBestMarkVersion = 1;

std::string best_mark_of(const std::string& directory, int64_t step) {
  return join_path(join_path(directory, std::to_string(step)), kBestMark);
}

}  // namespace

std::optional<int64_t> best_step(const std::string& directory, const std::vector<int64_t>& steps) {
  constexpr int kRequestsAtOnce = 16;
  std::vector<std::optional<int64_t>> marked(steps.size());
  for_each_on_threads(std::ssize(steps), is_remote(directory) ? kRequestsAtOnce : 1,
                      [&](int64_t i) {
                        if (is_file(best_mark_of(directory, steps[i]))) marked[i] = steps[i];
                      });
  return marked.empty() ? std::nullopt : std::ranges::max(marked);
}

std::optional<BestCheckpoint> read_best(const std::string& directory) {
  const std::optional<int64_t> step = best_step(directory, saved_steps(directory));
  if (!step) return std::nullopt;
  const std::string path = best_mark_of(directory, *step);
  Json mark = read_json(path);
  if (!mark.is_object() || mark["version"] != kBestMarkVersion || !mark["loss"].is_number() ||
      !mark["data"].is_string())
    fail("{} is damaged, or from a newer Weft; restore it or remove it", path);
  return BestCheckpoint{*step, mark["loss"], mark["data"]};
}

void mark_best(const std::string& directory, const BestCheckpoint& best) {
  const Json mark = {{"version", kBestMarkVersion}, {"loss", best.loss}, {"data", best.data}};
  replace_file(best_mark_of(directory, best.step), dump_json(mark) + '\n');
}

void forget_best(const std::string& directory) {
  for (const int64_t step : saved_steps(directory)) {
    if (const std::string mark = best_mark_of(directory, step); is_file(mark)) remove_file(mark);
  }
}

}  // namespace weft
