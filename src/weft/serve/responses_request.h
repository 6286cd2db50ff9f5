#pragma once

#include "weft/serve/api_request.h"

namespace weft {

// A request to /v1/responses, as the chat that it stands for.
struct ResponsesRequest {
  ApiRequest chat;
  // The fields that the answer repeats. They wait as JSON text, which is the smaller form.
  std::string settings;
};

// Throws an Error that says what is wrong.
ResponsesRequest parse_responses(std::string_view body, const ServedModels& models);

}  // namespace weft
