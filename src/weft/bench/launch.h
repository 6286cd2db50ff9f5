#pragma once

#include "weft/bench/child.h"

namespace weft::bench {

// A case, and where one sweep puts its files.
struct Launch {
  std::string run_folder() const;
  std::string log(const std::string& stage) const;
  // Weft's, for that stage: a file, and then keys.
  Strings arguments(const std::string& stage) const;
  // What those are read with: this process's variables, and then the recipe's.
  Strings environment() const;
  // For every launcher but `jobset`.
  Command command(const std::string& stage) const;
  // Changes with whatever could change its result.
  std::string fingerprint() const;

  const Recipe& recipe;
  const Case& own;
  std::string logs;  // A local folder.
  std::string runs;  // The cases' base_output_directory.
};

// A Kubernetes JobSet that trains the case on GKE's TPUs, a job for each slice, in YAML.
std::string jobset_manifest(const Launch& launch);

// Applies it with kubectl, waits for its end, fetches its log and deletes it.
Exit run_jobset(const Launch& launch);

}  // namespace weft::bench
