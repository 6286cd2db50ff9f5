#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/cluster/processes.h"

namespace weft {

// Gives every process make(0), make(1), ..., though each makes only its share. An item is a vector
// of plain values.
template <typename Make>
auto make_together(Processes& processes, Channel channel, size_t items, const Make& make) {
  using Item = decltype(make(0));
  constexpr size_t kValueBytes = sizeof(typename Item::value_type);
  const Strings messages = processes.gather_results(channel, [&] {
    std::string own;
    for (size_t i = processes.rank(); i < items; i += processes.size()) {
      const Item item = make(i);
      const uint64_t count = item.size();
      own.append(reinterpret_cast<const char*>(&count), sizeof(count));
      own.append(reinterpret_cast<const char*>(item.data()), count * kValueBytes);
    }
    return own;
  });
  std::vector<std::string_view> unread(messages.begin(), messages.end());
  std::vector<Item> all(items);
  for (size_t i = 0; i < items; ++i) {
    std::string_view& message = unread[i % unread.size()];
    uint64_t count = 0;
    message.remove_prefix(message.copy(reinterpret_cast<char*>(&count), sizeof(count)));
    all[i].resize(count);
    message.remove_prefix(
        message.copy(reinterpret_cast<char*>(all[i].data()), count * kValueBytes));
  }
  return all;
}

}  // namespace weft
