#include "weft/bench/store.h"

#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/io/builtin.h"
#include "weft/io/paths.h"

namespace weft::bench {
namespace {

constexpr int64_t kApplication = 0x57656674;  // "Weft"
constexpr int64_t kVersion = 1;

std::string ready_path(const std::string& path) {
  require_local(path);
  make_directories(parent_of(path));
  return path;
}

// SQLite has no type for truth.
Json typed(Json row) {
  for (const Column& column : columns()) {
    if (column.type == "BOOL" && row.contains(column.name))
      row[column.name] = row[column.name] != 0;
  }
  mask_secrets(row);  // A row from version 0.1.0 may hold a proxy's password.
  return row;
}

Json take(Json& row, const char* name) {
  Json value = row.at(name);
  row.erase(name);
  return value;
}

}  // namespace

const std::vector<Column>& columns() {
  static const std::vector<Column> kColumns = [] {
    std::vector<Column> all;
    for (const TableRow& row : builtin_table("run_summary.tsv"))
      all.push_back({row.at("column"), row.at("type"), row.at("required") == "yes"});
    return all;
  }();
  return kColumns;
}

void mask_secrets(Json& row) {
  for (const char* name :
       {"configs_env", "configs_framework", "configs_xla_flags", "result_error"}) {
    if (row.contains(name) && row[name].is_string())
      row[name] = without_secrets(row[name].get_ref<const std::string&>());
  }
}

std::optional<std::pair<double, double>> Result::interval() const {
  const Json other = parse_json_or_null(row.value("metrics_other", ""));
  if (!is_success() || !other.contains("simulate") || !other["simulate"].is_object())
    return std::nullopt;
  const Json low = other["simulate"].value("step_time_low_seconds", Json());
  const Json high = other["simulate"].value("step_time_high_seconds", Json());
  if (!low.is_number() || !high.is_number()) return std::nullopt;
  return std::pair(low.get<double>(), high.get<double>());
}

Store::Store(const std::string& path) : path_(path), sqlite_(ready_path(path)) {
  const auto is_empty = [&] { return sqlite_.run("SELECT 1 FROM sqlite_master LIMIT 1").empty(); };
  if (is_empty()) {
    sqlite_.transaction([&] {
      if (is_empty()) create_tables();
    });
  }
  if (sqlite_.run("PRAGMA application_id")[0].front() != kApplication)
    fail("{} is another program's database; name another with --db", path);
  if (const int64_t version = sqlite_.run("PRAGMA user_version")[0].front(); version != kVersion)
    fail("{} has version {}, and this Weft reads {}; use a later release", path, version, kVersion);
}

void Store::create_tables() const {
  Strings parts;
  for (const Column& column : columns()) {
    const bool is_whole = column.type == "INT64" || column.type == "BOOL";
    parts.push_back(fmt::format("{} {}{}", column.name,
                                is_whole                   ? "INTEGER"
                                : column.type == "FLOAT64" ? "REAL"
                                                           : "TEXT",
                                column.is_required ? " NOT NULL" : ""));
  }
  sqlite_.run(
      fmt::format("CREATE TABLE run_summary ({}, PRIMARY KEY (run_id))", join(parts, ", ")));
  sqlite_.run("CREATE INDEX by_experiment ON run_summary (experiment_id)");
  sqlite_.run(
      "CREATE TABLE cases (number INTEGER PRIMARY KEY, run_id TEXT NOT NULL UNIQUE, recipe TEXT "
      "NOT NULL, name TEXT NOT NULL, "
      "fingerprint TEXT NOT NULL, is_quarantined INTEGER NOT NULL, seconds REAL NOT NULL)");
  sqlite_.run(
      "CREATE TABLE sweeps (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, recipe TEXT NOT "
      "NULL, "
      "fingerprint TEXT NOT NULL, is_finished INTEGER NOT NULL)");
  sqlite_.run(
      "CREATE TABLE uploads (run_id TEXT PRIMARY KEY, project TEXT NOT NULL, dataset TEXT NOT "
      "NULL, "
      "state TEXT NOT NULL CHECK (state IN ('queued', 'tried', 'sent')))");
  sqlite_.run(fmt::format("PRAGMA application_id = {}", kApplication));
  sqlite_.run(fmt::format("PRAGMA user_version = {}", kVersion));
}

std::optional<Sweep> Store::newest_sweep(const std::string& recipe) const {
  const std::vector<Json> rows = sqlite_.run(
      "SELECT * FROM sweeps WHERE recipe = ? ORDER BY number DESC LIMIT 1", {Json(recipe)});
  if (rows.empty()) return std::nullopt;
  return Sweep{rows[0].at("id"), recipe, rows[0].at("fingerprint"), rows[0].at("is_finished") != 0};
}

void Store::save(const Sweep& sweep) const {
  sqlite_.run(
      "INSERT OR REPLACE INTO sweeps (id, recipe, fingerprint, is_finished) VALUES (?, ?, ?, ?)",
      {sweep.id, sweep.recipe, sweep.fingerprint, sweep.is_finished});
}

void Store::add(const Result& result, const std::optional<Dataset>& dataset) const {
  Strings names;
  std::vector<Json> values;
  for (const Column& column : columns()) {
    names.push_back(column.name);
    values.push_back(result.row.value(column.name, Json()));
  }
  const Json& id = result.row.at("run_id");
  sqlite_.transaction([&] {
    sqlite_.run(fmt::format("INSERT INTO run_summary ({}) VALUES ({})", join(names, ", "),
                            join(Strings(names.size(), "?"), ", ")),
                values);
    sqlite_.run("INSERT INTO cases VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                {id, result.recipe, result.name, result.fingerprint, result.is_quarantined,
                 result.seconds});
    if (dataset)
      sqlite_.run("INSERT INTO uploads VALUES (?, ?, ?, 'queued')",
                  {id, dataset->project, dataset->name});
  });
}

