#pragma once

#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "weft/io/yaml.h"

namespace weft {

// The YAML files of one job, each read and parsed once: a pipe gives its text only once, and a file
// may be edited while the job starts. Threads may share it.
class ConfigFiles {
 public:
  // Throws, each time, if the file could not be read. Scripts written for MaxText name base.yml,
  // sft.yml and dpo.yml by their paths in its tree. Where such a file is absent, this gives what it
  // stands for, on line 0.
  const std::vector<YamlEntry>& entries(const std::string& path);

  // Whether the file was read, or else is there to be.
  bool has(const std::string& path);

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_future<std::vector<YamlEntry>>> files_;
};

}  // namespace weft
