#pragma once

#include "weft/cluster/key_value_store.h"

struct PJRT_Client_Create_Args;

namespace weft::xla {

// Lets a client's processes meet through `store`, which must outlive it.
void add_callbacks(PJRT_Client_Create_Args& args, KeyValueStore& store);

}  // namespace weft::xla
