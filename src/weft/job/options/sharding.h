#pragma once

#include "weft/config/config.h"
#include "weft/shard/sharding.h"

namespace weft {

MeshOptions mesh_options(const Config& config);
ShardingOptions sharding_options(const Config& config);

}  // namespace weft
