#pragma once

#include <string>
#include <vector>

#include "weft/base/byte_reader.h"
#include "weft/base/threads.h"
#include "weft/cluster/processes.h"

namespace weft {

// A vector of plain values, in a message between processes.
template <typename Values>
void append_values(std::string& message, const Values& values) {
  message.append(bytes_of(uint64_t{values.size()}))
      .append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof values[0]);
}

template <typename Values>
Values take_values(ByteReader& message) {
  Values values(message.fixed<uint64_t>());
  const size_t bytes = values.size() * sizeof values[0];
  message.take(bytes).copy(reinterpret_cast<char*>(values.data()), bytes);
  return values;
}

// Gives every process make(0), make(1), ..., though each makes only its share. An item is a vector
// of plain values.
template <typename Make>
auto make_together(Processes& processes, Channel channel, size_t items, const Make& make,
                   int threads = 1) {
  using Item = decltype(make(0));
  const size_t ranks = processes.size();
  const Strings messages = processes.gather_results(channel, [&] {
    std::vector<Item> made((items + ranks - 1 - processes.rank()) / ranks);
    for_each_on_threads(std::ssize(made), threads,
                        [&](int64_t i) { made[i] = make(processes.rank() + i * ranks); });
    std::string own;
    for (Item& item : made) append_values(own, std::exchange(item, {}));
    return own;
  });
  std::vector<ByteReader> unread(messages.begin(), messages.end());
  std::vector<Item> all(items);
  for (size_t i = 0; i < items; ++i) all[i] = take_values<Item>(unread[i % ranks]);
  return all;
}

}  // namespace weft
