#pragma once

#include <sys/types.h>

#include <string>

#include "support/files.h"
#include "weft/base/text.h"

namespace weft::testing {

struct Outcome {
  int status;  // The exit status, or minus the signal that killed it.
  std::string out;
  std::string err;
};

// Starts a command as this many ranks, on this machine alone.
std::string mpirun(int ranks);

// The weft binary, running. `command` is split at spaces; `more` is passed as it is.
// Before the word WEFT, a command may name a launcher; "%r" then stands for the rank.
class Weft {
 public:
  explicit Weft(const std::string& command, const Strings& more = {}, const std::string& input = "",
                const Strings& environment = {});
  ~Weft();

  // Waits until the output or the log holds `text`, and gives both.
  std::string await(const std::string& text) const;
  void signal(int number) const;
  void signal_rank(int rank, int number) const;
  Outcome finish();

 private:
  TempDir streams_;
  pid_t pid_ = 0;
};

// Another program, with all its output in `out`. Its status is 127 if it is not installed.
Outcome run_program(const Strings& words);

inline Outcome run_weft(const std::string& command, const Strings& more = {},
                        const std::string& input = "", const Strings& environment = {}) {
  return Weft(command, more, input, environment).finish();
}

}  // namespace weft::testing
