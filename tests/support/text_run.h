#pragma once

#include <string>
#include <vector>

#include "support/configs.h"
#include "support/errors.h"
#include "support/process.h"

namespace weft::testing {

// Sentences from a small grammar, one to a line.
std::string sentences(int count);

// A folder with some text and a tokenizer, for running the binary on.
class TextRun : public ::testing::Test {
 protected:
  void SetUp() override;

  // `weft train` on the text, as the run `name`. Later keys win.
  std::string command(const std::string& name, const std::string& more = "") const;
  // Runs that, and expects success.
  Outcome train(const std::string& name, const std::string& more = "") const;
  // One metric of a run, from each line that has it.
  std::vector<double> series(const std::string& name, const std::string& metric) const;
  // Expects the same steps, with losses and norms within 1e-4.
  void expect_close_runs(const std::string& name, const std::string& reference) const;
  std::string checkpoints(const std::string& name) const {
    return dir_.path(name + "/checkpoints/");
  }

  TempDir dir_;
};

}  // namespace weft::testing
