#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "weft/base/function_ref.h"
#include "weft/base/text.h"

namespace weft {

// Headers that sign requests, and that may expire. Any thread may call.
class HttpCredentials {
 public:
  virtual ~HttpCredentials() = default;

  // Asked before every try.
  virtual Strings headers() = 0;
  // The service answered 401 to these, so headers() should get others.
  virtual void reject(const Strings& headers) = 0;
};

struct HttpRequest {
  std::string method;
  std::string url;
  Strings headers;
  std::string_view body;
  // If not, it gets a new connection: libcurl sends again by itself when a used one breaks.
  bool is_repeatable = true;
  // After a 401, the request is sent again with new ones, twice at most.
  HttpCredentials* credentials = nullptr;
  // How long to keep trying, if a host that is not yet there is known to come.
  double patience_seconds = 0;
  // A stop signal ends a long wait for a rate limit. This is not for what a last save needs.
  bool yields_to_stop = false;
};

struct HttpResponse {
  int status = 0;                              // 0 if none came.
  std::map<std::string, std::string> headers;  // In lower case, of every redirect too.
  std::string body;
  std::string failure;  // Why the exchange broke off, if it did.
  bool is_unreachable = false;
  std::string final_url;  // After redirects. It may hold a signature, so it is not for messages.

  bool is_success() const { return failure.empty() && status / 100 == 2; }
  bool is_passing_fault() const;
  std::string header(const std::string& name) const;
  // The seconds after which to come back, by RateLimit or Retry-After.
  std::optional<double> asked_wait() const;
  // For a message.
  std::string describe() const;
};

// The entry of the module. Bodies are cut off at 256 MiB.
using HttpExchange = void(const HttpRequest& request, HttpResponse& response);

// One try, but for the renewal of credentials.
HttpResponse send_once(const HttpRequest& request);
// Tries again after a broken connection, 408, 429 or 5xx: when the service says, or with back-off.
HttpResponse send_request(const HttpRequest& request);

// Fills `bytes` from `offset` by ranged GETs, going on from where a cut connection stopped. Returns
// the response that refused, if one did. `final_url` is told where the bytes came from.
std::optional<HttpResponse> read_range(FunctionRef<HttpRequest()> request, int64_t offset,
                                       std::span<std::byte> bytes,
                                       std::string* final_url = nullptr);

std::string url_encoded(std::string_view text, bool keeps_slashes = false);
std::string url_decoded(std::string_view text);
// With its scheme and port.
std::string host_of(const std::string& url);

}  // namespace weft
