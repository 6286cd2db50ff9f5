#include "weft/serve/api.h"

#include <openssl/crypto.h>

#include <ctime>

#include "weft/base/log.h"
#include "weft/io/json.h"
#include "weft/serve/prometheus.h"
#include "weft/serve/reply.h"

namespace weft {
namespace {

constexpr std::string_view kModels = "/v1/models";
constexpr std::string_view kCompletions = "/v1/completions";
constexpr std::string_view kChatCompletions = "/v1/chat/completions";

// Empty if there is no such route.
std::string_view method_for(const std::string& path) {
  if (path == kCompletions || path == kChatCompletions) return "POST";
  return path == "/health" || path == "/metrics" || path == kModels ||
                 path.starts_with("/v1/models/")
             ? "GET"
             : "";
}

// In a time that tells nothing of the key's characters.
bool has_key(std::string_view authorization, std::string_view key) {
  constexpr std::string_view kScheme = "bearer ";
  if (!to_lower(authorization).starts_with(kScheme)) return false;
  const std::string_view given = trim(authorization.substr(kScheme.size()));
  return given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
}

Outgoing refusal(const ApiError& error) {
  Outgoing outgoing = {.status = error.status, .body = error_body(error)};
  if (error.status == 429) outgoing.headers.emplace_back("Retry-After", "1");
  if (error.status == 401) outgoing.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status >= 500) outgoing.headers.emplace_back("Connection", "close");
  return outgoing;
}

}  // namespace

Api::Api(const ServedModel& served, Engine& engine, const std::string& key)
    : served_(served), engine_(engine), key_(trim(key)), started_(std::time(nullptr)) {}

void Api::require_admissible(const Incoming& incoming) const {
  if (is_draining_) throw ApiError(503, "the server is shutting down");
  if (!key_.empty() && incoming.path != "/health" && !has_key(incoming.authorization, key_))
    throw ApiError(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
                   "", "invalid_api_key");
  const std::string_view method = method_for(incoming.path);
  if (method.empty()) {
    throw ApiError(
        404, fmt::format("there is no route {}; there are {}, {} and {}", excerpt(incoming.path),
                         kModels, kCompletions, kChatCompletions));
  }
  if (method != incoming.method && !(method == "GET" && incoming.method == "HEAD"))
    throw ApiError(405, fmt::format("this route takes {}", method));
  if (incoming.is_too_large)
    throw ApiError(413,
                   fmt::format("a body has at most {}", format_bytes(max_body_bytes(served_))));
}

std::optional<Outgoing> Api::screen(const Incoming& incoming) {
  try {
    require_admissible(incoming);
    return std::nullopt;
  } catch (const ApiError& error) {
    return counted(refusal(error));
  }
}

Outgoing Api::answer(const Incoming& incoming) {
  try {
    require_admissible(incoming);
    return counted(route(incoming));
  } catch (const ApiError& error) {
    if (error.status == 500) log_warning("a request failed: {}", error.what());
    return counted(refusal(error));
  } catch (const Busy& error) {
    return counted(refusal({429, error.what(), "", "rate_limit_exceeded"}));
  } catch (const TooLong& error) {
    return counted(refusal({400, error.what(), "", "context_length_exceeded"}));
  } catch (const Error& error) {
    return counted(refusal({400, error.what()}));
  } catch (const std::exception& error) {
    log_warning("a fault in Weft, please report it: {}", error.what());
    return counted(refusal({500, error.what()}));
  }
}

Outgoing Api::route(const Incoming& incoming) {
  if (incoming.path == kCompletions)
    return complete(parse_completion(incoming.body, served_), incoming);
  if (incoming.path == kChatCompletions)
    return complete(parse_chat_completion(incoming.body, served_), incoming);
  if (incoming.path == "/health") return {.body = R"({"status":"ok"})"};
  if (incoming.path != "/metrics") return describe_model(incoming.path);
  const std::lock_guard lock(mutex_);
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = metrics_page(engine_, responses_)};
}

Outgoing Api::describe_model(const std::string& path) const {
  const Json model = {{"id", served_.name},
                      {"object", "model"},
                      {"created", started_},
                      {"owned_by", "weft"},
                      {"max_model_len", served_.max_length}};
  if (path == kModels)
    return {.body = dump_json({{"object", "list"}, {"data", Json::array({model})}})};
  if (path.substr(kModels.size() + 1) != served_.name)
    throw ApiError(404, fmt::format("this server has only the model \"{}\"", served_.name), "model",
                   "model_not_found");
  return {.body = dump_json(model)};
}

Outgoing Api::complete(Order order, const Incoming& incoming) {
  constexpr int kClientGone = 499;
  const bool streams = order.streams;
  const auto reply = std::make_shared<Reply>(std::move(order), served_, engine_);
  if (!streams) {
    std::string body = reply->whole(incoming.is_client_gone);
    return {.status = body.empty() ? kClientGone : 200, .body = std::move(body)};
  }
  return {.content_type = "text/event-stream",
          .headers = {{"Cache-Control", "no-cache"}},
          .next_piece = [reply, is_gone = incoming.is_client_gone] {
            return reply->next_events(is_gone);
          }};
}

Outgoing Api::counted(Outgoing outgoing) {
  const std::lock_guard lock(mutex_);
  ++responses_[outgoing.status];
  return outgoing;
}

}  // namespace weft
