#pragma once

#include <map>
#include <set>
#include <string>

#include "weft/backend/backend.h"

namespace weft {

// The devices whose parts of each buffer are wanted, by the buffer's name.
using BufferParts = std::map<std::string, std::set<int>>;

int64_t snapshot_bytes(const Buffers& buffers, const BufferParts& parts);

// Read-only copies of those parts in the host's memory, as they are stored on the devices. Several
// are downloaded at a time, and on return the buffers may change.
Buffers take_snapshot(const Buffers& buffers, const BufferParts& parts);

}  // namespace weft
