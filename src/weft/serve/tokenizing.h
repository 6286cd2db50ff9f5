#pragma once

#include "weft/serve/served_model.h"

// /tokenize and /detokenize, in the forms of vLLM and llama.cpp.
namespace weft {

// Both take a request's body and give its answer's, or throw an Error that says what is wrong.
std::string answer_tokenize(std::string_view body, const ServedModels& models);
std::string answer_detokenize(std::string_view body, const ServedModels& models);

}  // namespace weft
