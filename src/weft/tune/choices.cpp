#include "weft/tune/choices.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace weft::tune {
namespace {

bool needs_no_quotes(const Json& item) {
  const auto& text = item.get_ref<const std::string&>();
  return !text.empty() && std::isalpha(static_cast<unsigned char>(text[0])) != 0 &&
         !contains({"yes", "no", "on", "off", "true", "false", "null"}, to_lower(text)) &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

// As it is typed after key=.
std::string typed(const Json& value) {
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_array() && std::ranges::all_of(value, needs_no_quotes))
    return '[' + join(value.get<Strings>(), ",") + ']';
  return replace_all(value.is_string() ? value.get<std::string>() : dump_json(value), "${", "\\${");
}

}  // namespace

Choices::Choices(ConfigSources given)
    : given_(std::move(given)), preview_(preview_config(given_)) {}

void Choices::offer(const std::string& key, const Json& value, Shown shown) {
  if (preview_.is_set(key)) return;
  const auto old = std::ranges::find(chosen_, key, &Choice::key);
  (old == chosen_.end() ? chosen_.emplace_back() : *old) = {key, typed(value), shown};
}

ConfigSources Choices::sources() const {
  ConfigSources all = given_;
  for (const Choice& choice : chosen_) all.arguments.push_back(choice.key + '=' + choice.value);
  return all;
}

Strings Choices::shown() const {
  Strings keys;
  for (const Choice& choice : chosen_) {
    if (choice.shown == Shown::kYes) keys.push_back(choice.key + '=' + choice.value);
  }
  return keys;
}

}  // namespace weft::tune
