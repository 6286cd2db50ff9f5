#include "weft/bench/sqlite.h"

#include <sqlite3.h>

#include "weft/base/error.h"

namespace weft::bench {
namespace {

int bind(sqlite3_stmt* statement, int place, const Json& value) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    return sqlite3_bind_text64(statement, place, text.data(), text.size(), nullptr, SQLITE_UTF8);
  }
  if (value.is_number_float()) return sqlite3_bind_double(statement, place, value);
  if (value.is_number()) return sqlite3_bind_int64(statement, place, value.get<int64_t>());
  if (value.is_boolean()) return sqlite3_bind_int(statement, place, value == true ? 1 : 0);
  return sqlite3_bind_null(statement, place);
}

Json row_of(sqlite3_stmt* statement) {
  Json row = Json::object();
  for (int i = 0; i < sqlite3_column_count(statement); ++i) {
    const char* name = sqlite3_column_name(statement, i);
    const int type = sqlite3_column_type(statement, i);
    if (type == SQLITE_INTEGER) row[name] = sqlite3_column_int64(statement, i);
    if (type == SQLITE_FLOAT) row[name] = sqlite3_column_double(statement, i);
    if (type == SQLITE_TEXT) {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, i));
      row[name] = std::string(text, sqlite3_column_bytes(statement, i));
    }
  }
  return row;
}

}  // namespace

// It keeps SQLite's plain journal, since a write-ahead log is not safe on a network's file system.
Sqlite::Sqlite(std::string path) : path_(std::move(path)) {
  constexpr int kPatienceMilliseconds = 120'000;
  sqlite3* opened = nullptr;
  // Some relative names, such as ":memory:", have other meanings.
  const int status = sqlite3_open((path_.starts_with('/') ? path_ : "./" + path_).c_str(), &opened);
  connection_ = {opened, sqlite3_close};
  check(status);
  sqlite3_busy_timeout(opened, kPatienceMilliseconds);
}

void Sqlite::check(int status) const {
  if (status != SQLITE_OK && status != SQLITE_DONE)
    fail("cannot use the results in {}: {}", path_, sqlite3_errmsg(connection_.get()));
}

std::vector<Json> Sqlite::run(const std::string& sql, const std::vector<Json>& values) const {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  for (int i = 0; i < std::ssize(values); ++i) check(bind(statement, i + 1, values[i]));
  std::vector<Json> rows;
  int status = 0;
  while ((status = sqlite3_step(statement)) == SQLITE_ROW) rows.push_back(row_of(statement));
  check(status);
  return rows;
}

void Sqlite::transaction(FunctionRef<void()> work) const {
  run("BEGIN IMMEDIATE");
  try {
    work();
    run("COMMIT");
  } catch (...) {
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

}  // namespace weft::bench
