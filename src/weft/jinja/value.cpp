#include "weft/jinja/value.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/jinja/printing.h"
#include "weft/jinja/strings.h"

namespace weft::jinja {
namespace {

// No string starts with this byte, and keys that Python holds equal are spelt alike.
std::string spelling_of_key(const Value& key) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) key.refuse("a key");
  const bool is_whole =
      key.is_number() && std::abs(key.number()) < 1e15 && std::trunc(key.number()) == key.number();
  return std::string("\xFF") + repr(is_whole ? Value(static_cast<int64_t>(key.number())) : key);
}

}  // namespace

struct Value::Contents {
  std::string text;
  Marks marks;
  Values items;
  std::unique_ptr<Dict> dict;
  std::weak_ptr<Object> object;
  size_t taken = 0;  // From a generator.
  int depth = 0;     // Bounded, as printing, comparing and freeing all recurse.
  HeldBytes held;
};

Value::Contents& Value::allocate(Kind kind, std::string text) {
  check_string_size(text.size());
  spend_on_copy(text.size());
  kind_ = kind;
  contents_ = std::make_shared<Contents>();
  contents_->held.add(sizeof(Contents) + text.capacity());
  contents_->text = std::move(text);
  return *contents_;
}

void Value::hold(const Value& item) {
  spend_steps(1);
  contents_->held.add(sizeof(Value));
  contents_->depth = std::max(contents_->depth, 1 + (item.contents_ ? item.contents_->depth : 0));
  if (contents_->depth > kMaxNesting)
    fail("a value nests deeper than the limit of {} levels", kMaxNesting);
}

Value::Value(std::string text) { allocate(Kind::kString, std::move(text)); }

Value::Value(Values items, Kind kind) {
  check_item_count(items.size());
  allocate(kind).items = std::move(items);
  for (const Value& item : contents_->items) hold(item);
}

Value::Value(Dict dict) {
  allocate(Kind::kDict).dict = std::make_unique<Dict>(std::move(dict));
  for (const Value& item : contents_->dict->values()) hold(item);
  for (const Value& key : contents_->dict->keys()) {
    hold(key);
    // The index has a node and a spelling for each key.
    contents_->held.add(80 + (key.is(Kind::kString) ? key.text() : spelling_of_key(key)).size());
  }
}

Value Value::none() {
  Value value;
  value.kind_ = Kind::kNone;
  return value;
}

Value Value::undefined(std::string reason) {
  Value value;
  value.allocate(Kind::kUndefined, std::move(reason));
  return value;
}

Value Value::markup(std::string text) {
  Value value(std::move(text));
  value.is_markup_ = true;
  return value;
}

Value Value::long_integer(double nearest, std::string digits) {
  Value value(nearest);
  value.allocate(Kind::kFloat, std::move(digits));
  return value;
}

Value Value::function(std::string_view name, const Value& self) {
  Value value;
  value.allocate(Kind::kFunction, std::string(name)).items.push_back(self);
  value.hold(self);
  return value;
}

Value Value::reference(const std::shared_ptr<Object>& object) {
  Value value;
  value.allocate(Kind::kObject).object = object;
  return value;
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !text().empty();
  if (is_array() || is(Kind::kDict)) return length() > 0;
  return !is(Kind::kUndefined) && !is(Kind::kNone);
}

std::string_view Value::type_name() const {
  constexpr std::array kNames = {"undefined", "None",  "bool",      "int",  "float",    "str",
                                 "list",      "tuple", "generator", "dict", "function", "object"};
  return kNames.at(static_cast<size_t>(kind_));
}

void Value::require_defined() const {
  if (is(Kind::kUndefined)) fail("{}", is_given() ? label() : "an argument is missing");
}

void Value::refuse(std::string_view wanted) const {
  require_defined();
  fail("expected {}, but found {}", wanted, type_name());
}

