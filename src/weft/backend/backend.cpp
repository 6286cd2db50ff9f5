#include "weft/backend/backend.h"

#include "weft/base/error.h"

namespace weft {

void Buffer::check_holds(int64_t bytes) const {
  if (bytes != type_.bytes()) fail("{} bytes do not fill {}", bytes, type_.to_string());
}

Buffer::Promise Buffer::read_later(int device) const {
  return [bytes = values<std::byte>(device)]() mutable { return std::move(bytes); };
}

Buffer& buffer_for(const Buffers& buffers, const std::string& name, const TensorType& type) {
  const auto found = buffers.find(name);
  if (found == buffers.end() || found->second->type() != type)
    fail("the program needs a buffer {} of type {}", name, type.to_string());
  return *found->second;
}

void Backend::start_profile() { fail("{} has no profiler", description()); }

void Backend::allocate_missing(const Program& program, Buffers& buffers) {
  for (const auto& [name, type] : program.buffer_types()) {
    if (!buffers.contains(name))
      buffers[name] = program.is_on_host(name) ? allocate_on_host(type) : allocate(type);
  }
}

void Backend::run_once(const Program& program, Buffers& buffers, const CompileOptions& options) {
  allocate_missing(program, buffers);
  compile(program, options)->run(buffers);
}

}  // namespace weft
