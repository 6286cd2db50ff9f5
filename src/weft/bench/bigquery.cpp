#include "weft/bench/bigquery.h"

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stop_signal.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/backoff.h"
#include "weft/io/remote/google_credentials.h"

namespace weft::bench {
namespace {

constexpr int kUnauthorized = 401;
constexpr int kForbidden = 403;
constexpr int kNotFound = 404;
constexpr int kConflict = 409;
constexpr int kStale = 412;

std::string endpoint() {
  std::string url =
      environment_variable("BIGQUERY_EMULATOR_HOST").value_or("https://bigquery.googleapis.com");
  if (url.find("://") == std::string::npos) url = "http://" + url;
  return url.substr(0, url.find_last_not_of('/') + 1);
}

// Null if the reply lacks it, or is not JSON.
Json part_of(const HttpResponse& response, const char* place) {
  const Json reply = parse_json_or_null(response.body);
  const Json::json_pointer pointer(place);
  return reply.contains(pointer) ? reply[pointer] : Json();
}

std::string text_in(const Json& object, const char* name) {
  return object.contains(name) && object[name].is_string() ? object[name].get<std::string>() : "";
}

// Too many requests at once is a 403 here.
bool may_pass(const HttpResponse& response) {
  return response.is_passing_fault() ||
         part_of(response, "/error/errors/0/reason") == "rateLimitExceeded";
}

bool wait(Backoff& backoff, bool has_worked, const HttpResponse& response) {
  return StopSignal::received() == 0 &&
         backoff.wait(has_worked, {.yields_to_stop = true}, response);
}

Json field_of(const Column& column, bool may_require) {
  return {{"name", column.name},
          {"type", column.type},
          {"mode", column.is_required && may_require ? "REQUIRED" : "NULLABLE"}};
}

// What a 200 says against its one row.
struct RowErrors {
  RowErrors(const HttpResponse& response, bool is_table_changed) {
    for (const Json& error : part_of(response, "/insertErrors/0/errors")) {
      const std::string reason = text_in(error, "reason");
      const std::string message = text_in(error, "message");
      messages.push_back(
          fmt::format("{} {}: {}", reason, text_in(error, "location"), excerpt(message)));
      const bool is_unsure = contains({"backendError", "internalError", "timeout"}, reason);
      is_in_doubt |= is_unsure;
      may_pass &= is_unsure || reason == "stopped" ||
                  (is_table_changed && message.starts_with("no such field"));
    }
  }

  Strings messages;
  bool may_pass = true;
  bool is_in_doubt = false;
};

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
  explicit BigQueryTable(Dataset dataset)
      : dataset_(std::move(dataset)),
        tables_(fmt::format("datasets/{}/tables", url_encoded(dataset_.name))) {
    for (Backoff backoff;;) {
      const HttpResponse response = prepare_once();
      if (response.is_success()) return;
      // Another writer may have made or changed it meanwhile.
      const bool is_raced = response.status == kConflict || response.status == kStale;
      if (!(is_raced || may_pass(response)) || !wait(backoff, has_worked_, response))
        refuse("prepare", response);
    }
  }

  // BigQuery's own removal of repeats is only a best effort, for a minute. So a row that may have
  // arrived is looked for before it is sent again. `note` hears of each change in that doubt.
  void insert(const Json& row, bool may_have_arrived, FunctionRef<void(bool)> note) {
    Json request;
    request["rows"].push_back({{"insertId", row.at("run_id")}, {"json", row}});
    for (Backoff backoff; !may_have_arrived || !holds(row.at("run_id"));) {
      note(true);
      const HttpResponse response =
          send("POST", fmt::format("{}/{}/insertAll", tables_, kTable), request);
      if (response.is_success() && part_of(response, "/insertErrors").empty()) return;
      const RowErrors errors(response, is_changed_);
      const bool is_declined = response.status / 100 == 4 || response.is_unreachable;
      may_have_arrived |= response.is_success() ? errors.is_in_doubt : !is_declined;
      note(may_have_arrived);
      if (response.is_success()) {
        if (!errors.may_pass || !wait(backoff, has_worked_, response))
          throw RowRefused("BigQuery refused the row: " + join(errors.messages, "; "));
      } else if (!(may_pass(response) || (is_changed_ && response.status == kNotFound)) ||
                 !wait(backoff, has_worked_, response)) {
        refuse("write to", response);
      }
    }
  }

 private:
  HttpResponse send(const std::string& method, const std::string& path, const Json& body,
                    const std::string& header = "") {
    const std::string text = body.is_null() ? "" : dump_json(body);
    HttpRequest request = {method,
                           fmt::format("{}/bigquery/v2/projects/{}/{}", endpoint(),
                                       url_encoded(dataset_.project), path),
                           {},
                           text,
                           method == "GET",
                           &credentials_};
    if (!text.empty()) request.headers.emplace_back("Content-Type: application/json");
    if (!header.empty()) request.headers.push_back(header);
    HttpResponse response = send_once(request);
    // A proxy's page is no sign that BigQuery took anything.
    if (response.is_success() && !part_of(response, "").is_object())
      response.failure = "the reply is not JSON";
    has_worked_ |= response.is_success();
    return response;
  }