int64_t Value::integer() const {
  if (!is_whole()) refuse("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(integer_) : float_;
}

const std::string& Value::text() const {
  if (!is(Kind::kString)) refuse("a string");
  return contents_->text;
}

const Values& Value::items() const {
  if (!is_array()) refuse("a list");
  return contents_->items;
}

const Dict& Value::dict() const {
  if (!is(Kind::kDict)) refuse("a dict");
  return *contents_->dict;
}

std::shared_ptr<Object> Value::object() const {
  if (!is(Kind::kObject)) refuse("a macro or a namespace");
  std::shared_ptr<Object> object = contents_->object.lock();
  if (!object) fail("using a loop or a macro after the end of its scope is not supported");
  return object;
}

std::string_view Value::label() const {
  return contents_ ? std::string_view(contents_->text) : std::string_view();
}

const Value& Value::self() const { return contents_->items.at(0); }

const Marks& Value::marks() const {
  static const Marks kNone;
  return contents_ ? contents_->marks : kNone;
}

void Value::set_marks(Marks marks) {
  contents_->held.add(marks.size() * sizeof(Mark));
  contents_->marks = std::move(marks);
}

std::span<Value> Value::new_items() {
  if (!is_new() || !(is_array() || is(Kind::kGenerator))) return {};
  return contents_->items;
}

const Values& Value::parts() const {
  static const Values kNone;
  return is(Kind::kDict) ? dict().values() : contents_ ? contents_->items : kNone;
}

size_t Value::length() const {
  if (is(Kind::kUndefined)) return 0;
  if (is_array() || is(Kind::kDict)) return parts().size();
  if (!is(Kind::kString)) refuse("something with a length");
  spend_steps(text().size() / 32);
  return character_count(text());
}

Value Value::iterated(size_t most) const {
  if (is_array()) return *this;
  if (is(Kind::kUndefined)) return Values();
  if (is(Kind::kDict)) return dict().keys();
  if (is(Kind::kString)) return characters_of(text(), most);
  if (!is(Kind::kGenerator)) refuse("something to loop over");
  const auto rest = std::span(contents_->items).subspan(contents_->taken);
  const auto taken = rest.first(std::min(most, rest.size()));
  contents_->taken += taken.size();
  return Values(taken.begin(), taken.end());
}

const Value* Dict::find_name(std::string_view name) const {
  spend_on_scan(name.size());
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &values_[found->second];
}

const Value* Dict::find(const Value& key) const {
  return key.is(Kind::kString) ? find_name(key.text()) : find_name(spelling_of_key(key));
}

void Dict::set(const Value& key, Value value) {
  std::string spelling = key.is(Kind::kString) ? key.text() : spelling_of_key(key);
  spend_on_scan(spelling.size());
  const auto [position, is_new] = positions_.try_emplace(std::move(spelling), size());
  if (is_new) {
    check_item_count(size() + 1);
    keys_.push_back(key);
    values_.emplace_back();
  }
  values_[position->second] = std::move(value);
}

Values Dict::pairs() const {
  Values pairs;
  for (size_t i = 0; i < size(); ++i)
    pairs.emplace_back(Values{keys_[i], values_[i]}, Kind::kTuple);
  return pairs;
}

void Arguments::bind_into(std::span<Value> bound, std::span<const std::string_view> names) const {
  if (positional.size() > names.size())
    fail("expected at most {} arguments, but found {}", names.size(), positional.size());
  std::ranges::copy(positional, bound.begin());
  for (size_t i = 0; i < named.size(); ++i) {
    spend_steps(names.size());
    const std::string& name = named.keys()[i].text();
    const size_t at = std::ranges::find(names, name) - names.begin();
    if (at == names.size()) fail("the argument '{}' is not supported", name);
    if (at < positional.size()) fail("the argument '{}' is given twice", name);
    bound[at] = named.values()[i];
  }
}

Value Object::attribute(std::string_view name) {
  return Value::undefined(fmt::format("the object has no attribute '{}'", excerpt(name)));
}

Value Object::call(const Arguments&) { fail("a namespace or a loop cannot be called"); }

bool equal(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is_array()) return std::ranges::equal(a.items(), b.items(), equal);
  if (a.is(Kind::kObject)) return a.object() == b.object();
  if (a.is(Kind::kString)) {
    spend_on_copy(std::min(a.text().size(), b.text().size()));
    return a.text() == b.text();
  }
  if (!a.is(Kind::kDict)) return a.is(Kind::kUndefined) || a.is(Kind::kNone);
  for (size_t i = 0; i < a.length(); ++i) {
    const Value* other = b.dict().find(a.dict().keys()[i]);
    if (!other || !equal(a.dict().values()[i], *other)) return false;
  }
  return a.length() == b.length();
}

bool less(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  if (a.is_number()) return a.number() < b.number();
  if (a.is(Kind::kString)) {
    spend_on_copy(std::min(a.text().size(), b.text().size()));
    return a.text() < b.text();
  }
  if (!a.is_array()) a.refuse("something that has an order");
  if (a.kind() != b.kind()) b.refuse(a.type_name());
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items(), equal);
  return right != b.items().end() && (left == a.items().end() || less(*left, *right));
}

}  // namespace weft::jinja
