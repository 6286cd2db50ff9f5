#include "weft/backend/memory_need.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {

void MemoryNeed::add(const Program& program, const Executable& executable) {
  for (const auto& [name, type] : program.buffer_types()) {
    if (!program.is_on_host(name)) buffers_.emplace(name, type);
  }
  if (executable.workspace().bytes > workspace_.bytes) workspace_ = executable.workspace();
}

int64_t MemoryNeed::buffer_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, type] : buffers_) bytes += type.bytes();
  return bytes;
}

void MemoryNeed::require_fits(int64_t available, const std::string& advice) const {
  if (total_bytes() > available)
    fail("this does not fit in memory: {}{}", describe(available), advice);
}

std::string MemoryNeed::describe(int64_t available) const {
  constexpr size_t kListed = 8;
  std::vector<SizedItem> items;
  for (const auto& [name, type] : buffers_)
    items.push_back({name + ' ' + type.to_string(), type.bytes()});
  for (const SizedItem& item : workspace_.items)
    items.push_back({"working memory: " + item.description, item.bytes});
  std::ranges::stable_sort(items, std::greater(), &SizedItem::bytes);
  items.resize(std::min(items.size(), kListed));
  std::string largest;
  for (const SizedItem& item : items)
    largest += fmt::format("  {:>10}  {}\n", format_bytes(item.bytes), item.description);
  return fmt::format(
      "it needs {} ({} of weights and state, {} of working memory), "
      "and {} is available. The largest tensors:\n{}",
      format_bytes(total_bytes()), format_bytes(buffer_bytes()), format_bytes(workspace_.bytes),
      format_bytes(available), largest);
}

}  // namespace weft
