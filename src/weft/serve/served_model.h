#pragma once

#include "weft/decode/chat.h"

namespace weft {

// What the API knows of its model. Any thread may read it.
struct ServedModel {
  ServedModel(const LoadedModel& loaded, std::string given_name);

  // Tokenizing takes time and many times the text's memory, so one that cannot fit is refused
  // first: by its size, or by counting the tokens of its parts, with slack for what the cuts add.
  void require_short_enough(std::string_view text,
                            FunctionRef<Tokens(std::string_view)> encode) const;

  const LoadedModel& model;
  std::string name;
  int64_t max_length;
  Request usual;  // For what a request leaves out.
  std::optional<ChatModel> chat;
  std::string chat_obstacle;  // Why there is none.
};

}  // namespace weft
