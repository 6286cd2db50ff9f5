#include "weft/io/remote/http.h"

#include <cstring>
#include <mutex>
#include <set>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/io/module.h"
#include "weft/io/remote/backoff.h"

namespace weft {
namespace {

// Notes a success, and returns whether the URL's host has had one.
bool has_worked(const std::string& url, bool works_now = false) {
  static std::mutex mutex;
  static std::set<std::string> hosts;
  const std::string host = url.substr(0, url.find('/', url.find("://") + 3));
  const std::lock_guard lock(mutex);
  if (works_now) hosts.insert(host);
  return hosts.contains(host);
}

}  // namespace

bool HttpResponse::is_passing_fault() const {
  return !failure.empty() || status == 408 || status == 429 || (status >= 500 && status != 501);
}

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::describe() const {
  constexpr size_t kLongestReason = 300;
  if (!failure.empty()) return failure;
  std::string reason = header("x-error-message");
  const Json parsed = Json::parse(body.substr(0, 1 << 12), nullptr, false);
  for (const char* place : {"/error", "/error/message", "/error_description"}) {
    const Json::json_pointer pointer(place);
    if (parsed.contains(pointer) && parsed[pointer].is_string()) reason = parsed[pointer];
  }
  std::erase_if(reason, [](unsigned char c) { return c < ' '; });
  return fmt::format("HTTP {}{}{}", status, reason.empty() ? "" : ": ",
                     reason.substr(0, kLongestReason));
}

HttpResponse send_once(const HttpRequest& request) {
  static auto* const exchange =
      reinterpret_cast<HttpExchange*>(module_entry("http", "gs:// and hf:// need libcurl"));
  HttpResponse response;
  exchange(request, response);
  if (response.is_success()) has_worked(request.url, true);
  return response;
}

HttpResponse send_request(const HttpRequest& request) {
  for (Backoff backoff;;) {
    HttpResponse response = send_once(request);
    if (!response.is_passing_fault() ||
        !backoff.wait(has_worked(request.url), !response.is_unreachable))
      return response;
  }
}

std::optional<HttpResponse> read_range(FunctionRef<HttpRequest()> request, int64_t offset,
                                       std::span<std::byte> bytes) {
  constexpr int64_t kMostAtOnce = 32 << 20;
  for (Backoff backoff; !bytes.empty();) {
    HttpRequest ranged = request();
    ranged.headers.push_back(fmt::format("Range: bytes={}-{}", offset,
                                         offset + std::min(kMostAtOnce, std::ssize(bytes)) - 1));
    HttpResponse response = send_once(ranged);
    std::string_view got = response.body;
    // A server may ignore the range, and send everything.
    if (response.status == 200) got.remove_prefix(std::min(offset, std::ssize(got)));
    if (response.status / 100 == 2 && !got.empty()) {
      got = got.substr(0, bytes.size());
      std::memcpy(bytes.data(), got.data(), got.size());
      offset += std::ssize(got);
      bytes = bytes.subspan(got.size());
      backoff = {};
    } else if (!response.is_passing_fault() ||
               !backoff.wait(has_worked(ranged.url), !response.is_unreachable)) {
      return response;
    }
  }
  return std::nullopt;
}

std::string url_encoded(std::string_view text, bool keeps_slashes) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = (byte < 0x80 && std::isalnum(byte) != 0) || c == '-' || c == '.' ||
                          c == '_' || c == '~' || (keeps_slashes && c == '/');
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace weft
