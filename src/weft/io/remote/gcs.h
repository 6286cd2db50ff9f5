#pragma once

#include "weft/io/remote/object_store.h"

namespace weft {

// Google Cloud Storage, through its JSON API.
ObjectStore& gcs_store();

}  // namespace weft
