#pragma once

#include <array>
#include <concepts>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/jinja/limits.h"

namespace weft::jinja {

class Dict;
class Object;
class Value;
using Values = std::vector<Value>;

enum class Kind {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kList,
  kTuple,
  kGenerator,  // Always true, without a length, and empty once read.
  kDict,
  kFunction,
  kObject
};

// Some bytes of a text, and why they are there. The caller numbers the origins of its strings.
struct Mark {
  enum Cause {
    kData,       // They were made of the string with this origin.
    kPass,       // They were written in a loop's pass over the message with this origin.
    kGeneration  // They were written between {% generation %} tags.
  };

  Cause cause;
  int32_t origin;
  size_t begin;
  size_t end;
};
using Marks = std::vector<Mark>;

// A Python value. Copies are cheap. Lists and dicts never change, so they cannot form cycles.
// Strings are valid UTF-8. An accessor throws if the value is of another kind.
class Value {
 public:
  // An argument that was left out.
  Value() = default;
  template <std::integral Integer>
  Value(Integer number)
      : kind_(std::same_as<Integer, bool> ? Kind::kBool : Kind::kInteger),
        integer_(static_cast<int64_t>(number)) {}
  Value(double number) : kind_(Kind::kFloat), float_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Values items, Kind kind = Kind::kList);
  Value(Dict dict);

  static Value none();
  static Value undefined(std::string reason);
  // A string marked as safe, which escapes the HTML in any other that is added to it.
  static Value markup(std::string text);
  // An integer past 64 bits, which counts as a float but prints as it was written.
  static Value long_integer(double nearest, std::string digits);
  // A method of `self`, or a global function if that is not given.
  static Value function(std::string_view name, const Value& self);
  // Does not own it, as objects change and so could form cycles.
  static Value reference(const std::shared_ptr<Object>& object);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_given() const { return !is(Kind::kUndefined) || contents_; }
  bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_whole() || is(Kind::kFloat); }
  bool is_array() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_markup() const { return is_markup_; }
  bool is_true() const;
  // Whether it is neither left out nor None.
  bool is_set() const { return is_given() && !is(Kind::kNone); }
  std::string_view type_name() const;

  int64_t integer() const;
  double number() const;
  const std::string& text() const;
  const Values& items() const;
  const Dict& dict() const;
  std::shared_ptr<Object> object() const;
  // A function's name, a long integer's digits, or why a value is undefined.
  std::string_view label() const;
  const Value& self() const;

  // A string's. They never change what a template computes.
  const Marks& marks() const;
  // Whether it has no copies yet, so that it may still be marked.
  bool is_new() const { return contents_.use_count() == 1; }
  void set_marks(Marks marks);
  // The items of a new list, tuple or generator, to be marked; of any other value, none.
  std::span<Value> new_items();
  // The values that it holds, whatever its kind.
  const Values& parts() const;

  size_t length() const;
  // The first items that a loop over it sees, as a list or tuple.
  Value iterated(size_t most = SIZE_MAX) const;

  void require_defined() const;
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  struct Contents;
  Contents& allocate(Kind kind, std::string text = "");
  void hold(const Value& item);

  Kind kind_ = Kind::kUndefined;
  bool is_markup_ = false;
  int64_t integer_ = 0;
  double float_ = 0;
  std::shared_ptr<Contents> contents_;
};

// Keeps its keys in the order of their arrival.
class Dict {
 public:
  const Value* find(const Value& key) const;
  const Value* find_name(std::string_view name) const;
  void set(const Value& key, Value value);
  const Values& keys() const { return keys_; }
  const Values& values() const { return values_; }
  Values pairs() const;
  size_t size() const { return keys_.size(); }

 private:
  Values keys_;
  Values values_;
  std::map<std::string, size_t, std::less<>> positions_;
};

struct Arguments {
  Values positional;
  Dict named;

  // A value for each parameter. Throws if an argument is left over.
  template <typename... Names>
  std::array<Value, sizeof...(Names)> bind(const Names&... names) const {
    std::array<Value, sizeof...(Names)> bound;
    bind_into(bound, std::array<std::string_view, sizeof...(Names)>{names...});
    return bound;
  }
  void bind_into(std::span<Value> bound, std::span<const std::string_view> names) const;
};

// A namespace, a loop's state or a macro.
class Object {
 public:
  virtual ~Object() = default;
  virtual Value attribute(std::string_view name);
  virtual Value call(const Arguments& arguments);
};

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

}  // namespace weft::jinja
