#include "weft/bench/uploads.h"

#include "weft/base/log.h"
#include "weft/base/stop_signal.h"
#include "weft/bench/bigquery.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/io/remote/backoff.h"

namespace weft::bench {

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
