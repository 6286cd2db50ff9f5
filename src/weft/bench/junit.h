#pragma once

#include "weft/bench/store.h"

namespace weft::bench {

// JUnit's XML, with a quarantined failure as skipped.
std::string junit_report(const std::string& recipe, const std::vector<Result>& results);

}  // namespace weft::bench
