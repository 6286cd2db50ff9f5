#include "weft/cli/command_mistakes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "weft/config/foreign_names.h"
#include "weft/config/key_table.h"
#include "weft/io/builtin.h"

namespace weft {
namespace {

const CLI::App* inner_command(const CLI::App& command, const std::string& name) {
  const std::vector<const CLI::App*> all = command.get_subcommands({});
  const auto found = std::ranges::find(all, name, &CLI::App::get_name);
  return found == all.end() ? nullptr : *found;
}

std::string describe_unknown_command(const CLI::App& parent, const std::string& path,
                                     const std::string& typed) {
  const std::string word = to_lower(typed);
  Strings names;
  for (const CLI::App* inner : parent.get_subcommands({})) names.push_back(inner->get_name());
  std::optional<std::string> meant;
  if (const std::optional<std::string> close = closest_match(word, names))
    meant = path + ' ' + *close;
  if (parent.get_parent() == nullptr) {
    if (word == "version") meant = "weft --version";
    for (TableRow& row : builtin_table("commands.tsv")) {
      if (!word.empty() && contains(split(row["other_names"], ' '), word)) meant = row["command"];
    }
  }
  return fmt::format("`{}` has no command '{}'; {}", path,
                     excerpt(typed.substr(0, typed.find('='))),
                     meant ? "did you mean `" + *meant + "`?" : '`' + path + " --help` lists them");
}

const CLI::Option* flag_named(const CLI::App& command, const std::string& flag) {
  const std::vector<const CLI::Option*> all = command.get_options();
  const auto found = std::ranges::find_if(all, [&](const CLI::Option* option) {
    return flag.starts_with("--") ? contains(option->get_lnames(), flag.substr(2))
                                  : contains(option->get_snames(), flag.substr(1, 1));
  });
  return found == all.end() ? nullptr : *found;
}

// A sweep's own settings are no keys.
bool takes_keys(const CLI::App& command) {
  return command.get_name() != "bench" && command.get_option_no_throw("settings") != nullptr;
}

std::optional<std::string> advice_for_flag(const CLI::App& command, const std::string& flag) {
  const std::string word =
      to_lower(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())));
  const std::string key = replace_all(word, "-", "_");
  const auto as_key = [&](const std::string& advice) {
    const bool names_key =
        advice.starts_with("did you mean ") && !advice.starts_with("did you mean -");
    return names_key ? advice + " Keys are written as key=value, with no dashes." : advice;
  };
  Strings flags;
  for (const CLI::Option* option : command.get_options())
    flags.insert(flags.end(), option->get_lnames().begin(), option->get_lnames().end());
  const std::string dashed = replace_all(word, "_", "-");
  if (contains(flags, dashed)) return "did you mean --" + dashed + '?';
  if (takes_keys(command)) {
    if (const ForeignName* foreign = find_foreign_name(key)) return as_key(foreign->advice());
    if (const Key* own = find_key(key); own != nullptr && own->kind == KeyKind::kSupported)
      return fmt::format("it is a key, so write {}={}", key,
                         own->types == Strings{"bool"} ? "true" : "VALUE");
  }
  if (const std::optional<std::string> close = closest_match(dashed, flags))
    return "did you mean --" + *close + '?';
  const std::optional<std::string> advice =
      takes_keys(command) && find_key(key) == nullptr && key.size() > 2 ? advice_for_key(key)
                                                                        : std::nullopt;
  return advice ? std::optional(as_key(*advice)) : std::nullopt;
}

bool looks_like_flag(const std::string& argument) {
  const size_t start = argument.find_first_not_of('-');
  return (start == 1 || start == 2) &&
         std::isalpha(static_cast<unsigned char>(argument[start])) != 0;
}

}  // namespace

std::optional<std::string> find_mistake(const CLI::App& program, const Strings& arguments) {
  const CLI::App* command = &program;
  std::string path = "weft";
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    const std::string& argument = arguments[i];
    const std::string name = argument.substr(0, argument.find('='));
    if (looks_like_flag(argument)) {
      const CLI::Option* option = flag_named(*command, name);
      if (option == nullptr) {
        return fmt::format(
            "`{}` has no flag {}; {}", path, excerpt(name),
            advice_for_flag(*command, name).value_or('`' + path + " --help` lists them"));
      }
      const bool is_whole = argument.starts_with("--") ? name == argument : argument.size() == 2;
      if (is_whole && option->get_items_expected_min() > 0) ++i;
    } else if (const CLI::App* inner = inner_command(*command, argument)) {
      command = inner;
      path += ' ' + argument;
    } else if (command->get_require_subcommand_min() > 0) {
      return describe_unknown_command(*command, path, argument);
    } else if (const std::string flag = "--" + replace_all(name, "_", "-");
               name != argument && takes_keys(*command) && find_key(name) == nullptr &&
               flag_named(*command, flag) != nullptr) {
      return fmt::format("there is no key '{}'; did you mean the flag {}?", name, flag);
    }
  }
  return std::nullopt;
}

}  // namespace weft
