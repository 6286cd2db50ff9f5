#include "weft/serve/responses_request.h"

#include <map>

#include "weft/serve/common_fields.h"
#include "weft/serve/input_items.h"

namespace weft {
namespace {

// The fields of a chat that have other names here.
const std::map<std::string, std::string>& renamed_fields() {
  static const std::map<std::string, std::string> kNames = {
      {"messages", "input"},
      {"continue_final_message", "input"},
      {"max_tokens", "max_output_tokens"},
      {"max_completion_tokens", "max_output_tokens"},
      {"response_format", "text.format"},
      {"reasoning_effort", "reasoning.effort"},
      {"logprobs", "include"}};
  return kNames;
}

void refuse_stored_state(Fields& fields) {
  for (const char* name : {"previous_response_id", "conversation"})
    fields.require_usual(name, nullptr,
                         "the server stores nothing; send the earlier input and output as input");
  fields.require_usual("prompt", nullptr, "the server stores no prompts; send input");
  fields.require_usual("background", false, "the server stores nothing; use stream instead");
}

// Refuses any member that is neither `free`, nor has its value in `usual`.
void require_members(const std::string& name, const Json& object, const Strings& free,
                     const Json& usual) {
  if (!object.is_null() && !object.is_object()) Fields::refuse(name, "it must be an object");
  for (const auto& item : object.items()) {
    const std::string& key = item.key();
    if (item.value().is_null() || contains(free, key)) continue;
    if (!usual.contains(key)) Fields::refuse(name + '.' + key, "this field is not supported");
    if (item.value() != usual[key])
      Fields::refuse(name + '.' + key, "only " + dump_json(usual[key]) + " is supported");
  }
}

Json settings_of(Fields& fields) {
  Json settings = parse_json(R"({"instructions": null, "max_output_tokens": null,
      "max_tool_calls": null, "metadata": {}, "parallel_tool_calls": true, "prompt_cache_key": null,
      "reasoning": {"effort": null, "summary": null}, "safety_identifier": null,
      "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [], "top_logprobs": 0,
      "truncation": "disabled", "user": null})");
  for (const auto& item : settings.items()) {
    if (const Json& given = fields.value(item.key()); !given.is_null()) item.value() = given;
  }
  return settings;
}

void translate_input(Fields& fields) {
  const Json& instructions = fields.value("instructions");
  if (!instructions.is_null() && !instructions.is_string())
    Fields::refuse("instructions", "it must be a string");
  OrderedJson input = fields.take_ordered("input");
  try {
    ChatInput chat = chat_input_of(instructions.is_null() ? "" : instructions.get<std::string>(),
                                   std::move(input));
    fields.set("messages", std::move(chat.messages));
    fields.set("continue_final_message", std::move(chat.unfinished));
  } catch (const Error& error) {
    Fields::refuse("input", error.what());
  }
}

void translate_text(Fields& fields) {
  require_members("text", fields.value("text"), {"format"}, {{"verbosity", "medium"}});
  OrderedJson format = std::move(fields.take_ordered("text")["format"]);
  if (format.contains("type") && format["type"] == "json_schema") {
    if (!format.contains("schema"))
      Fields::refuse("text.format", R"(it must be like {"type": "json_schema", "schema": ...})");
    format.erase("type");
    format = {{"type", "json_schema"}, {"json_schema", std::move(format)}};
  }
  fields.set("response_format", std::move(format));
}

// The reasoning comes back whole, so a wish for its summary changes nothing.
void translate_reasoning(Fields& fields) {
  require_members("reasoning", fields.value("reasoning"), {"effort", "summary", "generate_summary"},
                  {{"context", "auto"}, {"mode", "standard"}});
  fields.set("reasoning_effort", std::move(fields.take_ordered("reasoning")["effort"]));
}

// All else that it can name belongs to built-in tools, stored input or hidden reasoning.
void translate_include(Fields& fields) {
  const Json& include = fields.value("include");
  if (!include.is_null() && !include.is_array()) Fields::refuse("include", "it must be a list");
  bool scores = fields.integer("top_logprobs", 0, 0, kMostAlternatives) > 0;
  for (const Json& entry : include) {
    const std::string name = entry.is_string() ? entry.get<std::string>() : "";
    if (name == "message.output_text.logprobs") {
      scores = true;
    } else if (name != "reasoning.encrypted_content" && name != "message.input_image.image_url" &&
               name.find("_call") == std::string::npos) {
      Fields::refuse("include", excerpt(dump_json(entry)) + " is not supported");
    }
  }
  fields.set("logprobs", scores);
}

// A refusal names the field that the client sent.
template <typename Work>
auto under_own_names(const Work& work) {
  try {
    return work();
  } catch (const ApiError& error) {
    const auto own = renamed_fields().find(error.param);
    const std::string_view message = error.what();
    if (own == renamed_fields().end() || !message.starts_with(error.param)) throw;
    throw ApiError(error.status, own->second + std::string(message.substr(error.param.size())),
                   own->second, error.code);
  }
}

}  // namespace

ResponsesRequest parse_responses(std::string_view body, const ServedModels& models) {
  constexpr size_t kMostSettingsBytes = 1 << 20;
  Fields fields(body);
  refuse_stored_state(fields);
  for (const auto& [name, own] : renamed_fields())
    fields.require_usual(name, nullptr, "this route takes " + own + " instead");
  fields.require_usual("n", 1, "a response has one output");
  if (fields.value("truncation") != "auto")
    fields.require_usual("truncation", "disabled", R"(it must be "auto" or "disabled")");
  Json settings = settings_of(fields);
  fields.set("max_completion_tokens", fields.take_ordered("max_output_tokens"));
  translate_input(fields);
  translate_text(fields);
  translate_reasoning(fields);
  translate_include(fields);

  ApiRequest chat = under_own_names([&] { return parse_chat(fields, models); });
  if (chat.compile_grammar)
    chat.compile_grammar = [inner = chat.compile_grammar] { return under_own_names(inner); };
  chat.streams_usage = true;
  const Sampling& sampling = chat.completions.front().sampling;
  settings.update({{"temperature", sampling.temperature}, {"top_p", sampling.top_p}});
  ResponsesRequest request = {std::move(chat), dump_json(settings)};
  if (request.settings.size() > kMostSettingsBytes)
    throw ApiError(400, fmt::format("instructions, tools, text and metadata may have at most {} "
                                    "together, since the answer repeats them",
                                    format_bytes(kMostSettingsBytes)));
  return request;
}

}  // namespace weft
