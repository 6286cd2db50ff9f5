#pragma once

#include <limits>

#include "weft/serve/api_request.h"
#include "weft/serve/fields.h"

// The fields that completions and chats both take.
namespace weft {

inline constexpr int64_t kMostAlternatives = 20;
inline constexpr int64_t kMostScores = 1'000'000;
inline constexpr int64_t kMostPromptIds = 1'000'000;
inline constexpr int64_t kMostTokens = std::numeric_limits<int32_t>::max();

bool is_token_list(const Json& given, const Tokenizer& tokenizer);
// Reads them, and gives what the request's completions have in common.
Request parse_common(Fields& fields, const ServedModels& models, ApiRequest& parsed);
// Adds the completions of one prompt.
void add_choices(ApiRequest& parsed, Request request, int64_t max_length);

}  // namespace weft
