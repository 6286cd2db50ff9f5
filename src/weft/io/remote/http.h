#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "weft/base/function_ref.h"
#include "weft/base/text.h"

namespace weft {

struct HttpRequest {
  std::string method;
  std::string url;
  Strings headers;
  std::string_view body;
  // If not, it gets a new connection: libcurl sends again by itself when a used one breaks.
  bool is_repeatable = true;
};

struct HttpResponse {
  int status = 0;                              // 0 if none came.
  std::map<std::string, std::string> headers;  // In lower case, of every redirect too.
  std::string body;
  std::string failure;  // Why the exchange broke off, if it did.
  bool is_unreachable = false;

  bool is_success() const { return failure.empty() && status / 100 == 2; }
  bool is_passing_fault() const;
  std::string header(const std::string& name) const;
  // For a message.
  std::string describe() const;
};

// The entry of the module. Bodies are cut off at 256 MiB.
using HttpExchange = void(const HttpRequest& request, HttpResponse& response);

HttpResponse send_once(const HttpRequest& request);
// Tries again, with back-off, after a broken connection, 408, 429 or 5xx.
HttpResponse send_request(const HttpRequest& request);

// Fills `bytes` from `offset` by ranged GETs, going on from where a cut connection stopped. Returns
// the response that refused, if one did.
std::optional<HttpResponse> read_range(FunctionRef<HttpRequest()> request, int64_t offset,
                                       std::span<std::byte> bytes);

std::string url_encoded(std::string_view text, bool keeps_slashes = false);

}  // namespace weft
