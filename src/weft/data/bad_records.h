#pragma once

#include <map>
#include <set>

#include "weft/base/error.h"
#include "weft/base/function_ref.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// A record that cannot be read, though those after it can.
class BadRecord : public Error {
 public:
  using Error::Error;
};

// An error travels between ranks in place of its record's tokens, so that all skip it, or all stop.
Tokens as_fault(const Error& error);
inline bool is_fault(const Tokens& tokens) { return !tokens.empty() && tokens[0] < 0; }
Tokens tokens_or_fault(FunctionRef<Tokens()> make);

// Holds a split's sources to max_bad_records. A record counts once, however many epochs meet it.
class BadRecords {
 public:
  explicit BadRecords(int64_t limit, bool logs = true) : limit_(limit), logs_(logs) {}

  // Logs and empties a fault, or throws if it is one too many. `count` is of those in the source's
  // epoch so far.
  void sift(Tokens& document, size_t source, int64_t& count);

 private:
  int64_t limit_;
  bool logs_;
  int64_t total_ = 0;
  std::map<size_t, int64_t> counts_;
  std::set<std::string> logged_;
};

}  // namespace weft
