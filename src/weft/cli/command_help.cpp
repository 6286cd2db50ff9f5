#include "weft/cli/command_help.h"

#include <fmt/format.h>

#include <algorithm>

#include "weft/config/key_table.h"
#include "weft/io/builtin.h"

namespace weft {
namespace {

constexpr size_t kHelpColumns = 80;

// Goes on from `line`, and indents the further lines. Each but the last ends with `mark`.
std::string wrap_words(std::string line, const Strings& words, size_t indent,
                       std::string_view mark = "") {
  std::string text;
  bool has_word = false;
  for (const std::string& word : words) {
    if (has_word && line.size() + 1 + word.size() + mark.size() > kHelpColumns) {
      text += fmt::format("{}{}\n", line, mark);
      line.assign(indent, ' ');
      has_word = false;
    }
    line += std::exchange(has_word, true) ? ' ' + word : word;
  }
  return text + line + '\n';
}

std::string help_paragraph(std::string_view text) { return wrap_words("", split(text, ' '), 0); }

using HelpEntries = std::vector<std::pair<std::string, std::string>>;

// A name that is too long for the first column has a line to itself.
std::string help_section(const char* title, const HelpEntries& entries) {
  constexpr size_t kLongestName = 27;
  if (entries.empty()) return "";
  size_t width = 0;
  for (const auto& [name, meaning] : entries)
    width = std::max(width, std::min(name.size(), kLongestName));
  std::string text = fmt::format("\n{}:\n", title);
  for (const auto& [name, meaning] : entries) {
    const bool fits = name.size() <= width;
    if (!fits) text += "  " + name + '\n';
    text += wrap_words(fmt::format("  {:<{}}  ", fits ? name : "", width), split(meaning, ' '),
                       width + 4);
  }
  return text;
}

HelpEntries flag_entries(const CLI::App& command) {
  HelpEntries entries;
  for (const CLI::Option* option : command.get_options()) {
    if (!option->nonpositional() || option == command.get_help_ptr()) continue;
    std::string name = replace_all(option->get_name(false, true), ",", ", ");
    std::string meaning = option->get_description();
    if (option->get_type_size() != 0) {
      // CLI11 puts what a value is checked for after its type.
      const std::string type = option->get_type_name();
      name += ' ' + type.substr(0, type.find(':'));
      if (const size_t choices = type.find(":{"); choices != std::string::npos)
        meaning += ". One of " +
                   replace_all(type.substr(choices + 2, type.find('}') - choices - 2), ",", ", ");
      if (!option->get_default_str().empty())
        meaning += " (default: " + option->get_default_str() + ')';
    }
    if (!option->get_envname().empty()) meaning += ", or set " + option->get_envname();
    entries.emplace_back(name, meaning);
  }
  return entries;
}

HelpEntries key_entries(const std::string& names) {
  HelpEntries entries;
  for (const std::string& name : split(names, ' ')) {
    if (const Key* key = find_key(name)) entries.emplace_back(name, key->help);
  }
  return entries;
}

// Each can be pasted into a shell, so a line never breaks within quotes or after a flag.
std::string example_lines(const std::string& examples) {
  std::string text;
  for (const std::string& example : split(examples, ';')) {
    Strings words;
    for (const std::string& word : split(trim(example), ' ')) {
      const bool joins =
          !words.empty() &&
          (std::ranges::count(words.back(), '\'') % 2 == 1 ||
           (words.back().starts_with('-') && words.back().find(' ') == std::string::npos));
      joins ? words.back() += ' ' + word : words.emplace_back(word);
    }
    text += wrap_words("  weft ", words, 6, " \\");
  }
  return text;
}

std::string help_text(const CLI::App* command, const std::string& path, CLI::AppFormatMode) {
  const std::vector<TableRow> rows = builtin_table("commands.tsv");
  const auto found =
      std::ranges::find(rows, path, [](const TableRow& row) { return row.at("command"); });
  TableRow row = found == rows.end() ? TableRow() : *found;
  const HelpEntries flags = flag_entries(*command);
  const bool is_top = command->get_parent() == nullptr;
  const std::string usage = row["arguments"] + (flags.empty() || is_top ? "" : " [FLAGS]");

  std::string text = help_paragraph(command->get_description());
  text += '\n' + std::string(trim(wrap_words("Usage: " + path + ' ', split(trim(usage), ' '), 9)));
  text += '\n';
  if (row["arguments"].starts_with("MODEL"))
    text += "\nMODEL is a run, a model's folder, or a name on the Hub such as owner/name.\n";
  if (!row["examples"].empty()) text += "\nExamples:\n" + example_lines(row["examples"]);
  HelpEntries commands;
  for (const CLI::App* inner : command->get_subcommands({}))
    commands.emplace_back(inner->get_name(), inner->get_description());
  text += help_section("Commands", commands) + help_section("Flags", flags) +
          help_section("Main keys", key_entries(row["keys"]));
  if (is_top || !row["keys"].empty())
    text += "\n`weft config --keys` lists all keys, and `weft config --explain KEY` one.\n";
  text.pop_back();
  return text;
}

}  // namespace

std::shared_ptr<CLI::FormatterBase> help_formatter() {
  return std::make_shared<CLI::FormatterLambda>(help_text);
}

}  // namespace weft
