#pragma once

#include <optional>

#include "weft/bench/child.h"
#include "weft/io/json.h"
#include "weft/metrics/history.h"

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

// What a case's stages left, as far as they got.
struct Outcome {
  std::time_t start = std::time(nullptr);
  std::string error;                    // Empty on success.
  std::map<std::string, Json> answers;  // Of compile and simulate.
  History history;                      // Of train.
};

// Starts afresh, and stops at the first stage that fails. Nothing if a signal stopped it.
std::optional<Outcome> run_stages(const Launch& launch);

}  // namespace weft::bench
