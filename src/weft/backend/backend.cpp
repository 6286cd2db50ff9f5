#include "weft/backend/backend.h"

#include "weft/base/error.h"

namespace weft {

void Buffer::check_holds(int64_t bytes) const {
  if (bytes != type_.bytes()) fail("{} bytes do not fill {}", bytes, type_.to_string());
}

void Backend::allocate_missing(const Program& program, Buffers& buffers) {
  for (const auto& [name, type] : program.buffer_types()) {
    if (!buffers.contains(name)) buffers[name] = allocate(type);
  }
}

void Backend::run_once(const Program& program, Buffers& buffers) {
  allocate_missing(program, buffers);
  compile(program)->run(buffers);
}

}  // namespace weft
