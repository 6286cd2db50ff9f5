#include "weft/data/bad_records.h"

#include "weft/base/log.h"
#include "weft/chat/template_choice.h"

namespace weft {
namespace {

// A fault's first word.
constexpr int32_t kFaultOfRecord = -1;
constexpr int32_t kFaultOfJob = -2;

}  // namespace

Tokens as_fault(const Error& error) {
  const bool is_of_job = dynamic_cast<const MissingChatTemplate*>(&error) != nullptr;
  Tokens fault = {is_of_job ? kFaultOfJob : kFaultOfRecord};
  for (const char letter : std::string_view(error.what()))
    fault.push_back(static_cast<unsigned char>(letter));
  return fault;
}

Tokens tokens_or_fault(FunctionRef<Tokens()> make) {
  try {
    return make();
  } catch (const Error& error) {
    return as_fault(error);
  }
}

void BadRecords::sift(Tokens& document, size_t source, int64_t& count) {
  if (!is_fault(document)) return;
  const std::string fault(document.begin() + 1, document.end());
  if (document[0] == kFaultOfJob) throw Error(fault);
  document.clear();
  int64_t& most = counts_[source];
  total_ += std::max<int64_t>(0, ++count - most);
  most = std::max(most, count);
  if (total_ > limit_) {
    fail(
        "{}\nIf only a few records are bad, run again with max_bad_records={} or more, which skips "
        "them. Or repair the file, and go on from the last checkpoint with load_full_state_path "
        "and a new run_name",
        fault, total_);
  }
  if (logs_ && logged_.insert(fault).second)
    log_warning("skipping bad record {} of at most {}: {}", total_, limit_, fault);
}

}  // namespace weft
