#include "weft/serve/tools.h"

#include <algorithm>

namespace weft {
namespace {

constexpr size_t kMostTools = 256;
constexpr size_t kLongestToolName = 128;

// The object that has the fields of this type: the member named after it, or else the whole.
template <typename AnyJson>
const AnyJson* fields_of_type(const AnyJson& given, const char* type) {
  return given.contains(type) && given[type].is_object() ? &given[type] : &given;
}

// Empty unless it is a function with a name.
template <typename AnyJson>
std::string function_name(const AnyJson& given) {
  if (!given.is_object() || given.value("type", AnyJson("function")) != "function") return "";
  const AnyJson name = fields_of_type(given, "function")->value("name", AnyJson());
  return name.is_string() ? name.template get<std::string>() : "";
}

// In most call syntaxes these would end the name.
bool is_tool_name(std::string_view name) {
  return name.size() <= kLongestToolName && std::ranges::none_of(name, [](char byte) {
           return static_cast<uint8_t>(byte) <= ' ' ||
                  std::string_view("<>[](){}\"'`=,\\\x7F").find(byte) != std::string_view::npos;
         });
}

OrderedJson nested_tool(const OrderedJson& given, const std::string& name) {
  const OrderedJson& fields = *fields_of_type(given, "function");
  OrderedJson function;
  for (const auto& [key, value] : fields.items()) {
    if (value.is_null() || (key == "type" && &fields == &given)) continue;
    const char* wanted = key == "parameters" && !value.is_object()    ? "a JSON schema object"
                         : key == "strict" && !value.is_boolean()     ? "true or false"
                         : key == "description" && !value.is_string() ? "a string"
                                                                      : nullptr;
    if (wanted) Fields::refuse("tools", fmt::format("'{}' of {} must be {}", key, name, wanted));
    function[key] = value;
  }
  return {{"type", "function"}, {"function", std::move(function)}};
}

OrderedJson parse_tool_list(const OrderedJson& given, Strings& names) {
  if ((!given.is_null() && !given.is_array()) || given.size() > kMostTools)
    Fields::refuse("tools", fmt::format("it must be a list of at most {}", kMostTools));
  OrderedJson tools;
  for (const OrderedJson& tool : given) {
    std::string name = function_name(tool);
    if (name.empty())
      Fields::refuse("tools", R"(only functions are supported, like {"type": "function", )"
                              R"("function": {"name": ...}})");
    if (!is_tool_name(name))
      Fields::refuse("tools",
                     fmt::format("the name '{}' must have at most {} bytes, and no spaces, "
                                 "brackets, quotes, commas, = or \\",
                                 excerpt(name), kLongestToolName));
    if (contains(names, name)) Fields::refuse("tools", "two are named " + name);
    tools.push_back(nested_tool(tool, name));
    names.push_back(std::move(name));
  }
  return tools;
}

[[noreturn]] void refuse_tool_choice() {
  Fields::refuse("tool_choice",
                 R"(it must be "auto", "none", "required", {"type": "function", "function": )"
                 R"({"name": ...}}, or {"type": "allowed_tools", "allowed_tools": {"mode": "auto" )"
                 R"(or "required", "tools": [...]}})");
}

std::string chosen_name(const Json& given, const Strings& names) {
  std::string name = function_name(given);
  if (name.empty()) refuse_tool_choice();
  if (!contains(names, name))
    Fields::refuse("tool_choice", fmt::format("'{}' is not among the tools", excerpt(name)));
  return name;
}

void parse_tool_choice(const Json& choice, const Strings& names, ToolUse& use) {
  if (choice.is_null() || choice == "auto") return;
  if (choice == "none") {
    use.tools = nullptr;
  } else if (choice == "required") {
    use.is_required = true;
  } else if (choice.is_object() && choice.value("type", Json()) == "allowed_tools") {
    const Json& fields = *fields_of_type(choice, "allowed_tools");
    const Json mode = fields.value("mode", Json("auto"));
    const Json tools = fields.value("tools", Json());
    if ((mode != "auto" && mode != "required") || !tools.is_array()) refuse_tool_choice();
    use.is_required = mode == "required";
    Strings& allowed = use.allowed.emplace();
    for (const Json& tool : tools) allowed.push_back(chosen_name(tool, names));
    if (allowed.empty()) use.tools = nullptr;
  } else {
    use.allowed = {chosen_name(choice, names)};
    use.is_required = true;
    use.allows_parallel_calls = false;  // OpenAI's API then makes exactly one call.
  }
  if (use.is_required && use.tools.empty())
    Fields::refuse("tool_choice", "it requires a call, but there is no tool to call");
}

}  // namespace

ToolUse parse_tools(Fields& fields) {
  fields.require_usual("functions", Json::array(), "send each as one of tools instead");
  if (fields.value("function_call") != "none")
    fields.require_usual("function_call", "auto", "send tools and tool_choice instead");
  Strings names;
  ToolUse use = {.tools = parse_tool_list(fields.take_ordered("tools"), names),
                 .allows_parallel_calls = fields.flag("parallel_tool_calls", true)};
  parse_tool_choice(fields.value("tool_choice"), names, use);
  return use;
}

void expect_reply(ApiRequest& parsed, Request& request, const ChatModel& chat, ToolUse use,
                  ResponseFormat format) {
  auto compile =
      chat.expect(request, parsed.splitter.value(), std::move(use), std::move(format.rule));
  if (!compile) return;
  parsed.compile_grammar = [compile = std::move(compile), field = std::move(format.field)] {
    try {
      return compile();
    } catch (const ToolError& error) {
      Fields::refuse("tools", error.what());
    } catch (const Error& error) {
      Fields::refuse(field.empty() ? "tools" : field, error.what());
    }
  };
}

}  // namespace weft
