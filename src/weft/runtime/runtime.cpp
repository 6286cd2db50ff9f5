#include "weft/runtime/runtime.h"

#include <set>

#include "weft/base/error.h"

namespace weft {

// NOLINTNEXTLINE(performance-unnecessary-value-param): try_emplace() moves it.
Weights& Runtime::add_weights(const std::string& name, WeightLayout layout) {
  const auto [entry, is_new] = weights_.try_emplace(name, *this, std::move(layout));
  if (!is_new) fail("the runtime has weights named '{}' already", name);
  return entry->second;
}

Weights& Runtime::weights(const std::string& name) {
  if (!weights_.contains(name)) fail("the runtime has no weights named '{}'", name);
  return weights_.at(name);
}

int64_t Runtime::available_bytes(const std::vector<const Weights*>& borrowed) const {
  std::set<const Buffer*> own;
  for (const Weights* lender : borrowed) {
    for (const auto& [name, buffer] : lender->buffers()) own.insert(buffer.get());
  }
  int64_t bytes = backend_->available_bytes();
  for (const std::weak_ptr<Buffer>& entry : on_devices_) {
    if (const auto buffer = entry.lock(); buffer && !own.contains(buffer.get()))
      bytes -= buffer->type().bytes();
  }
  return std::max<int64_t>(0, bytes);
}

std::shared_ptr<Buffer> Runtime::allocate(const TensorType& type, bool on_host) {
  if (on_host) return backend_->allocate_on_host(type);
  std::erase_if(on_devices_, [](const std::weak_ptr<Buffer>& entry) { return entry.expired(); });
  std::shared_ptr<Buffer> buffer = backend_->allocate(type);
  on_devices_.push_back(buffer);
  return buffer;
}

void Runtime::allocate_missing(const Program& program, Buffers& buffers) {
  for (const auto& [name, type] : program.buffer_types()) {
    if (!buffers.contains(name)) buffers[name] = allocate(type, program.is_on_host(name));
  }
}

void Runtime::run_once(const Program& program, Buffers& buffers, const CompileOptions& options) {
  if (program.output_names().empty()) return;  // XLA cannot compile such a program.
  allocate_missing(program, buffers);
  backend_->compile(program, options)->run(buffers);
}

}  // namespace weft
