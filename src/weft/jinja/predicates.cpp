// Jinja's tests, as in `value is odd`.
#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/jinja/builtins.h"
#include "weft/jinja/operators.h"
#include "weft/jinja/printing.h"

namespace weft::jinja {
namespace {

template <Kind... kKinds>
Value is_any(Self self, Given given) {
  given.bind();
  return (self.is(kKinds) || ...);
}

template <char... kOperation>
Value compares(Self self, Given given) {
  const auto [other] = given.bind("other");
  if (!other.is_given()) other.require_defined();
  return compare(std::string{kOperation...}, self, other);
}

Value is_same(Self self, Given given) {
  const auto [other] = given.bind("other");
  if (self.kind() != other.kind()) return false;
  if (!self.is_whole() && !self.is(Kind::kNone) && !self.is(Kind::kObject))
    fail("the test 'sameas' is not supported for {}", self.type_name());
  return equal(self, other);
}

}  // namespace

Builtin test_named(std::string_view name) {
  using enum Kind;
  static const Builtins kTests = {
      {"!=", compares<'!', '='>},
      {"<", compares<'<'>},
      {"<=", compares<'<', '='>},
      {"==", compares<'=', '='>},
      {">", compares<'>'>},
      {">=", compares<'>', '='>},
      {"boolean", is_any<kBool>},
      {"callable", is_any<kUndefined, kFunction, kObject>},
      {"defined", [](Self self, Given) -> Value { return !self.is(kUndefined); }},
      {"divisibleby",
       [](Self self, Given given) -> Value {
         return equal(calculate("%", self, given.bind("num")[0]), 0);
       }},
      {"eq", compares<'=', '='>},
      {"equalto", compares<'=', '='>},
      {"even", [](Self self, Given) -> Value { return equal(calculate("%", self, 2), 0); }},
      {"false", [](Self self, Given) -> Value { return self.is(kBool) && !self.is_true(); }},
      {"float", is_any<kFloat>},
      {"ge", compares<'>', '='>},
      {"greaterthan", compares<'>'>},
      {"gt", compares<'>'>},
      {"in", compares<'i', 'n'>},
      {"integer", is_any<kInteger>},
      {"iterable", is_any<kUndefined, kString, kList, kTuple, kDict, kGenerator>},
      {"le", compares<'<', '='>},
      {"lessthan", compares<'<'>},
      {"lower", [](Self self, Given given) { return call_method(str(self), "islower", given); }},
      {"lt", compares<'<'>},
      {"mapping", is_any<kDict>},
      {"ne", compares<'!', '='>},
      {"none", is_any<kNone>},
      {"number", is_any<kBool, kInteger, kFloat>},
      {"odd", [](Self self, Given) -> Value { return equal(calculate("%", self, 2), 1); }},
      {"sameas", is_same},
      {"sequence", is_any<kUndefined, kString, kList, kTuple, kDict>},
      {"string", is_any<kString>},
      {"true", [](Self self, Given) -> Value { return self.is(kBool) && self.is_true(); }},
      {"undefined", is_any<kUndefined>},
      {"upper", [](Self self, Given given) { return call_method(str(self), "isupper", given); }}};
  const auto found = kTests.find(name);
  if (found == kTests.end()) fail("the test '{}' is not supported", excerpt(name));
  return found->second;
}

}  // namespace weft::jinja
