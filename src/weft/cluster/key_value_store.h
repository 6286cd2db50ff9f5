#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "weft/cluster/processes.h"

namespace weft {

// A table that every process of a job sees. Each keeps a copy, which a thread keeps up to date.
// Every process makes one, and destroys it before it leaves. Any thread may call.
class KeyValueStore {
 public:
  explicit KeyValueStore(Processes& processes);
  KeyValueStore(const KeyValueStore&) = delete;
  ~KeyValueStore();

  void put(const std::string& key, const std::string& value);
  // Waits that long for some process to put it, or until a rank is lost.
  std::optional<std::string> get(const std::string& key, double seconds);

 private:
  void serve();
  void exchange();
  void note(const std::string& key, std::string value);

  Processes& processes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> table_;
  std::deque<std::pair<std::string, std::string>> unsent_;
  bool is_lost_ = false;
  std::atomic<bool> is_abandoned_ = false;
  std::thread thread_;
};

}  // namespace weft
