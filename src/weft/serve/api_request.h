#pragma once

#include <functional>

#include "weft/serve/served_model.h"

namespace weft {

class Fields;

// A request of OpenAI's API, checked, and in the engine's terms.
struct ApiRequest {
  bool is_chat() const { return splitter.has_value(); }

  const ServedModel* served = nullptr;  // That it chose.
  bool streams = false;
  bool streams_usage = false;
  bool streams_running_usage = false;     // In every chunk.
  int64_t choices = 1;                    // For each prompt.
  std::vector<Request> completions;       // Each prompt's choices in turn.
  Strings echoes;                         // For each prompt, if it is to be repeated.
  std::optional<ReplySplitter> splitter;  // Each choice of a chat takes a copy.
  // If set, it gives every completion's grammar. It may be slow, so it is called with no lock held.
  std::function<std::shared_ptr<const Grammar>()> compile_grammar;
};

// Each throws an Error that says what is wrong.
ApiRequest parse_completion(std::string_view body, const ServedModels& models);
ApiRequest parse_chat_completion(std::string_view body, const ServedModels& models);
ApiRequest parse_chat(Fields& fields, const ServedModels& models);

}  // namespace weft
