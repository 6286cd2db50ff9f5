#include "weft/cluster/key_value_store.h"

#include <array>
#include <chrono>
#include <list>

#include "weft/base/stopwatch.h"

namespace weft {
namespace {

constexpr int kTag = static_cast<int>(Channel::kKeyValues);

// Travels as two messages: the sizes, and the key with its value. No key means "no more".
struct Entry {
  std::array<uint64_t, 2> sizes = {};
  std::string text;
  Processes::Tickets tickets;

  std::span<std::byte> header() { return std::as_writable_bytes(std::span(sizes)); }
  std::span<std::byte> body() { return std::as_writable_bytes(std::span(text)); }
};

// The network may still use these, until the process ends.
void abandon(std::map<int, Entry> arriving, std::list<Entry> leaving) {
  static std::list<std::pair<std::map<int, Entry>, std::list<Entry>>> kept;
  kept.emplace_back(std::move(arriving), std::move(leaving));
}

}  // namespace

KeyValueStore::KeyValueStore(Processes& processes)
    : processes_(processes), thread_([this] { serve(); }) {}

KeyValueStore::~KeyValueStore() {
  {
    const std::lock_guard lock(mutex_);
    unsent_.emplace_back();
  }
  // The job is about to end on an error, which the others must not be left waiting for.
  is_abandoned_ = std::uncaught_exceptions() > 0;
  thread_.join();
}

void KeyValueStore::note(const std::string& key, std::string value) {
  const std::lock_guard lock(mutex_);
  table_[key] = std::move(value);
  changed_.notify_all();
}

void KeyValueStore::put(const std::string& key, const std::string& value) {
  note(key, value);
  const std::lock_guard lock(mutex_);
  unsent_.emplace_back(':' + key, value);
}

std::optional<std::string> KeyValueStore::get(const std::string& key, double seconds) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                    [&] { return is_lost_ || table_.contains(key); });
  return table_.contains(key) ? std::optional(table_.at(key)) : std::nullopt;
}

// A plugin calls get(), so no exception may pass through that. Its own failure then follows.
void KeyValueStore::serve() {
  try {
    exchange();
  } catch (const PeerLost&) {
    const std::lock_guard lock(mutex_);
    is_lost_ = true;
    changed_.notify_all();
  }
}

void KeyValueStore::exchange() {
  const auto receive = [&](int rank, std::span<std::byte> bytes) {
    return processes_.start({}, {{{rank, kTag, bytes}}});
  };
  std::map<int, Entry> arriving;
  for (int rank = 0; rank < processes_.size(); ++rank) {
    if (rank != processes_.rank()) arriving[rank].tickets = receive(rank, arriving[rank].header());
  }
  std::list<Entry> leaving;
  Stopwatch since_open;
  for (bool is_closing = false; !is_closing || !arriving.empty() || !leaving.empty();) {
    for (const std::lock_guard lock(mutex_); !unsent_.empty(); unsent_.pop_front()) {
      const auto& [key, value] = unsent_.front();
      Entry& entry = leaving.emplace_back(Entry{{key.size(), value.size()}, key + value});
      std::vector<Processes::Transfer> sends;
      for (int rank = 0; rank < processes_.size(); ++rank) {
        if (rank != processes_.rank())
          sends.insert(sends.end(), {{rank, kTag, entry.header()}, {rank, kTag, entry.body()}});
      }
      entry.tickets = processes_.start(sends, {});
      is_closing = key.empty();
    }
    if (!is_closing) since_open = Stopwatch();
    const auto is_done = [&](Entry& entry) {
      return processes_.poll(entry.tickets, since_open.seconds());
    };
    leaving.remove_if(is_done);
    for (auto next = arriving.begin(); next != arriving.end();) {
      auto& [rank, entry] = *next++;
      if (!is_done(entry)) continue;
      if (entry.sizes[0] == 0) {
        arriving.erase(int{rank});
      } else if (entry.text.empty()) {
        entry.text.resize(entry.sizes[0] + entry.sizes[1]);
        entry.tickets = receive(rank, entry.body());
      } else {
        note(entry.text.substr(1, entry.sizes[0] - 1), entry.text.substr(entry.sizes[0]));
        entry.text.clear();
        entry.tickets = receive(rank, entry.header());
      }
    }
    if (is_abandoned_) return abandon(std::move(arriving), std::move(leaving));
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace weft
