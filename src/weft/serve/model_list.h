#pragma once

#include "weft/io/json_fwd.h"
#include "weft/serve/served_model.h"

// The names under which the server answers.
namespace weft {

// Throws a 404 unless the request's `model` is null or one of them.
void require_model(const Json& name, const ServedModel& served);

// The bodies of /v1/models and /v1/models/NAME. `created` is in seconds since 1970.
Json list_models(const ServedModel& served, int64_t created);
Json describe_model(const std::string& name, const ServedModel& served, int64_t created);

}  // namespace weft
