#include "weft/serve/api.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>

#include "weft/base/log.h"
#include "weft/io/json.h"
#include "weft/serve/metrics_page.h"
#include "weft/serve/model_list.h"
#include "weft/serve/page.h"
#include "weft/serve/responses_answer.h"
#include "weft/serve/tokenizing.h"

namespace weft {
namespace {

constexpr std::string_view kOneModel = "/v1/models/";

// A browser asks first, and without the key, whether a page may send its request.
bool is_preflight(const Incoming& incoming) {
  return incoming.method == "OPTIONS" && !incoming.header("Access-Control-Request-Method").empty();
}

Outgoing preflight_answer(const Incoming& incoming) {
  Outgoing outgoing = {.status = 204,
                       .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                                   {"Access-Control-Max-Age", "600"}}};
  if (std::string asked = incoming.header("Access-Control-Request-Headers"); !asked.empty())
    outgoing.headers.emplace_back("Access-Control-Allow-Headers", std::move(asked));
  return outgoing;
}

Outgoing refusal(const ApiError& error) {
  Outgoing outgoing = {.status = error.status, .body = error_body(error)};
  if (error.status == 429) outgoing.headers.emplace_back("Retry-After", "1");
  if (error.status == 401) outgoing.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status >= 500) outgoing.headers.emplace_back("Connection", "close");
  return outgoing;
}

// A stream's answer lives as long as its connection.
template <typename Answer>
Outgoing outgoing_of(const std::shared_ptr<Answer>& answer, const Incoming& incoming) {
  constexpr int kClientGone = 499;
  if (!answer->streams()) {
    const Json body = answer->whole(incoming.is_client_gone);
    return body.is_null() ? Outgoing{.status = kClientGone} : Outgoing{.body = dump_json(body)};
  }
  return {.content_type = "text/event-stream",
          // Without the second, nginx holds the events back.
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
          .next_piece = [answer, is_gone = incoming.is_client_gone] {
            return answer->next_events(is_gone);
          }};
}

}  // namespace

struct Api::Route {
  bool has(std::string_view asked) const {
    return path == kOneModel ? asked.starts_with(path) : asked == path;
  }

  std::string_view method;
  std::string_view path;
  Outgoing (*answer)(Api& api, const Incoming& incoming);
  bool needs_key = true;
};

const std::vector<Api::Route>& Api::routes() {
  static const std::vector<Route> kRoutes = {
      {"POST", "/v1/chat/completions",
       [](Api& api, const Incoming& in) { return api.complete(in, parse_chat_completion); }},
      {"POST", "/v1/completions",
       [](Api& api, const Incoming& in) { return api.complete(in, parse_completion); }},
      {"POST", "/v1/responses",
       [](Api& api, const Incoming& in) {
         return outgoing_of(
             std::make_shared<ResponsesAnswer>(api.parse_in_turn(in, parse_responses), api.engine_),
             in);
       }},
      {"POST", "/tokenize",
       [](Api& api, const Incoming& in) {
         return Outgoing{.body = api.parse_in_turn(in, answer_tokenize)};
       }},
      {"POST", "/detokenize",
       [](Api& api, const Incoming& in) {
         return Outgoing{.body = api.parse_in_turn(in, answer_detokenize)};
       }},
      {"GET", "/v1/models",
       [](Api& api, const Incoming&) {
         return Outgoing{.body = dump_json(list_models(api.models_, api.started_))};
       }},
      {"GET", kOneModel,
       [](Api& api, const Incoming& in) {
         const std::string name = in.path.substr(kOneModel.size());
         return Outgoing{.body = dump_json(describe_model(api.models_.named(name), api.started_))};
       }},
      {"GET", "/", [](Api&, const Incoming&) { return chat_page(); }, false},
      {"GET", "/metrics", [](Api& api, const Incoming&) { return api.metrics(); }},
      {"GET", "/health",
       [](Api&, const Incoming&) { return Outgoing{.body = R"({"status":"ok"})"}; }, false}};
  return kRoutes;
}

