#include "weft/serve/response.h"

#include <ctime>
#include <random>
#include <utility>

#include "weft/io/json.h"

namespace weft {
namespace {

std::string event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

// Mistral's templates take back only ids of nine letters and digits.
std::string new_call_id() {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  std::random_device random;
  std::string id(9, ' ');
  for (char& letter : id) letter = kLetters[random() % kLetters.size()];
  return id;
}

Json bare_choice(size_t index, const Progress& news) {
  Json choice = {{"index", index}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
  if (news.ending) choice["finish_reason"] = news.ending == Ending::kStop ? "stop" : "length";
  return choice;
}

bool ends_or_scores(const Progress& news) {
  return news.ending || !news.scores.empty() || !news.prompt_scores.empty();
}

// OpenAI's client never reports as done a call that comes in the chunk that ends its choice.
std::vector<Json> with_end_apart(Json piece) {
  if (piece["finish_reason"].is_null() || !piece.contains("/delta/tool_calls"_json_pointer))
    return std::vector(1, piece);
  Json end = bare_choice(piece["index"], {});
  end["delta"] = Json::object();
  std::swap(end["finish_reason"], piece["finish_reason"]);
  return {std::move(piece), std::move(end)};
}

ApiRequest with_grammar(ApiRequest request) {
  if (!request.compile_grammar) return request;
  const std::shared_ptr<const Grammar> grammar = std::exchange(request.compile_grammar, nullptr)();
  for (Request& completion : request.completions) completion.grammar = grammar;
  return request;
}

}  // namespace

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

std::string error_body(const ApiError& error) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = error.status >= 500   ? "server_error"
                     : error.status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  return dump_json({{"error",
                     {{"message", error.what()},
                      {"type", type},
                      {"param", or_null(error.param)},
                      {"code", or_null(error.code)}}}});
}

Response::Response(ApiRequest request, Engine& engine)
    : request_(with_grammar(std::move(request))),
      served_(*request_.served),
      mailbox_(engine.submit(request_.completions, request_.streams)),
      id_(random_id(request_.is_chat() ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)),
      choices_(request_.completions.size()) {
  for (Choice& choice : choices_) choice.splitter = request_.splitter;
}

std::vector<Progress> Response::await_news() {
  constexpr double kGlanceSeconds = 0.05;
  std::vector<Progress> all = mailbox_->collect(kGlanceSeconds);
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].ending == Ending::kFailed) throw ApiError(500, all[i].failure);
    ended_ += all[i].ending ? 1 : 0;
    generated_tokens_ += std::ssize(all[i].tokens);
    if (i % request_.choices == 0) reused_tokens_ += all[i].reused_tokens;
  }
  return all;
}

Json Response::whole(FunctionRef<bool()> is_client_gone) {
  std::vector<Progress> all(choices_.size());
  while (ended_ < all.size()) {
    if (is_client_gone()) return nullptr;
    std::vector<Progress> news = await_news();
    for (size_t i = 0; i < all.size(); ++i) all[i].append(std::move(news[i]));
  }
  Json choices = Json::array();
  for (size_t i = 0; i < all.size(); ++i) choices.push_back(choice(i, all[i]));
  Json body = envelope(std::move(choices));
  body["usage"] = usage();
  return body;
}

std::vector<Json> Response::next_chunks(FunctionRef<bool()> is_client_gone) {
  std::vector<Json> chunks;
  while (chunks.empty() && ended_ < choices_.size() && !is_client_gone()) {
    const std::vector<Progress> news = await_news();
    for (size_t i = 0; i < news.size(); ++i) {
      Json piece = choice(i, news[i]);
      if (piece.is_null()) continue;
      if (!std::exchange(has_begun_, true)) chunks = opening_chunks();
      for (Json& part : with_end_apart(std::move(piece)))
        chunks.push_back(envelope(Json::array({std::move(part)})));
    }
  }
  if (!chunks.empty() && ended_ == choices_.size() && request_.streams_usage)
    chunks.emplace_back(envelope(Json::array()))["usage"] = usage();
  return chunks;
}

