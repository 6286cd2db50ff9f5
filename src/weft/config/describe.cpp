#include "weft/config/describe.h"

#include "weft/base/error.h"
#include "weft/config/values.h"

namespace weft {
namespace {

std::string help_of(const Key& key) {
  if (key.kind == KeyKind::kHint && key.help.empty())
    return key.heading + ". A hint: accepted, with no effect on results.";
  if (key.kind == KeyKind::kHint)
    return fmt::format("Accepted, with no effect: a deliberate difference from MaxText. {}.",
                       key.help);
  if (key.kind == KeyKind::kUnsupported) {
    return fmt::format("{}. Not supported yet: a job refuses it away from its default. {}.",
                       key.heading, key.help);
  }
  return key.help;
}

std::string choices_of(const Key& key) {
  Strings quoted;
  for (const std::string& choice : key.runnable_choices) {
    if (!choice.empty()) quoted.push_back('`' + choice + '`');
  }
  return quoted.empty() ? "" : " Values: " + join(quoted, ", ") + '.';
}

// Values are already interpolated, so each ${ in one is a literal.
Json with_literals_escaped(Json value) {
  if (value.is_structured()) {
    for (Json& item : value) item = with_literals_escaped(item);
  } else if (value.is_string()) {
    value = replace_all(value.get<std::string>(), "${", "\\${");
  }
  return value;
}

}  // namespace

std::string explain_key(const Config& config, const std::string& name) {
  const Key* key = find_key(to_lower(name));
  if (key == nullptr) throw Error(describe_unknown_key(name));
  const Origin& origin = config.origin(key->name);
  std::string text = fmt::format("{} = {}\n  {}{}\n", key->name, config.display(key->name),
                                 help_of(*key), choices_of(*key));
  if (key->kind == KeyKind::kDerived) return text + "  set by: derivation from other keys";
  return text + fmt::format("  type: {}; default: {}\n  set by: {}{}{}", join(key->types, " or "),
                            excerpt(key->default_json),
                            origin.layer == Layer::kFile ? "the file " : "", origin.where,
                            origin.is_derived ? ", then derived from other keys" : "");
}

std::string key_reference() {
  std::string page =
      "# Keys\n\nThese keys work. `weft config --keys` prints this page, and `weft config "
      "--explain KEY` describes\n"
      "any key, including [those of other kinds](configuration.md#kinds-of-key).\n";
  std::string heading;
  for (const Key& key : all_keys()) {
    if (key.kind != KeyKind::kSupported) continue;
    if (key.heading != heading) {
      heading = key.heading;
      page += fmt::format("\n## {}\n\n| key | default | meaning |\n| --- | --- | --- |\n", heading);
    }
    page += fmt::format("| `{}` | `{}` | {}{} |\n", key.name, excerpt(key.default_json), key.help,
                        choices_of(key));
  }
  page.pop_back();
  return page;
}

std::string config_file_text(const Config& config) {
  std::string text;
  for (const Key& key : all_keys()) {
    if (key.kind != KeyKind::kDerived && !key.is_secret() &&
        config.origin(key.name).layer != Layer::kDefault)
      text += fmt::format("{}: {}\n", key.name,
                          dump_json(with_literals_escaped(config.value(key.name))));
  }
  return text;
}

}  // namespace weft
