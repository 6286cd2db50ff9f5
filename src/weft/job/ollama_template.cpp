#include "weft/job/ollama_template.h"

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/json.h"

namespace weft {
namespace {

// What a template writes before, between and after the messages. Empty if it refuses them, or does
// not show each in its turn.
Strings text_around(const ChatTemplate& turns, const Strings& roles) {
  Json messages = Json::array();
  for (const std::string& role : roles)
    messages.push_back({{"role", role}, {"content", fmt::format("Probe{}x", messages.size())}});
  std::string rest;
  try {
    rest = turns.render(dump_json({{"messages", messages}, {"add_generation_prompt", true}}));
  } catch (const Error&) {
    return {};
  }
  Strings parts;
  for (const Json& message : messages) {
    const std::string content = message["content"];
    const size_t at = rest.find(content);
    if (at == std::string::npos) return {};
    parts.push_back(rest.substr(0, at));
    rest.erase(0, at + content.size());
  }
  parts.push_back(rest);
  return parts;
}

// As a string constant, in which neither Go nor the Modelfile finds any markup.
std::string go_constant(std::string_view text) {
  return text.empty() ? "" : "{{ " + dump_json(text) + " }}";
}

}  // namespace

std::optional<std::string> ollama_template(const ChatTemplate& turns, std::string_view bos) {
  const Strings plain = text_around(turns, {"user", "assistant", "user", "assistant", "user"});
  if (plain.empty()) return std::nullopt;
  const std::string& start = plain[0];
  const std::string& to_answer = plain[1];
  const std::string& to_question = plain[2];
  const std::string& end = plain[5];
  if (plain[3] != to_answer || plain[4] != to_question ||
      text_around(turns, {"user"}) != Strings{start, end})
    return std::nullopt;

  // Where the template has no fixed place for a system message, it opens the first question.
  Strings system = text_around(turns, {"system", "user", "assistant", "user"});
  if (system.empty() ||
      Strings(system.begin() + 2, system.end()) != Strings{to_answer, to_question, end})
    system = {start, "\n\n"};
  const auto opening = [&](std::string_view text) {
    return go_constant(text.substr(text.starts_with(bos) ? bos.size() : 0));
  };
  return "{{ if .System }}" + opening(system[0]) + "{{ .System }}" + go_constant(system[1]) +
         "\n{{- else }}" + opening(start) +
         "{{ end }}\n"
         "{{- $later := false }}{{ range .Messages }}\n"
         "{{- if eq .Role \"user\" }}{{ if $later }}" +
         go_constant(to_question) +
         "{{ end }}{{ $later = true }}{{ .Content }}\n"
         "{{- else if eq .Role \"assistant\" }}" +
         go_constant(to_answer) + "{{ .Content }}{{ end }}\n{{- end }}" + go_constant(end);
}

}  // namespace weft
