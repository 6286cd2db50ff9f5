#pragma once

#include "weft/decode/engine.h"
#include "weft/io/json_fwd.h"
#include "weft/serve/api_error.h"
#include "weft/serve/order.h"

namespace weft {

// An order's answer in OpenAI's shapes. When it goes, whatever is unfinished is cancelled.
class Reply {
 public:
  // Throws if the engine will not take the order.
  Reply(Order order, const ServedModel& served, Engine& engine);
  Reply(const Reply&) = delete;
  ~Reply() { mailbox_->close(); }

  bool streams() const { return order_.streams; }
  // Waits for the end. Both are empty if the client goes first.
  std::string whole(FunctionRef<bool()> is_client_gone);
  // The next server-sent events, or nothing after the last.
  std::string next_events(FunctionRef<bool()> is_client_gone);

 private:
  struct Choice {
    bool has_begun = false;
    int64_t characters = 0;
  };

  std::vector<Progress> await_news();
  Json choice(size_t index, const Progress& news);
  Json chat_scores(const Progress& news) const;
  Json completion_scores(size_t index, const Progress& news);
  Json envelope(Json choices) const;
  Json usage() const;

  Order order_;
  const ServedModel& served_;
  std::shared_ptr<Mailbox> mailbox_;
  std::string id_;
  int64_t created_;
  std::vector<Choice> choices_;
  size_t ended_ = 0;
  int64_t generated_tokens_ = 0;
  int64_t reused_tokens_ = 0;
};

std::string error_body(const ApiError& error);

}  // namespace weft
