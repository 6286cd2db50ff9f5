#pragma once

#include "weft/base/error.h"

namespace weft {

// A refusal, with what OpenAI's shape of error has beside the message.
class ApiError : public Error {
 public:
  ApiError(int http_status, const std::string& message, std::string field = "",
           std::string error_code = "")
      : Error(message), status(http_status), param(std::move(field)), code(std::move(error_code)) {}

  int status;
  std::string param;
  std::string code;
};

}  // namespace weft
