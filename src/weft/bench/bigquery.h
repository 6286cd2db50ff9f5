#pragma once

#include "weft/base/error.h"
#include "weft/base/function_ref.h"
#include "weft/bench/recipe.h"
#include "weft/io/json_fwd.h"
#include "weft/io/remote/google_credentials.h"
#include "weft/io/remote/http.h"

namespace weft::bench {

// BigQuery will not take one row, though it may take others.
class RowRefused : public Error {
 public:
  using Error::Error;
};

// A data set's table run_summary, through the REST API. It retries what may pass, and otherwise
// throws.
class BigQueryTable {
 public:
  // Creates the table, or adds the columns that it lacks.
  explicit BigQueryTable(Dataset dataset);

  // BigQuery's own removal of repeats is only a best effort, for a minute. So a row that may have
  // arrived is looked for before it is sent again. `note` hears of each change in that doubt.
  void insert(const Json& row, bool may_have_arrived, FunctionRef<void(bool)> note);

 private:
  HttpResponse send(const std::string& method, const std::string& path, const Json& body,
                    const std::string& header = "");
  HttpResponse prepare_once();
  bool holds(const std::string& run_id);
  [[noreturn]] void refuse(const std::string& action, const HttpResponse& response) const;

  Dataset dataset_;
  std::string tables_;  // Their path.
  GoogleCredentials credentials_{"bigquery"};
  bool has_worked_ = false;
  bool is_changed_ = false;  // A new table or column takes a while to be known everywhere.
};

}  // namespace weft::bench
