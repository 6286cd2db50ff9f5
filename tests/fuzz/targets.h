// Each parser, as a function of bytes. On any input it returns or throws an Error.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "weft/base/text.h"

namespace weft::testing {

struct FuzzTarget {
  const char* name;
  // Inputs that it accepts. Where a format has checksums, `parse` makes them, so that a changed
  // input still reaches what lies behind them.
  Strings (*seeds)();
  void (*parse)(std::string_view input, const TempDir& scratch);
};

std::vector<FuzzTarget> record_targets();
std::vector<FuzzTarget> checkpoint_targets();
std::vector<FuzzTarget> text_targets();
std::vector<FuzzTarget> hlo_targets();
std::vector<FuzzTarget> schema_targets();

inline std::vector<FuzzTarget> fuzz_targets() {
  std::vector<FuzzTarget> all;
  for (const auto some :
       {record_targets, checkpoint_targets, text_targets, hlo_targets, schema_targets}) {
    for (const FuzzTarget& target : some()) all.push_back(target);
  }
  return all;
}

// The input with one value changed, moved or removed. It is empty unless the input is JSON.
std::string with_json_changed(std::string_view input, unsigned seed);

}  // namespace weft::testing