std::vector<Result> Store::results(const std::string& sweep) const {
  std::string names = "recipe, name, fingerprint, is_quarantined, seconds";
  for (const Column& column : columns()) {
    if (column.name != "configs_framework") names += ", " + column.name;
  }
  std::vector<Result> results;
  for (Json& row :
       sqlite_.run(fmt::format("SELECT {} FROM cases JOIN run_summary USING (run_id) WHERE {} "
                               "ORDER BY number",
                               names, sweep.empty() ? "? = ''" : "experiment_id = ?"),
                   {Json(sweep)})) {
    results.push_back({take(row, "recipe"), take(row, "name"), take(row, "fingerprint"),
                       take(row, "is_quarantined") != 0, take(row, "seconds"), typed(row),
                       Labels::from(parse_json_or_null(row.value("configs_other", "")))});
  }
  return results;
}

Json Store::whole_row(const std::string& run_id) const {
  const std::vector<Json> rows =
      sqlite_.run("SELECT * FROM run_summary WHERE run_id = ?", {Json(run_id)});
  if (rows.empty()) fail("{} has lost the row of {}", path_, excerpt(run_id));
  return typed(rows[0]);
}

std::vector<Upload> Store::queued_uploads() const {
  std::vector<Upload> uploads;
  for (const Json& row :
       sqlite_.run("SELECT uploads.* FROM uploads JOIN run_summary USING (run_id) "
                   "WHERE state != 'sent' ORDER BY uploads.rowid"))
    uploads.push_back(
        {row.at("run_id"), {row.at("project"), row.at("dataset")}, row.at("state") == "tried"});
  return uploads;
}

void Store::note_trying(const Upload& upload) const {
  sqlite_.run("UPDATE uploads SET project = ?, dataset = ?, state = ? WHERE run_id = ?",
              {upload.dataset.project, upload.dataset.name,
               upload.may_have_arrived ? "tried" : "queued", upload.run_id});
}

void Store::note_sent(const Upload& upload) const {
  sqlite_.run("UPDATE uploads SET state = 'sent' WHERE run_id = ?", {Json(upload.run_id)});
}

}  // namespace weft::bench
