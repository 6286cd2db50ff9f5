#pragma once

#include <cstdint>

namespace weft {

// Raises the limit on open files as far as this process may, and gives it.
int64_t raise_open_file_limit();

// Gives the system the pages that the allocator keeps after they were freed.
void release_free_memory();

}  // namespace weft
