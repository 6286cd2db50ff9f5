#pragma once

#include "weft/serve/output_items.h"
#include "weft/serve/response.h"
#include "weft/serve/responses_request.h"

namespace weft {

// A chat's Response in the shapes of /v1/responses. Its methods are as those of that class.
class ResponsesAnswer {
 public:
  ResponsesAnswer(ResponsesRequest request, Engine& engine);

  bool streams() const { return chat_.streams(); }
  Json whole(FunctionRef<bool()> is_client_gone);
  std::string next_events(FunctionRef<bool()> is_client_gone);

 private:
  // Takes the chat's whole answer, or a chunk of it.
  void take(const Json& answer);
  void announce(const std::string& type, Json event);
  // The response object, as it now stands.
  Json snapshot() const;
  Json usage() const;

  const ServedModel& served_;
  std::string settings_;
  Response chat_;
  OutputItems output_;
  std::string id_;
  int64_t created_;
  std::string status_ = "in_progress";
  Json error_;
  Json chat_usage_;
  std::string events_;  // Those not yet sent.
  int64_t sequence_number_ = 0;
};

}  // namespace weft
