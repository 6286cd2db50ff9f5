#include "weft/data/catalog/sources.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {

std::string text_or_empty(const Config& config, const std::string& key) {
  return config.is_null(key) ? "" : config.text(key);
}

bool is_overruled(const Config& config, const std::string& key, const std::string& by) {
  return !config.is_set(key) || config.origin(key).layer < config.origin(by).layer;
}

void refuse_split(const std::string& name, const Strings& known) {
  fail("there is no split '{}', only: {}{}", excerpt(name), join(known, ", "),
       known == Strings{"train"} ? fmt::format(". To evaluate, {}", kHoldOutAdvice) : "");
}

std::vector<DataFile> DataQuery::select_from_named(std::vector<DataFile> files) const {
  const bool is_for_evaluation = key.ends_with("_eval_files");
  const auto is_their_name = [&](const std::string& name) {
    if (name == "train" || name == "all") return true;
    if (split == Split::kEval && !is_for_evaluation) return false;
    return base_name(files[0].path).find(name) != std::string::npos ||
           (is_for_evaluation &&
            contains({"validation", "valid", "val", "dev", "test", "eval"}, name));
  };
  try {
    for (const std::string& name : spec.names()) {
      if (is_their_name(name)) continue;
      if (!spec.is_sliced() && is_overruled(config, spec_key, key)) return files;
      refuse_split(name, is_for_evaluation ? Strings{"validation"} : Strings{"train"});
    }
    return spec.select([&](const std::string&) { return SplitFiles{files}; });
  } catch (const Error& error) {
    fail("{}: {}", config.cite(spec_key), error.what());
  }
}

}  // namespace weft
