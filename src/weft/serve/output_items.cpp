#include "weft/serve/output_items.h"

#include <algorithm>
#include <utility>

#include "weft/serve/response.h"

namespace weft {
namespace {

// Empty if it is absent or null.
std::string piece_of(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

void append_all(Json& list, const Json& more) { list.insert(list.end(), more.begin(), more.end()); }

}  // namespace

void OutputItems::add(const Json& message, const Json& logprobs) {
  if (!logprobs.is_null()) append_all(scores_, logprobs.at("content"));
  add_text(true, piece_of(message, "reasoning_content"));
  add_text(false, piece_of(message, "content"));
  for (const Json& call : message.value("tool_calls", Json::array())) add_call(call);
}

void OutputItems::finish(bool is_complete) {
  const bool has_answer = std::any_of(items_.begin(), items_.end(),
                                      [](const Json& item) { return item["type"] != "reasoning"; });
  if (is_complete && !has_answer) open_text(false);
  close(is_complete ? "completed" : "incomplete");
}

bool OutputItems::is_open(std::string_view type) const {
  return !items_.empty() && piece_of(items_.back(), "type") == type &&
         items_.back()["status"] == "in_progress";
}

void OutputItems::open(Json item) {
  close("completed");
  item["status"] = "in_progress";
  announce_("response.output_item.added", {{"output_index", items_.size()}, {"item", item}});
  items_.push_back(std::move(item));
}

void OutputItems::open_text(bool is_reasoning) {
  const Json none = Json::array();
  Json part = {{"type", is_reasoning ? "reasoning_text" : "output_text"}, {"text", ""}};
  if (is_reasoning) {
    open({{"id", random_id("rs_")}, {"type", "reasoning"}, {"summary", none}, {"content", none}});
  } else {
    open(
        {{"id", random_id("msg_")}, {"type", "message"}, {"role", "assistant"}, {"content", none}});
    part.update({{"annotations", none}, {"logprobs", none}});
  }
  announce_of_part("response.content_part.added", {{"part", part}});
  items_.back()["content"].push_back(std::move(part));
}

void OutputItems::add_text(bool is_reasoning, const std::string& text) {
  if (text.empty()) return;
  if (!is_open(is_reasoning ? "reasoning" : "message")) open_text(is_reasoning);
  Json& part = items_.back()["content"][0];
  part["text"].get_ref<std::string&>() += text;
  Json event = {{"delta", text}};
  if (!is_reasoning) {
    append_all(part["logprobs"], scores_);
    event["logprobs"] = std::exchange(scores_, Json::array());
  }
  announce_of_part("response." + piece_of(part, "type") + ".delta", std::move(event));
}

// Only a call's first piece has its id.
void OutputItems::add_call(const Json& call) {
  const Json& function = call.at("function");
  if (call.contains("id")) {
    open({{"id", random_id("fc_")},
          {"type", "function_call"},
          {"call_id", call["id"]},
          {"name", function.at("name")},
          {"arguments", ""}});
  }
  const std::string arguments = piece_of(function, "arguments");
  if (arguments.empty()) return;
  items_.back().at("arguments").get_ref<std::string&>() += arguments;
  announce_of_item("response.function_call_arguments.delta", {{"delta", arguments}});
}

void OutputItems::close(const char* status) {
  if (items_.empty() || items_.back()["status"] != "in_progress") return;
  Json& item = items_.back();
  item["status"] = status;
  if (item["type"] == "function_call") {
    announce_of_item("response.function_call_arguments.done",
                     {{"name", item["name"]}, {"arguments", item["arguments"]}});
  } else {
    Json& part = item["content"][0];
    Json event = {{"text", part["text"]}};
    if (item["type"] == "message") {
      append_all(part["logprobs"], std::exchange(scores_, Json::array()));
      event["logprobs"] = part["logprobs"];
    }
    announce_of_part("response." + piece_of(part, "type") + ".done", std::move(event));
    announce_of_part("response.content_part.done", {{"part", part}});
  }
  announce_("response.output_item.done", {{"output_index", items_.size() - 1}, {"item", item}});
}

void OutputItems::announce_of_item(const std::string& type, Json event) {
  event.update({{"item_id", items_.back()["id"]}, {"output_index", items_.size() - 1}});
  announce_(type, std::move(event));
}

void OutputItems::announce_of_part(const std::string& type, Json event) {
  event["content_index"] = 0;
  announce_of_item(type, std::move(event));
}

}  // namespace weft
