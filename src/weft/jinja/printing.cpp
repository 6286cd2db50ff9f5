#include "weft/jinja/printing.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/jinja/operators.h"
#include "weft/jinja/strings.h"

namespace weft::jinja {
namespace {

std::string python_escape(uint32_t code) {
  if (is_printable(code)) return "";
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(uint32_t code) {
  if (code >= ' ') return "";
  return code == '\b' ? "\\b" : code == '\f' ? "\\f" : fmt::format("\\u{:04x}", code);
}

std::string ascii_json_escape(uint32_t code) {
  if (code < 0x7F) return json_escape(code);
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

// `escape` gives nothing for a character that stands for itself.
void write_quoted(std::string& out, std::string_view text, char quote,
                  std::string (*escape)(uint32_t)) {
  spend_on_scan(text.size());
  out += quote;
  while (!text.empty()) {
    const std::string_view bytes = text.substr(0, character_bytes(text[0]));
    const char32_t code = take_character(text);
    if (bytes[0] == quote || code == '\\') {
      out += {'\\', bytes[0]};
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (const std::string escaped = escape(code); !escaped.empty()) {
      append(out, escaped);
    } else {
      out += bytes;
    }
  }
  append(out, {&quote, 1});
}

std::string scalar_repr(const Value& value) {
  if (value.is(Kind::kUndefined)) return "Undefined";
  if (value.is(Kind::kNone)) return "None";
  if (value.is(Kind::kBool)) return value.is_true() ? "True" : "False";
  if (value.is(Kind::kInteger)) return std::to_string(value.integer());
  if (!value.is(Kind::kFloat)) fail("printing this {} is not supported", value.type_name());
  if (!value.label().empty()) return std::string(value.label());
  if (std::isnan(value.number())) return "nan";
  const std::string digits = fmt::format("{}", value.number());
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

void write_repr(std::string& out, const Value& value) {
  if (value.is(Kind::kString)) {
    const std::string& text = value.text();
    const bool has_only_single = text.find('\'') != text.npos && text.find('"') == text.npos;
    return write_quoted(out, text, has_only_single ? '"' : '\'', python_escape);
  }
  const bool is_dict = value.is(Kind::kDict);
  if (!is_dict && !value.is_array()) return append(out, scalar_repr(value));
  const std::string_view brackets = is_dict ? "{}" : value.is(Kind::kList) ? "[]" : "()";
  out += brackets[0];
  for (size_t i = 0; i < value.length(); ++i) {
    if (i > 0) out += ", ";
    if (is_dict) {
      write_repr(out, value.dict().keys()[i]);
      out += ": ";
    }
    write_repr(out, (is_dict ? value.dict().values() : value.items())[i]);
  }
  if (value.is(Kind::kTuple) && value.length() == 1) out += ',';
  append(out, brackets.substr(1));
}

std::string scalar_json(const Value& value) {
  if (value.is(Kind::kNone)) return "null";
  if (value.is(Kind::kBool)) return value.is_true() ? "true" : "false";
  if (!value.is_number()) value.refuse("something that JSON can hold");
  if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
  return std::isnan(value.number()) ? "NaN" : scalar_repr(value);
}

void write_json(std::string& out, const Value& value, const JsonStyle& style, int depth) {
  if (value.is(Kind::kString)) {
    return write_quoted(out, value.text(), '"',
                        style.escapes_non_ascii ? ascii_json_escape : json_escape);
  }
  const bool is_dict = value.is(Kind::kDict);
  if (!is_dict && !value.is_array()) return append(out, scalar_json(value));
  const auto break_line = [&](int indents) {
    if (!style.indent) return;
    out += '\n';
    for (int i = 0; i < indents; ++i) append(out, *style.indent);
  };
  Value entries = value.iterated();
  if (is_dict && style.sorts_keys) entries = sorted(entries.items(), entries.items(), false);
  out += is_dict ? '{' : '[';
  for (size_t i = 0; i < entries.length(); ++i) {
    const Value& entry = entries.items()[i];
    if (i > 0) append(out, style.item_separator);
    break_line(depth + 1);
    if (is_dict) {
      write_json(out, entry.is(Kind::kString) ? entry : scalar_json(entry), style, depth);
      append(out, style.key_separator);
    }
    write_json(out, is_dict ? *value.dict().find(entry) : entry, style, depth + 1);
  }
  if (entries.is_true()) break_line(depth);
  append(out, is_dict ? "}" : "]");
}

}  // namespace

std::string str(const Value& value) {
  if (!value.is(Kind::kString)) return value.is(Kind::kUndefined) ? "" : repr(value);
  spend_on_copy(value.text().size());
  return value.text();
}

std::string repr(const Value& value) {
  std::string text;
  write_repr(text, value);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string text;
  write_json(text, value, style, 0);
  return text;
}

std::string format_percent(std::string_view pattern, const Values& values) {
  std::string text;
  size_t used = 0;
  for (size_t at = 0; (at = pattern.find('%')) != pattern.npos; pattern.remove_prefix(at + 2)) {
    append(text, pattern.substr(0, at));
    const std::string_view field = pattern.substr(at, 2);
    if (field == "%%") {
      text += '%';
      continue;
    }
    if (field != "%s" && field != "%r" && field != "%d")
      fail("the format '{}' is not supported", excerpt(pattern.substr(at)));
    if (used == values.size()) fail("the format has more fields than values");
    const Value& value = values[used++];
    append(text, field == "%s" ? str(value) : repr(field == "%r" ? value : truncated(value)));
  }
  if (used < values.size()) fail("the format has fewer fields than values");
  append(text, pattern);
  return text;
}

std::string format_braces(std::string_view pattern, const Arguments& arguments) {
  spend_on_scan(pattern.size());
  std::string text;
  int64_t next = 0;
  for (size_t at = 0; (at = pattern.find_first_of("{}")) != pattern.npos;) {
    append(text, pattern.substr(0, at));
    pattern.remove_prefix(at);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      text += pattern[0];
      pattern.remove_prefix(2);
      continue;
    }
    const size_t end = pattern.find_first_of("}:!.[");
    if (end == 0 || end == pattern.npos || pattern[end] != '}')
      fail("the format '{}' is not supported", excerpt(pattern));
    const std::string_view field = pattern.substr(1, end - 1);
    const int64_t index = field.empty() ? next++ : parse_integer(field).value_or(-1);
    const bool is_positional = index >= 0 && index < std::ssize(arguments.positional);
    const Value* value =
        is_positional ? &arguments.positional[index] : arguments.named.find_name(field);
    if (!value) fail("the format's field {{{}}} has no value", excerpt(field));
    append(text, str(*value));
    pattern.remove_prefix(end + 1);
  }
  append(text, pattern);
  return text;
}

}  // namespace weft::jinja
