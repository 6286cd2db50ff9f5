#pragma once

#include <gtest/gtest.h>

#include "support/files.h"
#include "weft/base/text.h"

namespace weft::testing {

// A small model of each kind, from tests/families.tsv. `period` is that of its layers.
struct FamilyCase {
  std::string name;
  int64_t layers;
  int64_t period;
  std::string keys;  // With the layers, and without the other sizes.
};

inline std::ostream& operator<<(std::ostream& out, const FamilyCase& family) {
  return out << family.name;
}

inline std::vector<FamilyCase> family_cases() {
  std::vector<FamilyCase> cases;
  for (const std::string& line : split(contents_of(source_path("tests/families.tsv")), '\n')) {
    const Strings cells = split(line, '\t');
    if (cells.size() < 4 || cells[0] == "name") continue;
    cases.push_back({cells[0], std::stoi(cells[1]), std::stoi(cells[2]),
                     ' ' + cells[3] + " base_num_decoder_layers=" + cells[1] + ' '});
  }
  return cases;
}

inline std::string family_keys(const std::string& name) {
  for (const FamilyCase& family : family_cases()) {
    if (family.name == name) return family.keys;
  }
  throw std::out_of_range(name);
}

}  // namespace weft::testing
