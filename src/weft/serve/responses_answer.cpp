#include "weft/serve/responses_answer.h"

#include <algorithm>
#include <ctime>
#include <utility>

namespace weft {

ResponsesAnswer::ResponsesAnswer(ResponsesRequest request, Engine& engine)
    : served_(*request.chat.served),
      settings_(std::move(request.settings)),
      chat_(std::move(request.chat), engine),
      output_([this](const std::string& type, Json event) { announce(type, std::move(event)); }),
      id_(random_id("resp_")),
      created_(std::time(nullptr)) {
  for (const char* type : {"response.created", "response.in_progress"}) {
    if (streams()) announce(type, {{"response", snapshot()}});
  }
}

Json ResponsesAnswer::whole(FunctionRef<bool()> is_client_gone) {
  const Json answer = chat_.whole(is_client_gone);
  if (answer.is_null()) return nullptr;
  take(answer);
  return snapshot();
}

std::string ResponsesAnswer::next_events(FunctionRef<bool()> is_client_gone) {
  while (events_.empty() && status_ == "in_progress") {
    try {
      const std::vector<Json> chunks = chat_.next_chunks(is_client_gone);
      if (chunks.empty()) break;
      for (const Json& chunk : chunks) take(chunk);
    } catch (const std::exception& error) {
      status_ = "failed";
      error_ = {{"code", "server_error"}, {"message", error.what()}};
    }
    if (status_ != "in_progress") announce("response." + status_, {{"response", snapshot()}});
  }
  return std::exchange(events_, "");
}

void ResponsesAnswer::take(const Json& answer) {
  chat_usage_ = answer.at("usage");
  for (const Json& choice : answer.at("choices")) {
    output_.add(choice.at(streams() ? "delta" : "message"), choice.at("logprobs"));
    const Json& reason = choice.at("finish_reason");
    if (reason.is_null()) continue;
    status_ = reason == "length" ? "incomplete" : "completed";
    output_.finish(reason != "length");
  }
}

void ResponsesAnswer::announce(const std::string& type, Json event) {
  if (!streams()) return;
  event.update({{"type", type}, {"sequence_number", sequence_number_++}});
  events_ += fmt::format("event: {}\ndata: {}\n\n", type, dump_json(event));
}

Json ResponsesAnswer::snapshot() const {
  Json response = parse_json(settings_);
  response.update({{"id", id_},
                   {"object", "response"},
                   {"created_at", created_},
                   {"completed_at", nullptr},
                   {"model", served_.name},
                   {"status", status_},
                   {"error", error_},
                   {"incomplete_details", nullptr},
                   {"output", output_.items()},
                   {"usage", chat_usage_.is_null() ? Json() : usage()},
                   {"store", false},
                   {"background", false},
                   {"previous_response_id", nullptr}});
  if (status_ == "completed") response["completed_at"] = std::time(nullptr);
  if (status_ == "incomplete") response["incomplete_details"]["reason"] = "max_output_tokens";
  return response;
}

// A reply is split as text, so its reasoning is tokenized again to be counted.
Json ResponsesAnswer::usage() const {
  const int64_t generated = chat_usage_.at("completion_tokens");
  int64_t reasoning = 0;
  for (const Json& item : output_.items()) {
    if (item["type"] != "reasoning") continue;
    const auto& text = item["content"][0]["text"].get_ref<const std::string&>();
    reasoning += std::ssize(served_.model.tokenizer.encode(text));
  }
  Json cache = chat_usage_.at("prompt_tokens_details");
  cache["cache_write_tokens"] = 0;
  return {{"input_tokens", chat_usage_.at("prompt_tokens")},
          {"input_tokens_details", std::move(cache)},
          {"output_tokens", generated},
          {"output_tokens_details", {{"reasoning_tokens", std::min(reasoning, generated)}}},
          {"total_tokens", chat_usage_.at("total_tokens")}};
}

}  // namespace weft
