#pragma once

#include "weft/serve/api_request.h"
#include "weft/serve/fields.h"

namespace weft {

// What a request demands of its answer's content.
struct ResponseFormat {
  std::string field;  // The one that asks for it, to name in a refusal.
  std::string rule;   // The right side of a Lark rule. Empty if the content is free.
};

// Reads OpenAI's response_format, vLLM's structured_outputs and its older guided_json and
// guided_choice, and llama.cpp's json_schema. `starts_text` is for a chat's answer.
ResponseFormat parse_response_format(Fields& fields, bool starts_text);

// Has the request's completions follow this Lark grammar. If it does not compile, `field` is
// blamed.
void constrain(ApiRequest& request, const ServedModel& served, std::string lark, std::string field);

}  // namespace weft
