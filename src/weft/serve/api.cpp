#include "weft/serve/api.h"

#include <ctime>

#include "weft/backend/host.h"
#include "weft/base/log.h"
#include "weft/io/json.h"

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

// The page that Prometheus reads. `responses` are counts by status.
std::string metrics_page(const Engine& engine, const std::map<int, int64_t>& responses) {
  const EngineCounts counts = engine.counts();
  std::string page;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    page += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  };
  const auto add = [&](std::string_view name, auto value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    page += fmt::format("{} {}\n", name, value);
  };
  add("weft_requests_running", counts.running, "Completions that have a batch slot.");
  add("weft_requests_waiting", counts.waiting, "Completions in the queue.");
  add("weft_cache_pages", engine.cache().pages, "Pages in the cache.");
  add("weft_cache_pages_in_use", counts.pages_in_use, "Pages that a completion holds.");
  add("weft_cache_pages_idle", counts.idle_pages, "Pages that are kept for their prefix.");
  add("weft_prompt_tokens_total", counts.prompt_tokens, "Prompt tokens of completions that ended.");
  add("weft_reused_tokens_total", counts.reused_tokens, "Tokens that the cache already had.");
  add("weft_generated_tokens_total", counts.generated_tokens, "Tokens generated.");
  add("weft_drafted_tokens_total", counts.drafted_tokens, "Draft tokens that the model checked.");
  add("weft_accepted_tokens_total", counts.accepted_tokens, "Draft tokens that it accepted.");
  add("weft_steps_total", counts.steps, "Steps of the model.");
  add("weft_preemptions_total", counts.preemptions, "Times that a completion was preempted.");
  add("weft_prompt_seconds_total", counts.prompt_seconds, "Time spent in prefill.");
  add("weft_generating_seconds_total", counts.generating_seconds, "Time spent generating.");
  add("process_resident_memory_bytes", cpu::resident_memory(), "Resident memory.");

  declare("weft_first_token_seconds", "summary", "Time from a request to its first token.");
  page += fmt::format("weft_first_token_seconds_sum {}\nweft_first_token_seconds_count {}\n",
                      counts.first_token_seconds, counts.first_tokens);
  declare("weft_completions_total", "counter", "Completions, by how they ended.");
  constexpr std::array kEndings = {"stop", "length", "cancelled", "failed"};
  for (size_t i = 0; i < kEndings.size(); ++i)
    page += fmt::format("weft_completions_total{{ending=\"{}\"}} {}\n", kEndings.at(i),
                        counts.endings.at(i));
  declare("weft_responses_total", "counter", "HTTP responses, by status.");
  for (const auto& [status, count] : responses)
    page += fmt::format("weft_responses_total{{status=\"{}\"}} {}\n", status, count);
  return page;
}

}  // namespace

Api::Api(const ServedModel& served, Engine& engine, Access access)
    : served_(served), engine_(engine), access_(std::move(access)), started_(std::time(nullptr)) {}

void Api::require_admissible(const Incoming& incoming) const {
  if (is_draining_) throw ApiError(503, "the server is shutting down");
  access_.require_known_site(incoming.header("Host"), incoming.header("Origin"));
  const bool is_asking = is_preflight(incoming) && access_.shares_with(incoming.header("Origin"));
  if (!is_asking && incoming.path != "/health")
    access_.require_key(incoming.header("Authorization"));
  const std::string_view method = method_for(incoming.path);
  if (method.empty()) {
    throw ApiError(
        404, fmt::format("there is no route {}; there are {}, {} and {}", excerpt(incoming.path),
                         kModels, kCompletions, kChatCompletions));
  }
  if (!is_asking && method != incoming.method && !(method == "GET" && incoming.method == "HEAD"))
    throw ApiError(405, fmt::format("this route takes {}", method));
  if (incoming.is_too_large)
    throw ApiError(413,
                   fmt::format("a body has at most {}", format_bytes(max_body_bytes(served_))));
  if (incoming.lacks_room)
    throw ApiError(429, "the server holds too many large bodies; try again soon", "",
                   "rate_limit_exceeded");
}

std::optional<Outgoing> Api::screen(const Incoming& incoming) {
  try {
    require_admissible(incoming);
    return std::nullopt;
  } catch (const ApiError& error) {
    return finished(refusal(error), incoming);
  }
}

Outgoing Api::answer(const Incoming& incoming) { return finished(outcome_of(incoming), incoming); }

Outgoing Api::outcome_of(const Incoming& incoming) {
  try {
    require_admissible(incoming);
    return route(incoming);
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

Outgoing Api::route(const Incoming& incoming) {
  if (is_preflight(incoming)) return preflight_answer(incoming);
  if (incoming.path == kCompletions || incoming.path == kChatCompletions) return complete(incoming);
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

std::shared_ptr<Response> Api::submit(const Incoming& incoming) {
  const std::lock_guard turn(std::ssize(incoming.body) > kSmallBodyBytes
                                 ? large_body_turn_
                                 : small_body_turns_[small_bodies_++ % small_body_turns_.size()]);
  ApiRequest request = incoming.path == kCompletions
                           ? parse_completion(incoming.body, served_)
                           : parse_chat_completion(incoming.body, served_);
  incoming.drop_body();
  return std::make_shared<Response>(std::move(request), served_, engine_);
}

Outgoing Api::complete(const Incoming& incoming) {
  constexpr int kClientGone = 499;
  const std::shared_ptr<Response> response = submit(incoming);
  if (!response->streams()) {
    std::string body = response->whole(incoming.is_client_gone);
    return {.status = body.empty() ? kClientGone : 200, .body = std::move(body)};
  }
  return {.content_type = "text/event-stream",
          .headers = {{"Cache-Control", "no-cache"}},
          .next_piece = [response, is_gone = incoming.is_client_gone] {
            return response->next_events(is_gone);
          }};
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
