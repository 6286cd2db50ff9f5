#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/jinja/builtins.h"
#include "weft/jinja/operators.h"
#include "weft/jinja/printing.h"
#include "weft/jinja/strings.h"

namespace weft::jinja {
namespace {

int64_t limit_of(const Value& count) { return count.is_given() ? count.integer() : -1; }

template <Ends kEnds>
Value stripped(Self self, Given given) {
  return strip(self.text(), kEnds, given.bind("chars")[0]);
}

template <Values (*kSplit)(std::string_view, const Value&, int64_t)>
Value parts(Self self, Given given) {
  const auto [separator, most] = given.bind("sep", "maxsplit");
  return kSplit(self.text(), separator, limit_of(most));
}

template <Ends kEnd>
Value has_affix(Self self, Given given) {
  const auto [affix, start, stop] = given.bind("affix", "start", "end");
  const Value part = start.is_given() ? slice_of(self, start, stop, {}) : self;
  const Value choices = affix.is(Kind::kTuple) ? affix : Values(1, affix);
  return std::ranges::any_of(choices.items(), [&](const Value& choice) {
    spend_on_copy(choice.text().size());
    return kEnd == Ends::kLeft ? part.text().starts_with(choice.text())
                               : part.text().ends_with(choice.text());
  });
}

template <Ends kEnd>
Value without_affix(Self self, Given given) {
  const size_t bytes = given.bind("affix")[0].text().size();
  if (!has_affix<kEnd>(self, given).is_true()) return self;
  return self.text().substr(kEnd == Ends::kLeft ? bytes : 0, self.text().size() - bytes);
}

template <Ends kFrom>
Value find(Self self, Given given) {
  const auto [part, start, stop] = given.bind("sub", "start", "end");
  const Value within = slice_of(self, start, stop, {});
  const size_t skipped = start.is_set() ? slice_of(self, 0, start, {}).length() : 0;
  if (part.text().empty()) return skipped + (kFrom == Ends::kLeft ? 0 : within.length());
  const Values halves = (kFrom == Ends::kLeft ? split : split_from_right)(within.text(), part, 1);
  return halves.size() == 2 ? Value(skipped + halves[0].length()) : Value(-1);
}

template <Ends kFrom>
Value partition(Self self, Given given) {
  const Value separator = given.bind("sep")[0].text();
  const Values halves =
      (kFrom == Ends::kLeft ? split : split_from_right)(self.text(), separator, 1);
  if (halves.size() == 2) return {Values{halves[0], separator, halves[1]}, Kind::kTuple};
  return {kFrom == Ends::kLeft ? Values{self, "", ""} : Values{"", "", self}, Kind::kTuple};
}

size_t count_where(std::string_view text, bool (*matches)(char32_t)) {
  spend_on_scan(text.size());
  size_t count = 0;
  while (!text.empty()) count += matches(take_character(text)) ? 1 : 0;
  return count;
}

template <bool (*kMatches)(char32_t)>
Value is_all(Self self, Given) {
  return self.is_true() && count_where(self.text(), kMatches) == self.length();
}

template <bool (*kCase)(char32_t), bool (*kOtherCase)(char32_t)>
Value is_in_case(Self self, Given) {
  return count_where(self.text(), kCase) > 0 && count_where(self.text(), kOtherCase) == 0;
}

bool is_alphanumeric(char32_t character) { return is_letter(character) || is_digit(character); }
bool is_uncased(char32_t character) { return !is_upper(character) && !is_lower(character); }

const Builtins& methods_of(const Value& value) {
  static const Builtins kStringMethods = {
      {"capitalize", [](Self self, Given) -> Value { return capitalize(self.text()); }},
      {"count",
       [](Self self, Given given) -> Value {
         const auto [part] = given.bind("sub");
         return part.text().empty() ? self.length() + 1 : split(self.text(), part, -1).size() - 1;
       }},
      {"endswith", has_affix<Ends::kRight>},
      {"find", find<Ends::kLeft>},
      {"format", [](Self self, Given given) -> Value { return format_braces(self.text(), given); }},
      {"index",
       [](Self self, Given given) {
         Value index = find<Ends::kLeft>(self, given);
         if (index.integer() < 0) fail("index() found nothing");
         return index;
       }},
      {"isalnum", is_all<is_alphanumeric>},
      {"isalpha", is_all<is_letter>},
      {"isdigit", is_all<is_digit>},
      {"islower", is_in_case<is_lower, is_upper>},
      {"isspace", is_all<is_space>},
      {"isupper", is_in_case<is_upper, is_lower>},
      {"join",
       [](Self self, Given given) -> Value {
         return join(given.bind("iterable")[0].iterated().items(), self.text());
       }},
      {"lower", [](Self self, Given) -> Value { return lower(self.text()); }},
      {"lstrip", stripped<Ends::kLeft>},
      {"partition", partition<Ends::kLeft>},
      {"removeprefix", without_affix<Ends::kLeft>},
      {"removesuffix", without_affix<Ends::kRight>},
      {"replace",
       [](Self self, Given given) -> Value {
         const auto [old, fresh, most] = given.bind("old", "new", "count");
         return replace(self.text(), old, fresh.text(), limit_of(most));
       }},
      {"rfind", find<Ends::kRight>},
      {"rpartition", partition<Ends::kRight>},
      {"rsplit", parts<split_from_right>},
      {"rstrip", stripped<Ends::kRight>},
      {"split", parts<split>},
      {"splitlines",
       [](Self self, Given given) -> Value {
         return split_lines(self.text(), given.bind("keepends")[0].is_true());
       }},
      {"startswith", has_affix<Ends::kLeft>},
      {"strip", stripped<Ends::kBoth>},
      {"title", [](Self self, Given) -> Value { return capitalize(self.text(), is_uncased); }},
      {"upper", [](Self self, Given) -> Value { return upper(self.text()); }}};

  static const Builtins kListMethods = {
      {"copy", [](Self self, Given) { return self; }},
      {"count",
       [](Self self, Given given) -> Value {
         const Value wanted = given.bind("value")[0];
         return std::ranges::count_if(self.items(), [&](Self item) { return equal(item, wanted); });
       }},
      {"index", [](Self self, Given given) -> Value {
         const auto [wanted] = given.bind("value");
         for (size_t i = 0; i < self.length(); ++i) {
           if (equal(self.items()[i], wanted)) return i;
         }
         fail("index() found nothing");
       }}};

  static const Builtins kDictMethods = {
      {"copy", [](Self self, Given) { return self; }},
      {"get",
       [](Self self, Given given) {
         const auto [key, fallback] = given.bind("key", "default");
         const Value* found = self.dict().find(key);
         return found ? *found : fallback.is_given() ? fallback : Value::none();
       }},
      {"items", [](Self self, Given) -> Value { return self.dict().pairs(); }},
      {"keys", [](Self self, Given) -> Value { return self.dict().keys(); }},
      {"values", [](Self self, Given) -> Value { return self.dict().values(); }}};

  static const Builtins kNone;
  if (value.is(Kind::kString)) return kStringMethods;
  return value.is_array() ? kListMethods : value.is(Kind::kDict) ? kDictMethods : kNone;
}

bool would_change(const Value& value, std::string_view name) {
  constexpr std::array kOfLists = {"append", "clear",  "extend",  "insert",
                                   "pop",    "remove", "reverse", "sort"};
  constexpr std::array kOfDicts = {"clear", "pop", "popitem", "setdefault", "update"};
  return (value.is(Kind::kList) && std::ranges::count(kOfLists, name) > 0) ||
         (value.is(Kind::kDict) && std::ranges::count(kOfDicts, name) > 0);
}

}  // namespace

Value method_of(const Value& value, std::string_view name) {
  if (methods_of(value).contains(name)) return Value::function(name, value);
  if (!would_change(value, name)) return {};
  return Value::undefined(fmt::format("'{}' would change a {}, which Transformers forbids too",
                                      name, value.type_name()));
}

Value call_method(const Value& self, std::string_view name, const Arguments& arguments) {
  return methods_of(self).at(name)(self, arguments);
}

}  // namespace weft::jinja
