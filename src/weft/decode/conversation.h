#pragma once

#include "weft/decode/engine.h"
#include "weft/decode/loaded_model.h"

namespace weft {

// A chat with a model. Each turn reuses the pages of those before it.
class Conversation {
 public:
  explicit Conversation(LoadedModel& model);

  // Shows the answer as it comes. A turn that fails leaves no trace.
  Ending answer(std::string_view said, FunctionRef<void(std::string_view)> show);
  void reset();

 private:
  struct Message {
    std::string role;
    std::string content;
  };

  LoadedModel& model_;
  ChatTemplate template_;
  Sampling sampling_;
  Engine engine_;
  std::vector<Message> messages_;
};

}  // namespace weft