std::string Response::next_events(FunctionRef<bool()> is_client_gone) {
  std::string events;
  try {
    for (const Json& chunk : next_chunks(is_client_gone)) events += event(dump_json(chunk));
  } catch (const std::exception& error) {
    ended_ = choices_.size();
    events = event(error_body({500, error.what()}));
  }
  return events.empty() || ended_ < choices_.size() ? events : events + event("[DONE]");
}

// OpenAI's client takes the choices to start in order, and counts twice the log-probabilities of
// the chunk that starts one. These go with the first token, so that they do not pass for it.
std::vector<Json> Response::opening_chunks() const {
  std::vector<Json> chunks;
  for (size_t i = 0; request_.is_chat() && i < choices_.size(); ++i) {
    Json opening = bare_choice(i, {});
    opening["delta"] = {{"role", "assistant"}, {"content", ""}};
    chunks.push_back(envelope(Json::array({opening})));
  }
  return chunks;
}

Json Response::choice(size_t index, const Progress& news) {
  if (!ends_or_scores(news) && news.text.empty()) return nullptr;
  return request_.is_chat() ? chat_choice(index, news) : text_choice(index, news);
}

Json Response::text_choice(size_t index, const Progress& news) {
  Choice& choice = choices_[index];
  const Request& request = request_.completions[index];
  const bool is_first = !std::exchange(choice.has_begun, true);
  const std::string echo =
      is_first && !request_.echoes.empty() ? request_.echoes[index / request_.choices] : "";
  Json result = bare_choice(index, news);
  result["text"] = echo + news.text;
  if (!request.alternatives) return result;
  if (is_first) choice.logprobs.emplace(served_.model.tokenizer, request, echo);
  result["logprobs"] = choice.logprobs.value().next(news);
  return result;
}

Json Response::chat_choice(size_t index, const Progress& news) {
  Choice& choice = choices_[index];
  const Reply reply = split_progress(choice.splitter.value(), news);
  if (reply.empty() && !ends_or_scores(news)) return nullptr;
  Json message = {{"content", reply.content}};
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  for (const ToolCall& call : reply.tool_calls) {
    Json entry = {{"id", new_call_id()},
                  {"type", "function"},
                  {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (request_.streams) entry["index"] = choice.calls;
    message["tool_calls"].push_back(std::move(entry));
    ++choice.calls;
  }
  if (choice.calls > 0 && reply.content.empty() && !request_.streams) message["content"] = nullptr;
  if (!request_.streams) message.update({{"role", "assistant"}, {"refusal", nullptr}});

  Json result = bare_choice(index, news);
  result[request_.streams ? "delta" : "message"] = std::move(message);
  if (news.ending == Ending::kStop && choice.calls > 0) result["finish_reason"] = "tool_calls";
  if (request_.completions[index].alternatives)
    result["logprobs"] = chat_logprobs(served_.model.tokenizer, news);
  return result;
}

Json Response::envelope(Json choices) const {
  const char* object = !request_.is_chat() ? "text_completion"
                       : request_.streams  ? "chat.completion.chunk"
                                           : "chat.completion";
  Json body = {{"id", id_},
               {"object", object},
               {"created", created_},
               {"model", served_.name},
               {"choices", std::move(choices)}};
  if (request_.streams_usage) body["usage"] = request_.streams_running_usage ? usage() : Json();
  return body;
}

Json Response::usage() const {
  int64_t prompt = 0;
  for (size_t i = 0; i < choices_.size(); i += request_.choices)
    prompt += std::ssize(request_.completions[i].prompt);
  return {{"prompt_tokens", prompt},
          {"completion_tokens", generated_tokens_},
          {"total_tokens", prompt + generated_tokens_},
          {"prompt_tokens_details", {{"cached_tokens", reused_tokens_}}}};
}

}  // namespace weft
