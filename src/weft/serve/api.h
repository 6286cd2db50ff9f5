#pragma once

#include <atomic>

#include "weft/decode/engine.h"
#include "weft/serve/http_server.h"
#include "weft/serve/order.h"

namespace weft {

inline constexpr int64_t kMaxBodyBytes = 4 << 20;

inline int64_t max_body_bytes(const ServedModel& served) {
  return served.model.markers ? 8 * kMaxBodyBytes : kMaxBodyBytes;
}

// OpenAI's routes, with /health and /metrics. Any thread may call it, and no call throws.
class Api {
 public:
  // With no key, anyone may ask.
  Api(const ServedModel& served, Engine& engine, const std::string& key);

  // Refuses what needs no look at the body.
  std::optional<Outgoing> screen(const Incoming& incoming);
  Outgoing answer(const Incoming& incoming);
  // From now on every new request is refused.
  void drain() { is_draining_ = true; }

 private:
  void require_admissible(const Incoming& incoming) const;
  Outgoing route(const Incoming& incoming);
  Outgoing describe_model(const std::string& path) const;
  Outgoing complete(Order order, const Incoming& incoming);
  Outgoing counted(Outgoing outgoing);

  const ServedModel& served_;
  Engine& engine_;
  std::string key_;
  int64_t started_;
  std::atomic<bool> is_draining_ = false;
  std::mutex mutex_;
  std::map<int, int64_t> responses_;
};

}  // namespace weft