  HttpResponse prepare_once() {
    const std::string table = tables_ + '/' + kTable;
    HttpResponse found = send("GET", table, nullptr);
    const bool is_new = found.status == kNotFound;
    if (!is_new && !found.is_success()) return found;
    Json fields = part_of(found, "/schema/fields");
    if (!fields.is_array()) fields = Json::array();
    Strings present;
    for (const Json& field : fields) present.push_back(to_lower(text_in(field, "name")));
    for (const Column& column : columns()) {
      if (!contains(present, column.name)) fields.push_back(field_of(column, is_new));
    }
    if (fields.size() == present.size()) return found;
    is_changed_ = true;
    Json body = {{"schema", {{"fields", fields}}}};
    if (!is_new) {
      const std::string version = text_in(part_of(found, ""), "etag");
      return send("PATCH", table, body, version.empty() ? "" : "If-Match: " + version);
    }
    body["tableReference"] = {
        {"projectId", dataset_.project}, {"datasetId", dataset_.name}, {"tableId", kTable}};
    return send("POST", tables_, body);
  }

  bool holds(const std::string& run_id) {
    Json query = {
        {"query", fmt::format("SELECT run_id FROM `{}.{}.{}` WHERE run_id = @run_id LIMIT 1",
                              dataset_.project, dataset_.name, kTable)},
        {"useLegacySql", false},
        {"useQueryCache", false},
        {"timeoutMs", 30000},
        {"parameterMode", "NAMED"}};
    query["queryParameters"].push_back({{"name", "run_id"},
                                        {"parameterType", {{"type", "STRING"}}},
                                        {"parameterValue", {{"value", run_id}}}});
    for (Backoff backoff;;) {
      HttpResponse response = send("POST", "queries", query);
      if (response.is_success()) {
        if (part_of(response, "/jobComplete") == true) return !part_of(response, "/rows").empty();
        response.failure = "the query did not finish";
      }
      if (!may_pass(response) || !wait(backoff, has_worked_, response))
        refuse("look for an earlier try in", response);
    }
  }

  [[noreturn]] void refuse(const std::string& action, const HttpResponse& response) const {
    const char* advice =
        response.status == kNotFound ? "; create the data set, or mend its name"
        : response.status == kUnauthorized
            ? "; set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
        : response.status == kForbidden
            ? "; check the quotas, and that the account is a BigQuery Data Editor and Job User"
            : "";
    fail("cannot {} BigQuery's {}.{}.{}: {}{}", action, dataset_.project, dataset_.name, kTable,
         response.describe(), advice);
  }

  Dataset dataset_;
  std::string tables_;  // Their path.
  GoogleCredentials credentials_{"bigquery"};
  bool has_worked_ = false;
  bool is_changed_ = false;  // A new table or column takes a while to be known everywhere.
};

}  // namespace

UploadCounts upload_queued(const Store& store, const std::optional<Dataset>& instead) {
  const File lock = File::append_to(canonical_path(store.path()) + ".uploading");
  for (Backoff backoff; !lock.try_lock();) {
    if (StopSignal::received() == 0 && backoff.wait(true, true)) continue;
    log_info("another process is uploading the rows of {}", store.path());
    return {0, std::ssize(store.queued_uploads())};
  }
  UploadCounts counts;
  std::map<std::string, std::unique_ptr<BigQueryTable>> tables;  // Null for one that has failed.
  for (Upload& upload : store.queued_uploads()) {
    upload.dataset = instead.value_or(upload.dataset);
    const auto [entry, is_new] =
        tables.try_emplace(upload.dataset.project + '.' + upload.dataset.name);
    std::unique_ptr<BigQueryTable>& table = entry->second;
    try {
      if (is_new) {
        require_valid(upload.dataset);
        table = std::make_unique<BigQueryTable>(upload.dataset);
      }
      if (!table) continue;
      table->insert(store.whole_row(upload.run_id), upload.may_have_arrived, [&](bool is_in_doubt) {
        store.note_trying({upload.run_id, upload.dataset, is_in_doubt});
      });
      store.note_sent(upload);
      ++counts.sent;
    } catch (const RowRefused& error) {
      log_warning("{}: {}", upload.run_id, error.what());
    } catch (const Error& error) {
      log_warning("{}", error.what());
      table.reset();
    }
  }
  counts.left = std::ssize(store.queued_uploads());
  return counts;
}

}  // namespace weft::bench
