#include <algorithm>
#include <ctime>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/jinja/builtins.h"
#include "weft/jinja/printing.h"

namespace weft::jinja {
namespace {

Value range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  const int64_t stop = (second.is_given() ? second : first).integer();
  const int64_t step = third.is_given() ? third.integer() : 1;
  if (step == 0) fail("a range's step cannot be zero");
  Values numbers;
  for (int64_t i = second.is_given() ? first.integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == kMaxRange) fail("a range is longer than the limit of {}", kMaxRange);
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return numbers;
}

Value make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("expected at most one argument without a name");
  Dict dict;
  const auto add = [&](const Values& pairs) {
    for (const Value& pair : pairs) {
      if (pair.items().size() != 2) fail("a dict is made of pairs");
      dict.set(pair.items()[0], pair.items()[1]);
    }
  };
  for (const Value& source : arguments.positional)
    add(source.is(Kind::kDict) ? source.dict().pairs() : source.iterated().items());
  add(arguments.named.pairs());
  return dict;
}

Value strftime_now(const Arguments& arguments) {
  constexpr size_t kLongest = 1024;
  const std::string format = arguments.bind("format")[0].text();
  spend_on_scan(format.size() + kLongest);
  // Python fills these in itself, and differently.
  for (const char* field : {"%f", "%z", "%Z"}) {
    if (format.find(field) != format.npos) fail("the time format '{}' is not supported", field);
  }
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  localtime_r(&now, &local);
  std::string text(kLongest, '\0');
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
  if (text.empty() && !format.empty())
    fail("a time is longer than the limit of {} bytes", kLongest);
  return to_valid_utf8(text);
}

}  // namespace

Value global_function(std::string_view name) {
  constexpr std::array kNames = {"cycler",    "dict",  "joiner",          "lipsum",
                                 "namespace", "range", "raise_exception", "strftime_now"};
  return std::ranges::count(kNames, name) > 0 ? Value::function(name, {}) : Value();
}

Value call_global(std::string_view name, const Arguments& arguments) {
  if (name == "dict") return make_dict(arguments);
  if (name == "range") return range(arguments);
  if (name == "strftime_now") return strftime_now(arguments);
  if (name == "raise_exception") fail("{}", str(arguments.bind("message")[0]));
  fail("the function '{}' is not supported", name);
}

}  // namespace weft::jinja