Api::Api(const ServedModels& models, Engine& engine, Access access)
    : models_(models), engine_(engine), access_(std::move(access)), started_(std::time(nullptr)) {}

const Api::Route& Api::admitted_route(const Incoming& incoming) const {
  if (is_draining_) throw ApiError(503, "the server is shutting down");
  access_.require_known_site(incoming.header("Host"), incoming.header("Origin"));
  const bool is_asking = is_preflight(incoming) && access_.shares_with(incoming.header("Origin"));
  const auto route =
      std::ranges::find_if(routes(), [&](const Route& one) { return one.has(incoming.path); });
  if (!is_asking && (route == routes().end() || route->needs_key))
    access_.require_key(incoming.header("Authorization"));
  if (route == routes().end()) {
    Strings paths;
    for (const Route& one : routes()) {
      if (one.path != kOneModel) paths.emplace_back(one.path);
    }
    throw ApiError(404, fmt::format("there is no route {}; there are {}", excerpt(incoming.path),
                                    fmt::join(paths, ", ")));
  }
  const std::string_view method = route->method;
  if (!is_asking && method != incoming.method && !(method == "GET" && incoming.method == "HEAD"))
    throw ApiError(405, fmt::format("this route takes {}", method));
  if (incoming.is_too_large)
    throw ApiError(
        413, fmt::format("a body has at most {}", format_bytes(max_body_bytes(models_.usual()))));
  if (incoming.lacks_room)
    throw ApiError(429, "the server holds too many large bodies; try again soon", "",
                   "rate_limit_exceeded");
  return *route;
}

std::optional<Outgoing> Api::screen(const Incoming& incoming) {
  try {
    admitted_route(incoming);
    return std::nullopt;
  } catch (const ApiError& error) {
    return finished(refusal(error), incoming);
  }
}

Outgoing Api::answer(const Incoming& incoming) { return finished(outcome_of(incoming), incoming); }

Outgoing Api::outcome_of(const Incoming& incoming) {
  try {
    const Route& route = admitted_route(incoming);
    return is_preflight(incoming) ? preflight_answer(incoming) : route.answer(*this, incoming);
  } catch (const ApiError& error) {
    if (error.status == 500) log_warning("a request failed: {}", error.what());
    return refusal(error);
  } catch (const Busy& error) {
    return refusal({429, error.what(), "", "rate_limit_exceeded"});
  } catch (const TooLong& error) {
    return refusal({400, error.what(), "", "context_length_exceeded"});
  } catch (const Error& error) {
    return refusal({400, error.what()});
  } catch (const std::exception& error) {
    log_warning("a fault in Weft, please report it: {}", error.what());
    return refusal({500, error.what()});
  }
}

Outgoing Api::metrics() {
  const std::lock_guard lock(mutex_);
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = metrics_page(engine_, responses_)};
}

template <typename Parsed>
Parsed Api::parse_in_turn(const Incoming& incoming, Parser<Parsed> parse) {
  const std::lock_guard turn(std::ssize(incoming.body) > kSmallBodyBytes
                                 ? large_body_turn_
                                 : small_body_turns_[small_bodies_++ % small_body_turns_.size()]);
  Parsed parsed = parse(incoming.body, models_);
  incoming.drop_body();
  return parsed;
}

Outgoing Api::complete(const Incoming& incoming, Parser<ApiRequest> parse) {
  return outgoing_of(std::make_shared<Response>(parse_in_turn(incoming, parse), engine_), incoming);
}

Outgoing Api::finished(Outgoing outgoing, const Incoming& incoming) {
  outgoing.headers.emplace_back("Vary", "Origin");
  if (const std::string origin = incoming.header("Origin"); access_.shares_with(origin)) {
    outgoing.headers.emplace_back("Access-Control-Allow-Origin", origin);
    outgoing.headers.emplace_back("Access-Control-Expose-Headers", "Retry-After");
  }
  const std::lock_guard lock(mutex_);
  ++responses_[outgoing.status];
  return outgoing;
}

}  // namespace weft
