#pragma once

#include "weft/bench/store.h"

namespace weft::bench {

// Patterns match any of what is given, and an empty list everything.
struct Filter {
  Strings recipes;
  Strings cases;
  Strings models;
  Strings hardware;
  std::string since;  // A day, or a time.
  bool only_failed = false;
  LabelFilter labels;
};

struct Listed {
  Result result;
  double regression;
  bool is_newest;  // Of its case.
};

// Its figures or its error, on a line.
std::string describe(const Result& result);

std::vector<Listed> select(const Store& store, const Filter& filter);

std::string as_table(const std::vector<Listed>& listed);
// Whole rows. A spreadsheet takes none of its cells for a formula.
std::string as_csv(const Store& store, const std::vector<Listed>& listed);
std::string as_json(const Store& store, const std::vector<Listed>& listed);
// A chart of each case's step time, and the table.
std::string as_page(const std::vector<Listed>& listed);

// JUnit's XML, with a quarantined failure as skipped.
std::string junit_report(const std::string& recipe, const std::vector<Result>& results);

// Results that can be compared: those of one case, with the same settings and hardware.
std::string series_key(const Result& result);

// For each result, oldest first: how much longer its step is than usual, as a share, if that is
// beyond its series' noise, and otherwise 0. It takes three earlier successes to know the usual.
std::vector<double> regressions(const std::vector<Result>& results);

}  // namespace weft::bench
