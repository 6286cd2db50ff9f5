#pragma once

#include <functional>

#include "weft/io/json.h"

namespace weft {

// Turns the message of a chat, whole or in pieces, into the `output` of /v1/responses.
class OutputItems {
 public:
  // It is told of each step, as the type and the other fields of a stream's event.
  using Announcer = std::function<void(const std::string& type, Json event)>;

  explicit OutputItems(Announcer announce) : announce_(std::move(announce)) {}

  // `message` is a chat's message or delta, and `logprobs` are null or those of its choice.
  void add(const Json& message, const Json& logprobs);
  // Gives the last item its status.
  void finish(bool is_complete);

  const Json& items() const { return items_; }

 private:
  bool is_open(std::string_view type) const;
  void open(Json item);
  void open_text(bool is_reasoning);
  void add_text(bool is_reasoning, const std::string& text);
  void add_call(const Json& call);
  void close(const char* status);
  // Of the last item, or of its one part.
  void announce_of_item(const std::string& type, Json event);
  void announce_of_part(const std::string& type, Json event);

  Announcer announce_;
  Json items_ = Json::array();
  Json scores_ = Json::array();  // Those that wait for the next text.
};

}  // namespace weft
