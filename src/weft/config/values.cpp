#include "weft/config/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "weft/base/error.h"
#include "weft/config/regex_list.h"
#include "weft/io/yaml.h"

namespace weft {
namespace {

using Parsed = std::optional<Json>;

std::string folded(const Json& scalar) { return to_lower(trim(format_value(scalar))); }

std::optional<double> parse_real(std::string_view text) {
  std::string digits(text.starts_with('+') ? text.substr(1) : text);
  if (!digits.starts_with('_')) std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  double value = 0;
  const auto result = std::from_chars(digits.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

Parsed parse_whole(std::string_view text) {
  constexpr double kLargestExact = 0x1p53;
  const std::optional<double> value = parse_real(text);
  if (!value || *value != std::trunc(*value) || std::abs(*value) >= kLargestExact) return {};
  return Json(static_cast<int64_t>(*value));
}

// For values of no declared type.
Json inferred(const Json& written) {
  Json result = written;
  if (written.is_structured()) {
    for (Json& item : result) item = inferred(item);
  } else if (const std::string text = folded(written); text == "true" || text == "false") {
    result = text == "true";
  } else if (const Parsed whole = parse_whole(text)) {
    result = *whole;
  } else if (const std::optional<double> real = parse_real(text)) {
    result = *real;
  }
  return result;
}

Parsed parse_as(std::string_view type, const Json& written);

Parsed parse_list(std::string_view item_type, const Json& written) {
  Json items = Json::array();
  if (written.is_object()) return {};
  if (means_nothing(written)) return items;
  for (const Json& item : written) {  // A scalar counts as a list of one.
    // An item stays as it is written, though it be white space or "none".
    const Parsed parsed =
        parse_as(item_type == "str" || item_type == "regex" ? "text" : item_type, item);
    if (!parsed) return {};
    items.push_back(*parsed);
  }
  return items;
}

Parsed parse_as(std::string_view type, const Json& written) {
  if (type == "any") return inferred(written);
  if (type == "list") return parse_list("any", written);
  if (type.starts_with("list[")) return parse_list(type.substr(5, type.size() - 6), written);
  if (type == "dict" && means_nothing(written)) return Json::object();
  if (type == "dict" && written.is_object()) return inferred(written);
  if (written.is_structured()) return {};
  if (type == "bool" && contains({"true", "yes", "on", "1"}, folded(written))) return Json(true);
  if (type == "bool" && contains({"false", "no", "off", "0"}, folded(written))) return Json(false);
  if (type == "int") return parse_whole(folded(written));
  if (type == "float") {
    const std::optional<double> real = parse_real(folded(written));
    return real ? Parsed(Json(*real)) : Parsed();
  }
  if (type == "text") return Json(written.is_null() ? "" : format_value(written));
  if (type == "str") return Json(means_nothing(written) ? "" : format_value(written));
  return {};
}

std::string describe_types(const Strings& types) {
  Strings words;
  for (const std::string& type : types) {
    words.emplace_back(type == "bool"             ? "true or false"
                       : type == "int"            ? "a whole number"
                       : type == "float"          ? "a number"
                       : type == "list[int]"      ? "a list of whole numbers"
                       : type.starts_with("list") ? "a list such as [a,b]"
                       : type == "dict"           ? "a mapping"
                       : type == "null"           ? "null"
                                                  : "text");
  }
  return join(words, ", or ");
}

[[noreturn]] void refuse(const Key& key, const std::string& expected, const Json& written) {
  fail("{} must be {}, not '{}'", key.name, expected,
       key.is_secret() ? "..." : excerpt(format_value(written)));
}

Json chosen(const Key& key, const Json& written) {
  for (const std::string& choice : key.choices) {
    const bool both_nothing = means_nothing(written) && means_nothing(Json(choice));
    if (both_nothing || to_lower(choice) == folded(written)) return choice;
  }
  const std::optional<std::string> match = closest_match(folded(written), key.choices);
  fail("{} cannot be '{}'; {}", key.name, excerpt(format_value(written)),
       match && !match->empty() ? "did you mean " + *match + "?"
                                : "choose one of '" + join(key.choices, "', '") + "'");
}

void check_range(const Key& key, const Json& value) {
  if (key.range.empty() || !value.is_number()) return;
  const auto number = value.get<double>();
  if (const size_t dots = key.range.find(".."); dots != std::string::npos) {
    const std::string low = key.range.substr(0, dots);
    const std::string high = key.range.substr(dots + 2);
    if (number < parse_real(low) || number > parse_real(high)) {
      refuse(key, "from " + low + " to " + high, value);
    }
  } else if (key.range.starts_with(">=")) {
    if (number < parse_real(key.range.substr(2)))
      refuse(key, "at least " + key.range.substr(2), value);
  } else if (number <= parse_real(key.range.substr(1))) {
    refuse(key, "above " + key.range.substr(1), value);
  }
}

// Arguments and environment variables give lists and mappings as text.
Json with_structure(const Key& key, const Json& written) {
  const auto takes_structure = [](const std::string& type) {
    return type.starts_with("list") || type == "dict" || type == "any";
  };
  if (!written.is_string() || std::none_of(key.types.begin(), key.types.end(), takes_structure)) {
    return written;
  }
  const std::string_view text = trim(written.get_ref<const std::string&>());
  if (contains(key.types, "list[regex]")) return parse_regex_list(text);
  return text.starts_with('[') || text.starts_with('{') ? parse_yaml_value(text) : written;
}

}  // namespace

bool means_nothing(const Json& written) {
  return !written.is_structured() && contains({"", "none", "null", "~"}, folded(written));
}

Json typed_value(const Key& key, const Json& written) {
  if (contains(key.types, "null") && means_nothing(written)) return nullptr;
  if (!key.choices.empty()) return chosen(key, written);
  const Json structured = with_structure(key, written);
  for (const std::string& type : key.types) {
    if (Parsed value = parse_as(type, structured)) {
      check_range(key, *value);
      return std::move(*value);
    }
  }
  refuse(key, describe_types(key.types), written);
}

bool is_a_default(const Key& key, const Json& value) {
  const auto matches = [&](const Json& other) {
    return value == other || (means_nothing(value) && means_nothing(other));
  };
  const Json others = parse_json(key.other_defaults_json);
  return matches(parse_json(key.default_json)) ||
         std::any_of(others.begin(), others.end(), matches);
}

std::string format_value(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

}  // namespace weft
