#pragma once

#include <array>
#include <atomic>
#include <map>

#include "weft/decode/engine.h"
#include "weft/serve/access.h"
#include "weft/serve/api_request.h"
#include "weft/serve/http_server.h"

namespace weft {

inline constexpr int64_t kMaxBodyBytes = 4 << 20;
inline constexpr int64_t kMaxHeldBodyBytes = 256 << 20;

inline int64_t max_body_bytes(const ServedModel& served) {
  return served.model.markers ? 8 * kMaxBodyBytes : kMaxBodyBytes;
}

// OpenAI's routes, with /health and /metrics. Any thread may call it, and no call throws.
class Api {
 public:
  Api(const ServedModels& models, Engine& engine, Access access);

  // Refuses what needs no look at the body.
  std::optional<Outgoing> screen(const Incoming& incoming);
  Outgoing answer(const Incoming& incoming);
  // From now on every new request is refused.
  void drain() { is_draining_ = true; }

 private:
  struct Route;
  template <typename Parsed>
  using Parser = Parsed (*)(std::string_view body, const ServedModels& models);

  static const std::vector<Route>& routes();
  // Throws unless the request may take one.
  const Route& admitted_route(const Incoming& incoming) const;
  // Frees the body too.
  template <typename Parsed>
  Parsed parse_in_turn(const Incoming& incoming, Parser<Parsed> parse);
  Outgoing complete(const Incoming& incoming, Parser<ApiRequest> parse);
  Outgoing metrics();
  Outgoing outcome_of(const Incoming& incoming);
  // Counts it, and adds the headers for CORS.
  Outgoing finished(Outgoing outgoing, const Incoming& incoming);

  const ServedModels& models_;
  Engine& engine_;
  Access access_;
  int64_t started_;
  std::atomic<bool> is_draining_ = false;
  // Parsing, templates and tokenizers need many times a body's size, so few do so at once.
  std::mutex large_body_turn_;
  std::array<std::mutex, 8> small_body_turns_;
  std::atomic<size_t> small_bodies_ = 0;
  std::mutex mutex_;
  std::map<int, int64_t> responses_;
};

}  // namespace weft
