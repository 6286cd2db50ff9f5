#pragma once

#include "weft/decode/engine.h"
#include "weft/io/json_fwd.h"
#include "weft/serve/api_error.h"
#include "weft/serve/api_request.h"
#include "weft/serve/logprobs.h"

namespace weft {

// A request's answer in OpenAI's shapes. When it goes, whatever is unfinished is cancelled.
class Response {
 public:
  // Compiles its grammar, if it has one. Throws if the engine will not take the request.
  Response(ApiRequest request, Engine& engine);
  Response(const Response&) = delete;
  ~Response() { mailbox_->close(); }

  bool streams() const { return request_.streams; }
  // Waits for the end. It is null if the client goes first.
  Json whole(FunctionRef<bool()> is_client_gone);
  // A stream's next chunks, or none after the last or if the client goes. Throws if the model
  // fails.
  std::vector<Json> next_chunks(FunctionRef<bool()> is_client_gone);
  // The same as server-sent events, of which a failure is one too.
  std::string next_events(FunctionRef<bool()> is_client_gone);

 private:
  struct Choice {
    bool has_begun = false;
    size_t calls = 0;
    std::optional<ReplySplitter> splitter;
    std::optional<CompletionLogprobs> logprobs;
  };

  std::vector<Progress> await_news();
  std::vector<Json> opening_chunks() const;
  // Null for a piece of a stream that holds nothing.
  Json choice(size_t index, const Progress& news);
  Json text_choice(size_t index, const Progress& news);
  Json chat_choice(size_t index, const Progress& news);
  Json envelope(Json choices) const;
  Json usage() const;

  ApiRequest request_;
  const ServedModel& served_;
  std::shared_ptr<Mailbox> mailbox_;
  std::string id_;
  int64_t created_;
  std::vector<Choice> choices_;
  bool has_begun_ = false;
  size_t ended_ = 0;
  int64_t generated_tokens_ = 0;
  int64_t reused_tokens_ = 0;
};

std::string random_id(std::string_view prefix);
std::string error_body(const ApiError& error);

}  // namespace weft
