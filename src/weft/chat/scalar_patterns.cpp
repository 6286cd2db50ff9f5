#include "weft/chat/scalar_patterns.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/grammar/lark.h"
#include "weft/io/json.h"

namespace weft::reply {
namespace {

constexpr const char* kTrueWords = R"("true" | "True")";
constexpr const char* kFalseWords = R"("false" | "False")";
constexpr const char* kNullWords = R"("null" | "None")";
constexpr const char* kIntegerPattern = "/-?(0|[1-9][0-9]*)/";
constexpr const char* kNumberPattern = R"(/-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?/)";

std::string spellings_of(const OrderedJson& value) {
  if (value.is_boolean()) return value == true ? kTrueWords : kFalseWords;
  if (value.is_null()) return kNullWords;
  return lark_string(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string pattern_of_type(const OrderedJson& schema, JsonTypes type) {
  if (type == kStrings) return LarkWriter::kAnyText;
  if (type != kNumbers)
    return type == kNulls ? any_of({kNullWords}) : any_of({kTrueWords, kFalseWords});
  const OrderedJson& names = member(schema, "type");
  const bool takes_fractions =
      names.is_null() || std::count(names.begin(), names.end(), "number") > 0;
  return takes_fractions ? kNumberPattern : kIntegerPattern;
}

// enforceable_schema() adds a pattern for the leap days and leap seconds.
std::string pattern_of_format(const std::string& format) {
  const std::string date =
      "[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|[12][0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)";
  const std::string clock = "([01][0-9]|2[0-3]):[0-5][0-9]";
  const std::string time = clock + R"(:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-])" + clock + ')';
  if (format == "date" || format == "time") return '/' + (format == "date" ? date : time) + '/';
  if (format == "date-time") return '/' + date + 'T' + time + '/';
  if (format == "uuid") return "/[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}/";
  fail(R"(the format "{}" is not enforced in this model's syntax for calls; remove it)", format);
}

// In JSON Schema, \d and \w are ASCII.
std::string escape_in_lark(char letter) {
  if (letter == 'd' || letter == 'D') return letter == 'd' ? "[0-9]" : "[^0-9]";
  if (letter == 'w' || letter == 'W') return letter == 'w' ? "[0-9a-zA-Z_]" : "[^0-9a-zA-Z_]";
  return letter == '\n' ? "\\n" : std::string{'\\', letter};
}

// A schema's pattern may match anywhere, but for its anchors, and Lark's must match the whole.
// llguidance refuses an anchor that is left inside.
std::string pattern_of_search(std::string_view search) {
  Strings branches = {""};
  bool is_in_class = false;
  bool ends_anchored = false;
  const auto end_branch = [&] {
    std::string& branch = branches.back();
    const bool starts_anchored = branch.starts_with('^');
    if (ends_anchored) branch.pop_back();
    branch = fmt::format("/{}(?:{}){}/", starts_anchored ? "" : "(?s:.*)",
                         branch.substr(starts_anchored ? 1 : 0), ends_anchored ? "" : "(?s:.*)");
  };
  for (int64_t at = 0, depth = 0; at < std::ssize(search); ++at) {
    const char letter = search[at];
    if (letter == '|' && depth == 0 && !is_in_class) {
      end_branch();
      branches.emplace_back();
    } else if (letter == '\\' && at + 1 < std::ssize(search)) {
      branches.back() += escape_in_lark(search[++at]);
    } else {
      branches.back() +=
          letter == '/' || letter == '\n' ? escape_in_lark(letter) : std::string{letter};
      is_in_class = letter == '[' || (is_in_class && letter != ']');
      if (!is_in_class) depth += (letter == '(') - (letter == ')');
      if (depth < 0)
        fail("the pattern \"{}\" closes a bracket that it did not open", excerpt(search));
    }
    ends_anchored = letter == '$';
  }
  end_branch();
  return any_of(branches);
}

void add_string_conditions(const OrderedJson& schema, Strings& conditions) {
  if (schema.contains("minLength") || schema.contains("maxLength")) {
    const OrderedJson& most = member(schema, "maxLength");
    conditions.push_back(fmt::format("/(?s:.){{{},{}}}/", schema.value("minLength", 0),
                                     most.is_null() ? "" : most.dump()));
  }
  if (schema.contains("format")) conditions.push_back(pattern_of_format(schema["format"]));
  if (!schema.contains("pattern")) return;
  if (!schema["pattern"].is_string()) fail("a pattern must be a string");
  conditions.push_back(pattern_of_search(schema["pattern"].get<std::string>()));
}

}  // namespace

void refuse_keywords(const OrderedJson& schema, const Strings& keywords) {
  for (const std::string& keyword : keywords) {
    if (schema.contains(keyword))
      fail(
          "the keyword \"{}\" is not enforced there in this model's syntax for calls; remove it, "
          "and check the arguments for it",
          keyword);
  }
}

std::string ScalarPatterns::of(const OrderedJson& schema, JsonTypes type) {
  if ((types_.of(schema) & type) == 0) return "";
  const auto [entry, is_new] = known_.try_emplace({&schema, type});
  if (is_new) entry->second = lark_.terminal(join(conditions_of(schema, type), " & "));
  if (entry->second.empty()) fail("a $ref leads back to itself");
  return entry->second;
}

Strings ScalarPatterns::conditions_of(const OrderedJson& schema, JsonTypes type) {
  Strings conditions = {pattern_of_type(schema, type)};
  if (type == kStrings) add_string_conditions(schema, conditions);
  if (type == kNumbers)
    refuse_keywords(schema,
                    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"});
  if (schema.contains("const")) conditions.push_back(any_of({spellings_of(schema["const"])}));
  for (const char* keyword : {"enum", "anyOf", "oneOf"}) {
    Strings choices;
    for (const OrderedJson& choice : member(schema, keyword)) {
      if (keyword != std::string_view("enum")) {
        choices.push_back(of(choice, type));
      } else if (type_of(choice) == type) {
        choices.push_back(spellings_of(choice));
      }
    }
    std::erase(choices, "");
    if (!choices.empty()) conditions.push_back(any_of(choices));
    if (keyword == std::string_view("oneOf") && choices.size() > 1)
      refuse_keywords(schema, {keyword});
  }
  for (const OrderedJson& part : member(schema, "allOf")) conditions.push_back(of(part, type));
  if (schema.contains("$ref")) conditions.push_back(of(*types_.alias_of(schema), type));
  return conditions;
}

std::string ScalarPatterns::lookalikes(JsonTypes types) {
  const auto if_any = [&](JsonTypes type, std::string pattern) {
    return (types & type) != 0 ? std::move(pattern) : "";
  };
  // Python's tuples are lists too.
  const std::string word =
      any_of({if_any(kNumbers, kNumberPattern),
              if_any(kBooleans, any_of({kTrueWords, kFalseWords})), if_any(kNulls, kNullWords)});
  const std::string bracket = any_of({if_any(kArrays, R"(/[\[(]/)"), if_any(kObjects, R"("{")")});
  const std::string value = any_of({word.empty() ? "" : word + ' ' + LarkWriter::kBlanks,
                                    bracket.empty() ? "" : bracket + ' ' + LarkWriter::kAnyBytes});
  return value.empty() ? "" : fmt::format("({} {})", LarkWriter::kBlanks, value);
}

}  // namespace weft::reply
