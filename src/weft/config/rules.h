#pragma once

#include <set>
#include <string>

#include "weft/base/error.h"
#include "weft/config/load.h"
#include "weft/io/json.h"

namespace weft {

// A configuration while the rules between its keys are applied.
class DraftConfig : public Config {
 public:
  // Reports `reason`, citing `keys`, unless `holds`. A rule that involves a key already found
  // wrong stays silent, so that one mistake gives one message.
  bool require(bool holds, const Strings& keys, const std::string& reason);

  void distrust(const std::string& key) { distrusted_.insert(key); }
  bool trusts(const std::string& key) const { return !distrusted_.contains(key); }
  Problems& problems() { return problems_; }

 private:
  Problems problems_;
  std::set<std::string> distrusted_;
};

// Each derives its values and checks them. They run in this order.
void derive_run(DraftConfig& config, const ConfigSources& sources);
void derive_sources(DraftConfig& config, const std::string& config_directory);
void derive_model(DraftConfig& config);
void derive_devices(DraftConfig& config, const ConfigSources& sources);
void derive_mesh(DraftConfig& config);
void derive_logical_rules(Config& config);
void derive_batches(DraftConfig& config);
void derive_pipeline(DraftConfig& config);
void derive_schedule(DraftConfig& config);
void derive_fine_tuning(DraftConfig& config);
void check_features(DraftConfig& config);

// A mesh axis's size over ICI and DCN together, after derive_mesh().
int64_t mesh_size(const Config& config, const std::string& axis);

}  // namespace weft
