#pragma once

#include "weft/decode/loaded_model.h"
#include "weft/decode/request.h"

namespace weft {

// What the API knows of its model. Any thread may read it.
struct ServedModel {
  ServedModel(const LoadedModel& loaded, std::string given_name);

  const LoadedModel& model;
  std::string name;
  int64_t max_length;
  Sampling sampling;  // For what a request leaves out.
  Strings stops;
  std::string system_prompt;
  std::optional<ChatTemplate> chat_template;
  std::string chat_obstacle;  // Why there is none.
};

// A request of OpenAI's API, checked, and in the engine's terms.
struct Order {
  bool is_chat = false;
  bool streams = false;
  bool streams_usage = false;
  int64_t choices = 1;            // For each prompt.
  std::vector<Request> requests;  // Each prompt's choices in turn.
  Strings echoes;                 // For each prompt, if it is to be repeated.
};

// Both throw an Error that says what is wrong.
Order parse_completion(std::string_view body, const ServedModel& served);
Order parse_chat_completion(std::string_view body, const ServedModel& served);

}  // namespace weft
