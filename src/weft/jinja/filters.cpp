#include <charconv>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/jinja/builtins.h"
#include "weft/jinja/operators.h"
#include "weft/jinja/printing.h"
#include "weft/jinja/strings.h"

namespace weft::jinja {
namespace {

Value generator(Values items) { return {std::move(items), Kind::kGenerator}; }
Value as_string(Self self, Given) { return self.is(Kind::kString) ? self : str(self); }
Value length(Self self, Given) { return self.length(); }
Value escape(Self self, Given) { return Value::markup(escape_html(self)); }

// `path` is a key, or several between dots.
Value follow(Value value, const Value& path, const Value& fallback = {}) {
  spend_steps(1);
  if (!path.is_set()) return value;
  for (const Value& key : path.is(Kind::kString) ? split(path.text(), ".", -1) : Values(1, path)) {
    const auto index = key.is(Kind::kString) ? parse_integer(key.text()) : std::nullopt;
    value = item_of(value, index && *index >= 0 ? Value(*index) : key);
    if (value.is(Kind::kUndefined) && fallback.is_set()) value = fallback;
  }
  return value;
}

Values keys_of(const Value& list, const Value& path, const Value& is_case_sensitive = true) {
  Values keys;
  for (const Value& item : list.items()) {
    const Value key = follow(item, path);
    keys.push_back(key.is(Kind::kString) && !is_case_sensitive.is_true() ? lower(key.text()) : key);
  }
  return keys;
}

Arguments without_first(Given given, size_t count) {
  if (given.positional.size() < count) fail("an argument is missing");
  spend_steps(given.positional.size() + given.named.size());
  return {Values(given.positional.begin() + count, given.positional.end()), given.named};
}

template <bool kKeeps, size_t kPaths>
Value select(Self self, Given given) {
  if (!self.is_true()) return generator({});
  const bool has_test = given.positional.size() > kPaths;
  const Arguments rest = without_first(given, kPaths + (has_test ? 1 : 0));
  const Builtin test = has_test ? test_named(given.positional[kPaths].text()) : nullptr;
  const Value list = self.iterated();
  Values kept;
  for (const Value& item : list.items()) {
    const Value subject = follow(item, kPaths > 0 ? given.positional[0] : Value());
    if ((test ? test(subject, rest) : subject).is_true() == kKeeps) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value map(Self self, Given given) {
  if (!self.is_true()) return generator({});
  const Value list = self.iterated();
  Values results;
  if (given.positional.empty()) {
    const auto [path, fallback] = given.bind("attribute", "default");
    path.require_defined();
    for (const Value& item : list.items()) results.push_back(follow(item, path, fallback));
  } else {
    // A string's items are strings, so map('map', 'map', ...) could recurse for as long as it goes.
    thread_local int depth = 0;
    const Level level(depth, kMaxNesting, "maps nest");
    const Builtin filter = filter_named(given.positional[0].text());
    const Arguments rest = without_first(given, 1);
    for (const Value& item : list.items()) results.push_back(filter(item, rest));
  }
  return generator(std::move(results));
}

Value sort(Self self, Given given) {
  const auto [is_reversed, is_case_sensitive, path] =
      given.bind("reverse", "case_sensitive", "attribute");
  if (path.is(Kind::kString) && search(path.text(), ",") != std::string::npos)
    fail("sorting by several attributes is not supported");
  const Value list = self.iterated();
  return sorted(list.items(), keys_of(list, path, is_case_sensitive), is_reversed.is_true());
}

Value dictsort(Self self, Given given) {
  const auto [is_case_sensitive, by, is_reversed] = given.bind("case_sensitive", "by", "reverse");
  const Value pairs = self.dict().pairs();
  const Values keys = keys_of(pairs, equal(by, "value") ? 1 : 0, is_case_sensitive);
  return sorted(pairs.items(), keys, is_reversed.is_true());
}

Value unique(Self self, Given given) {
  const auto [is_case_sensitive, path] = given.bind("case_sensitive", "attribute");
  const Value list = self.iterated();
  const Values keys = keys_of(list, path, is_case_sensitive);
  Dict firsts;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!firsts.find(keys[i])) firsts.set(keys[i], list.items()[i]);
  }
  return generator(firsts.values());
}

Value first(Self self, Given) {
  const Value list = self.iterated(1);
  return list.is_true() ? list.items()[0] : Value::undefined("an empty sequence has no items");
}

Value last(Self self, Given given) {
  if (self.length() == 0) return first(self, given);
  return item_of(self.is(Kind::kDict) ? self.iterated() : self, -1);
}

template <bool kIsLargest>
Value extreme(Self self, Given given) {
  const auto [is_case_sensitive, path] = given.bind("case_sensitive", "attribute");
  const Value list = self.iterated();
  return first(sorted(list.items(), keys_of(list, path, is_case_sensitive), kIsLargest), given);
}

Value sum(Self self, Given given) {
  const auto [path, start] = given.bind("attribute", "start");
  Value total = start.is_given() ? start : 0;
  for (const Value& item : keys_of(self.iterated(), path)) total = calculate("+", total, item);
  return total;
}

Value joined(Self self, Given given) {
  const auto [separator, path] = given.bind("d", "attribute");
  Values strings = keys_of(self.iterated(), path);
  for (Value& item : strings) item = as_string(item, given);
  return join(strings, str(separator));
}

Value or_default(Self self, Given given) {
  const auto [fallback, replaces_false] = given.bind("default_value", "boolean");
  if (replaces_false.is_true() ? self.is_true() : !self.is(Kind::kUndefined)) return self;
  return fallback.is_given() ? fallback : "";
}

// The number that a value is or spells, or else None.
Value number_in(const Value& value) {
  value.require_defined();
  if (!value.is(Kind::kString)) return value.is_number() ? value : Value::none();
  spend_on_scan(value.text().size());
  std::string_view text = strip(value.text(), Ends::kBoth);
  if (text.starts_with('+')) text.remove_prefix(1);
  if (const std::optional<int64_t> whole = parse_integer(text)) return *whole;
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? Value(number) : Value::none();
}

Value to_integer(Self self, Given given) {
  const auto [fallback] = given.bind("default");
  const Value number = number_in(self);
  if (number.is_number() && std::isfinite(number.number())) return truncated(number);
  return fallback.is_given() ? fallback : 0;
}

Value to_float(Self self, Given given) {
  const auto [fallback] = given.bind("default");
  const Value number = number_in(self);
  return number.is_number() ? number.number() : fallback.is_given() ? fallback : 0.0;
}

Value rounded(Self self, Given given) {
  const auto [precision, method] = given.bind("precision", "method");
  const int64_t digits = precision.is_given() ? precision.integer() : 0;
  if (digits < 0 || digits > 20) fail("rounding to {} digits is not supported", digits);
  const double scale = std::pow(10, digits);
  if (equal(method, "ceil")) return std::ceil(self.number() * scale) / scale + 0.0;
  if (equal(method, "floor")) return std::floor(self.number() * scale) / scale + 0.0;
  if (method.is_given() && !equal(method, "common")) fail("round takes common, ceil or floor");
  if (self.is_whole()) return self.integer();
  return number_in(fmt::format("{:.{}f}", self.number(), digits)).number();
}

std::string indentation(const Value& width) {
  return (width.is(Kind::kString) ? width : calculate("*", " ", width)).text();
}

Value indent(Self self, Given given) {
  const auto [width, indents_first, indents_blank] = given.bind("width", "first", "blank");
  const std::string margin = indentation(width.is_given() ? width : 4);
  const Values lines = split_lines(self.text() + '\n', false);
  std::string text;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text += '\n';
    if (i == 0 ? indents_first.is_true() : indents_blank.is_true() || lines[i].is_true())
      append(text, margin);
    append(text, lines[i].text());
  }
  return text;
}

// Transformers' own, which has the arguments of json.dumps.
Value tojson(Self self, Given given) {
  const auto [is_ascii, width, separators, sorts] =
      given.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style = {.item_separator = width.is_set() ? "," : ", ",
                     .escapes_non_ascii = is_ascii.is_true(),
                     .sorts_keys = sorts.is_true()};
  if (width.is_set()) style.indent = indentation(width);
  if (separators.is_set()) {
    style.item_separator = item_of(separators, 0).text();
    style.key_separator = item_of(separators, 1).text();
  }
  spend_on_copy(style.item_separator.size() + style.key_separator.size());
  return to_json(self, style);
}

bool ends_word(char32_t character) {
  return is_space(character) || std::u32string_view(U"-({[<").find(character) != std::string::npos;
}

}  // namespace

