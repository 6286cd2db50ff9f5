#include "weft/bench/recipe_values.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/config/key_table.h"
#include "weft/io/json.h"

namespace weft::bench {
namespace {

bool is_made_of(const std::string& text, std::string_view marks) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || marks.find(static_cast<char>(letter)) != std::string::npos;
  });
}

bool names_secret(const std::string& name) {
  std::string upper = to_upper(name);
  std::ranges::replace(upper, '-', '_');
  return std::ranges::any_of(split(upper, '_'), [](const std::string& word) {
    return contains({"TOKEN", "SECRET", "KEY", "APIKEY", "PASS", "PASSWD"}, word) ||
           word.ends_with("PASSWORD");
  });
}

Json::object_t mapping_of(const Json& value) {
  if (!value.is_object() && !value.is_null()) fail("write lines of `name: value` under it");
  return value.is_null() ? Json::object_t() : value.get<Json::object_t>();
}

void add_key(const std::string& name, const Json& value, TextMap& keys) {
  if (is_key_group(name) && value.is_object()) {
    for (const auto& [child, own] : value.items()) add_key(name + '.' + to_lower(child), own, keys);
    return;
  }
  const Key* key = find_key(name);
  if (key == nullptr) fail("{}", describe_unknown_key(name));
  if (key->is_secret())
    fail("{} would be saved with the results; set HF_TOKEN for `weft bench`", name);
  if (contains({"run_name", "base_output_directory", "enable_tensorboard", "compile_topology",
                "compile_topology_num_slices", "num_slices"},
               name))
    fail("{} is set for each case; use the recipe's base_output_directory, topologies and slices",
         name);
  const std::string text = value.is_structured() ? dump_json(value) : text_of(value);
  if (has_secret(text))
    fail("{} holds a password or token, which the process list would show; remove it", name);
  if (!keys.emplace(name, text).second) fail("{} is already set; remove one", name);
}

}  // namespace

std::string text_of(const Json& value) {
  if (value.is_structured()) fail("write one value, not a list or a mapping");
  std::string text = value.is_null() ? "" : value.get<std::string>();
  if (text.find('\0') != std::string::npos) fail("a value cannot hold a NUL character");
  return text;
}

Strings texts_of(const Json& value) {
  if (value.is_null()) return {};
  Strings texts;
  for (const Json& item : value.is_array() ? value : Json::array({value}))
    texts.push_back(text_of(item));
  return texts;
}

int64_t count_of(const Json& value, int64_t most) {
  const int64_t count = parse_integer(trim(text_of(value))).value_or(0);
  if (count < 1 || count > most)
    fail("'{}' is not a whole number from 1 to {}", excerpt(text_of(value)), most);
  return count;
}

bool flag_of(const Json& value) {
  return contains({"true", "yes", "on"},
                  choice_of(value, {"true", "false", "yes", "no", "on", "off"}));
}

std::string choice_of(const Json& value, const Strings& choices) {
  std::string choice = to_lower(trim(text_of(value)));
  if (contains(choices, choice)) return choice;
  const std::optional<std::string> close = closest_match(choice, choices);
  fail("'{}' is unknown; {}", excerpt(choice),
       close ? "did you mean " + *close + '?' : "choose one of " + join(choices, ", "));
}

std::string name_of(const Json& value) {
  constexpr size_t kLongest = 80;
  std::string name(trim(text_of(value)));
  if (!is_made_of(name, "._-") || name[0] == '.' || name[0] == '-' || name.size() > kLongest) {
    fail("'{}' cannot be a name; use up to {} letters, digits, dots, dashes and underscores",
         excerpt(name), kLongest);
  }
  return name;
}

Json fields_of(const Json& value, const Strings& known) {
  Json fields = Json::object();
  for (const auto& [name, own] : mapping_of(value)) {
    if (!fields.emplace(choice_of(name, known), own).second)
      fail("{} is already set; remove one", excerpt(name));
  }
  return fields;
}

TextMap keys_of(const Json& value) {
  TextMap keys;
  for (const auto& [name, own] : mapping_of(value)) add_key(to_lower(trim(name)), own, keys);
  return keys;
}

TextMap variables_of(const Json& value) {
  TextMap variables;
  for (const auto& [name, own] : mapping_of(value)) {
    if (!is_made_of(name, "_")) fail("'{}' cannot be a variable's name", excerpt(name));
    if (names_secret(name))
      fail("{} would be saved with the results; set it for `weft bench` itself", excerpt(name));
    note_variable(name, variables[name] = text_of(own));
  }
  return variables;
}

TextMap labels_of(const Json& value) {
  TextMap labels;
  for (const auto& [name, own] : mapping_of(value)) {
    if (!is_made_of(name, "._-/")) fail("'{}' cannot be a label's name", excerpt(name));
    labels[name] = text_of(own);
  }
  return labels;
}

Strings launcher_arguments_of(const Json& value) {
  Strings arguments = texts_of(value);
  for (const std::string& argument : arguments) {
    // Slurm's --export takes a list of assignments.
    for (const std::string& item : split(argument, ',')) {
      const Strings parts = split(item, '=');
      bool is_secret = item == "--token" || item == "--password";
      for (size_t i = 0; i + 1 < parts.size(); ++i) {
        note_variable(parts[i], parts[i + 1]);
        is_secret |= names_secret(parts[i]) && parts[i] != "--client-key";  // That names a file.
      }
      if (is_secret || has_secret(argument))
        fail(
            "one holds a password or token, which the process list would show; set a variable for "
            "`weft bench` itself, and give the launcher only its name");
    }
  }
  return arguments;
}

}  // namespace weft::bench
