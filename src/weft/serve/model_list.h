#pragma once

#include "weft/io/json_fwd.h"
#include "weft/serve/served_model.h"

namespace weft {

// The bodies of /v1/models and /v1/models/NAME. `created` is in seconds since 1970.
Json list_models(const ServedModels& models, int64_t created);
Json describe_model(const ServedModel& served, int64_t created);

}  // namespace weft
