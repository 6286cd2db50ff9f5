#pragma once

#include <optional>

#include "weft/bench/recipe.h"
#include "weft/bench/sqlite.h"

namespace weft::bench {

inline constexpr const char* kTable = "run_summary";

// A column of that table, which is MaxText's.
struct Column {
  std::string name;
  std::string type;  // BigQuery's.
  bool is_required;
};

const std::vector<Column>& columns();

// In the columns of a row that quote the environment, the keys or a log.
void mask_secrets(Json& row);

// One pass through a recipe's cases.
struct Sweep {
  std::string id;
  std::string recipe;
  std::string fingerprint;
  bool is_finished = false;
};

// One run of a case.
struct Result {
  bool is_success() const { return row.at("result_success"); }
  // The low and high ends of a simulated step time.
  std::optional<std::pair<double, double>> interval() const;

  std::string recipe;
  std::string name;
  std::string fingerprint;
  bool is_quarantined = false;
  double seconds = 0;
  Json row;       // Of run_summary.
  Labels labels;  // The row keeps them in configs_other.
};

struct Upload {
  std::string run_id;
  Dataset dataset;
  bool may_have_arrived = false;
};

// The database of results, for one thread at a time. Any number of processes may share its file.
class Store {
 public:
  // Makes it if it is missing. Throws if the file is something else, or from a later release.
  explicit Store(const std::string& path);

  const std::string& path() const { return path_; }
  std::optional<Sweep> newest_sweep(const std::string& recipe) const;
  void save(const Sweep& sweep) const;

  // Also queues its upload, if there is a data set.
  void add(const Result& result, const std::optional<Dataset>& dataset) const;
  // Oldest first, and without the long column configs_framework. An empty `sweep` means all.
  std::vector<Result> results(const std::string& sweep = "") const;
  Json whole_row(const std::string& run_id) const;

  std::vector<Upload> queued_uploads() const;
  void note_trying(const Upload& upload) const;
  void note_sent(const Upload& upload) const;

 private:
  void create_tables() const;

  std::string path_;
  Sqlite sqlite_;
};

}  // namespace weft::bench
