#include "weft/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/jinja/builtins.h"
#include "weft/jinja/printing.h"
#include "weft/jinja/strings.h"

namespace weft::jinja {
namespace {

[[noreturn]] void overflow() { fail("a number overflows 64 bits"); }

int64_t calculate_integers(std::string_view operation, int64_t a, int64_t b) {
  int64_t result = 1;
  if (operation == "**") {
    if (a >= -1 && a <= 1 && b > 2) b = 2 - b % 2;
    for (; b > 0; --b) result = calculate_integers("*", result, a);
    return result;
  }
  if (operation == "//" || operation == "%") {
    if (b == -1) return operation == "%" ? 0 : calculate_integers("-", 0, a);
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    return operation == "%" ? a % b + (rounds_down ? b : 0) : a / b - (rounds_down ? 1 : 0);
  }
  if (operation == "+"   ? __builtin_add_overflow(a, b, &result)
      : operation == "-" ? __builtin_sub_overflow(a, b, &result)
                         : __builtin_mul_overflow(a, b, &result))
    overflow();
  return result;
}

double calculate_floats(std::string_view operation, double a, double b) {
  if (operation == "+") return a + b;
  if (operation == "-") return a - b;
  if (operation == "*") return a * b;
  if (operation == "/") return a / b;
  if (operation == "**") {
    if (!std::isfinite(std::pow(a, b))) fail("{} ** {} is not a finite real number", a, b);
    return std::pow(a, b);
  }
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return operation == "%" ? std::copysign(rest, b) : std::round((a - rest) / b);
}

Value repeated(const Value& value, int64_t times) {
  const size_t count = std::clamp<int64_t>(times, 0, kMaxStringBytes + 1);
  if (value.is_array()) {
    check_item_count(count * value.length());
    Values items(count * value.length());
    for (size_t i = 0; i < items.size(); ++i) items[i] = value.items()[i % value.length()];
    return {std::move(items), value.kind()};
  }
  const size_t bytes = count * value.text().size();
  check_string_size(bytes);
  std::string text = count > 0 ? value.text() : "";
  text.reserve(bytes);
  while (text.size() < bytes) text.append(text, 0, bytes - text.size());
  return text;
}

bool holds(const Value& whole, const Value& part) {
  if (whole.is(Kind::kString)) return search(whole.text(), part.text()) != std::string::npos;
  if (whole.is(Kind::kDict)) return whole.dict().find(part) != nullptr;
  const Value list = whole.iterated();
  return std::ranges::any_of(list.items(), [&](const Value& item) { return equal(item, part); });
}

}  // namespace

Value calculate(std::string_view operation, const Value& a, const Value& b) {
  if (operation == "~") return str(a) + str(b);
  if (operation == "%" && a.is(Kind::kString))
    return format_percent(a.text(), b.is(Kind::kTuple) ? b.items() : Values(1, b));
  a.require_defined();
  b.require_defined();
  if (a.is_number() && b.is_number()) {
    if ((operation[0] == '/' || operation == "%") && b.number() == 0) fail("division by zero");
    const bool has_fraction = operation == "/" || (operation == "**" && b.number() < 0);
    if (a.is_whole() && b.is_whole() && !has_fraction)
      return calculate_integers(operation, a.integer(), b.integer());
    return calculate_floats(operation, a.number(), b.number());
  }
  if (operation == "+" && a.is(Kind::kString) && b.is(Kind::kString)) {
    if (a.is_markup() || b.is_markup()) return Value::markup(escape_html(a) + escape_html(b));
    return a.text() + b.text();
  }
  if (operation == "+" && a.is_array() && a.kind() == b.kind()) {
    Values items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {std::move(items), a.kind()};
  }
  if (operation == "*" && b.is_whole()) return repeated(a, b.integer());
  if (operation == "*" && a.is_whole()) return repeated(b, a.integer());
  fail("'{}' does not apply to {} and {}", operation, a.type_name(), b.type_name());
}

bool compare(std::string_view operation, const Value& a, const Value& b) {
  if (operation == "==" || operation == "!=") return equal(a, b) == (operation == "==");
  if (operation.ends_with("in")) return holds(b, a) == (operation == "in");
  return (operation[0] == '<' ? less(a, b) : less(b, a)) ||
         (operation.ends_with('=') && equal(a, b));
}

Value truncated(const Value& number) {
  if (number.is_whole()) return number.integer();
  if (!(std::abs(number.number()) < 0x1p63)) overflow();
  return static_cast<int64_t>(number.number());
}

Value attribute_of(const Value& value, std::string_view name) {
  value.require_defined();
  if (value.is(Kind::kObject)) return value.object()->attribute(name);
  if (Value method = method_of(value, name); method.is_given()) return method;
  if (value.is(Kind::kDict)) {
    if (const Value* item = value.dict().find_name(name)) return *item;
  }
  return Value::undefined(
      fmt::format("this {} has no attribute '{}'", value.type_name(), excerpt(name)));
}

Value item_of(const Value& value, const Value& key) {
  value.require_defined();
  if (value.is(Kind::kDict) && !key.is(Kind::kList) && !key.is(Kind::kDict)) {
    if (const Value* item = value.dict().find(key)) return *item;
  }
  if (key.is(Kind::kString)) return attribute_of(value, key.text());
  if (key.is_whole() && (value.is_array() || value.is(Kind::kString))) {
    const auto length = static_cast<int64_t>(value.length());
    const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
    if (index >= 0 && index < length)
      return value.is_array() ? value.items()[index] : slice_of(value, index, index + 1, {});
  }
  return Value::undefined(
      fmt::format("this {} has no item {}", value.type_name(), excerpt(repr(key))));
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_array() && !value.is(Kind::kString)) value.refuse("a list or a string");
  const auto length = static_cast<int64_t>(value.length());
  const int64_t stride = step.is_set() ? std::clamp(step.integer(), -length - 1, length + 1) : 1;
  if (stride == 0) fail("a slice's step cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto resolve = [&](const Value& index, int64_t usual) {
    if (!index.is_set()) return usual;
    return std::clamp(index.integer() + (index.integer() < 0 ? length : 0), low, high);
  };
  const int64_t first = resolve(start, stride > 0 ? low : high);
  const int64_t end = resolve(stop, stride > 0 ? high : low);
  if (value.is(Kind::kString) && stride == 1) {
    const std::string_view rest = drop_characters(value.text(), first);
    return rest.substr(0, rest.size() - drop_characters(rest, std::max(end, first) - first).size());
  }
  const Value list = value.iterated();
  Values items;
  for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride)
    items.push_back(list.items()[i]);
  return value.is_array() ? Value(std::move(items), value.kind()) : Value(join(items, ""));
}

Values sorted(const Values& items, const Values& keys, bool is_reversed) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    return is_reversed ? less(keys[b], keys[a]) : less(keys[a], keys[b]);
  });
  Values result;
  for (const size_t i : order) result.push_back(items[i]);
  return result;
}

}  // namespace weft::jinja
