#include "weft/io/remote/http.h"

#include <cstring>
#include <ctime>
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
  const std::string host = host_of(url);
  const std::lock_guard lock(mutex);
  if (works_now) hosts.insert(host);
  return hosts.contains(host);
}

// From items such as: "resolvers";r=0;t=55. They give the requests that remain, and the seconds
// until there are more.
std::optional<int64_t> seconds_until_reset(std::string header) {
  std::erase(header, ' ');
  std::optional<int64_t> longest;
  for (const std::string& item : split(header, ',')) {
    const Strings parameters = split(item, ';');
    for (const std::string& parameter : parameters) {
      if (parameter.starts_with("t=") && contains(parameters, "r=0"))
        longest = std::max(longest, parse_integer(parameter.substr(2)));
    }
  }
  return longest;
}

std::optional<int64_t> parse_http_date(const std::string& text) {
  std::tm parts = {};
  if (strptime(text.c_str(), "%a, %d %b %Y %H:%M:%S GMT", &parts) == nullptr) return std::nullopt;
  return timegm(&parts);
}

HttpResponse exchange_once(const HttpRequest& request) {
  static auto* const exchange =
      reinterpret_cast<HttpExchange*>(module_entry("http", "gs:// and hf:// need libcurl"));
  HttpResponse response;
  exchange(request, response);
  if (response.is_success()) {
    has_worked(request.url, true);
    has_worked(response.final_url, true);
  }
  return response;
}

}  // namespace

bool HttpResponse::is_passing_fault() const {
  return !failure.empty() || status == 408 || status == 429 || (status >= 500 && status != 501);
}

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<double> HttpResponse::asked_wait() const {
  if (status < 400) return std::nullopt;
  std::optional<int64_t> seconds;
  if (status == 429) seconds = seconds_until_reset(header("ratelimit"));
  if (!seconds) seconds = parse_integer(header("retry-after"));
  if (const auto date = parse_http_date(header("retry-after")); date && !seconds)
    seconds = *date - parse_http_date(header("date")).value_or(std::time(nullptr));
  if (!seconds || *seconds <= 0) return std::nullopt;
  return static_cast<double>(*seconds);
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
  const std::optional<double> wait = asked_wait();
  return fmt::format("HTTP {}{}{}{}", status, reason.empty() ? "" : ": ",
                     reason.substr(0, kLongestReason),
                     wait ? fmt::format(" (try again in {} s)", *wait) : "");
}

HttpResponse send_once(const HttpRequest& request) {
  constexpr int kMostRenewals = 2;
  if (request.credentials == nullptr) return exchange_once(request);
  Strings own = request.credentials->headers();
  for (int renewals = 0;; ++renewals) {
    HttpRequest authorized = request;
    authorized.headers.insert(authorized.headers.end(), own.begin(), own.end());
    HttpResponse response = exchange_once(authorized);
    if (response.status != 401 || renewals == kMostRenewals) return response;
    request.credentials->reject(own);
    Strings renewed = request.credentials->headers();
    if (renewed.empty() || renewed == own) return response;
    own = std::move(renewed);
  }
}

HttpResponse send_request(const HttpRequest& request) {
  for (Backoff backoff;;) {
    HttpResponse response = send_once(request);
    if (!response.is_passing_fault() || !backoff.wait(has_worked(request.url), request, response))
      return response;
  }
}

std::optional<HttpResponse> read_range(FunctionRef<HttpRequest()> request, int64_t offset,
                                       std::span<std::byte> bytes, std::string* final_url) {
  constexpr int64_t kMostAtOnce = 32 << 20;
  for (Backoff backoff; !bytes.empty();) {
    HttpRequest ranged = request();
    ranged.yields_to_stop = true;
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
      if (final_url != nullptr) *final_url = response.final_url;
    } else if (!response.is_passing_fault() ||
               !backoff.wait(has_worked(ranged.url), ranged, response)) {
      return response;
    }
  }
  return std::nullopt;
}

std::string url_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string digits(text.substr(at + 1, 2));
    const bool is_escape =
        text[at] == '%' && std::strspn(digits.c_str(), "0123456789abcdefABCDEF") == 2;
    decoded += is_escape ? static_cast<char>(std::stoi(digits, nullptr, 16)) : text[at];
    if (is_escape) at += 2;
  }
  return decoded;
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

std::string host_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("://") + 3));
}

}  // namespace weft
