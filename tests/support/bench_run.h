#pragma once

#include <gtest/gtest.h>

#include "support/configs.h"
#include "support/files.h"
#include "support/process.h"

namespace weft::testing {

// A folder for running `weft bench` in.
class BenchRun : public ::testing::Test {
 protected:
  // A recipe of 20 steps of a tiny model, and these lines.
  std::string recipe(const std::string& lines) const {
    std::string model = "dataset_type: synthetic\nenable_checkpointing: false\n";
    for (const std::string& key : words(tiny())) model += join(split(key, '='), ": ") + '\n';
    dir_.write("tiny.yml", model);
    return dir_.write("sweep.yml", "config: tiny.yml\nkeys: {steps: 20}\n" + lines);
  }

  std::string command(const std::string& arguments) const {
    return "bench " + arguments + " --output " + dir_.path("out");
  }
  Outcome bench(const std::string& arguments, const Strings& environment = {}) const {
    return run_weft(command(arguments), {}, "", environment);
  }
  Json rows(const std::string& filters = "") const {
    return parse_json(bench("results --json " + filters).out);
  }

  TempDir dir_;
};

}  // namespace weft::testing