Builtin filter_named(std::string_view name) {
  static const Builtins kFilters = {
      {"abs", [](Self self, Given) { return calculate("*", self, self.number() < 0 ? -1 : 1); }},
      {"capitalize", [](Self self, Given) -> Value { return capitalize(str(self)); }},
      {"count", length},
      {"d", or_default},
      {"default", or_default},
      {"dictsort", dictsort},
      {"e", escape},
      {"escape", escape},
      {"first", first},
      {"float", to_float},
      {"format",
       [](Self self, Given given) -> Value { return format_percent(str(self), given.positional); }},
      {"indent", indent},
      {"int", to_integer},
      {"items",
       [](Self self, Given) {
         return generator(self.is(Kind::kUndefined) ? Values() : self.dict().pairs());
       }},
      {"join", joined},
      {"last", last},
      {"length", length},
      {"list", [](Self self, Given) -> Value { return self.iterated().items(); }},
      {"lower", [](Self self, Given) -> Value { return lower(str(self)); }},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, 0>},
      {"rejectattr", select<false, 1>},
      {"replace",
       [](Self self, Given given) -> Value {
         const auto [old, fresh, most] = given.bind("old", "new", "count");
         return replace(str(self), str(old), str(fresh), most.is_set() ? most.integer() : -1);
       }},
      {"reverse",
       [](Self self, Given) {
         if (self.is(Kind::kString)) return slice_of(self, {}, {}, -1);
         const Value list = slice_of(self.iterated(), {}, {}, -1);
         return self.is(Kind::kGenerator) ? list : generator(list.items());
       }},
      {"round", rounded},
      {"safe", [](Self self, Given) { return Value::markup(str(self)); }},
      {"select", select<true, 0>},
      {"selectattr", select<true, 1>},
      {"sort", sort},
      {"string", as_string},
      {"sum", sum},
      {"title", [](Self self, Given) -> Value { return capitalize(str(self), ends_word); }},
      {"tojson", tojson},
      {"trim", [](Self self, Given given) { return call_method(str(self), "strip", given); }},
      {"unique", unique},
      {"upper", [](Self self, Given) -> Value { return upper(str(self)); }}};
  const auto found = kFilters.find(name);
  if (found == kFilters.end()) fail("the filter '{}' is not supported", excerpt(name));
  return found->second;
}

}  // namespace weft::jinja
