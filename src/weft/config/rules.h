#pragma once

#include <set>
#include <string>

#include "weft/base/error.h"
#include "weft/config/load.h"
#include "weft/io/json.h"

namespace weft {

// What the rules between keys work on.
class Rules {
 public:
  Rules(Config& target, Problems& problems) : config(target), problems_(problems) {}

  // Reports `reason`, citing `keys`, unless `holds`. A rule that involves a key already found
  // wrong stays silent, so that one mistake gives one message.
  bool require(bool holds, const Strings& keys, const std::string& reason);

  void distrust(const std::string& key) { distrusted_.insert(key); }
  bool trusts(const std::string& key) const { return !distrusted_.contains(key); }

  Config& config;

 private:
  Problems& problems_;
  std::set<std::string> distrusted_;
};

// Each derives its values and checks them. They run in this order.
void derive_run(Rules& rules, const ConfigSources& sources);
void derive_sources(Rules& rules, const std::string& config_directory);
void derive_model(Rules& rules);
void derive_devices(Rules& rules, const ConfigSources& sources);
void derive_mesh(Rules& rules);
void derive_logical_rules(Config& config);
void derive_batches(Rules& rules);
void derive_pipeline(Rules& rules);
void derive_schedule(Rules& rules);
void derive_fine_tuning(Rules& rules);
void check_features(Rules& rules);

// A mesh axis's size over ICI and DCN together, after derive_mesh().
int64_t mesh_size(const Config& config, const std::string& axis);

}  // namespace weft
