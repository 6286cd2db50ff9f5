#include "weft/data/catalog/sources.h"

#include "weft/base/error.h"

namespace weft {

void refuse_split(const std::string& name, const Strings& known) {
  fail("there is no split '{}', only: {}{}", excerpt(name), join(known, ", "),
       known == Strings{"train"} ? fmt::format(". To evaluate, {}", kHoldOutAdvice) : "");
}

std::vector<DataFile> DataQuery::select_from_named(std::vector<DataFile> files) const {
  const bool is_for_evaluation = location.is_for_evaluation;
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
      if (!spec.is_sliced() && location.is_spec_stale) return files;
      refuse_split(name, is_for_evaluation ? Strings{"validation"} : Strings{"train"});
    }
    return spec.select([&](const std::string&) { return SplitFiles{files}; });
  } catch (const Error& error) {
    fail("{}: {}", location.spec.cited, error.what());
  }
}

}  // namespace weft
