#pragma once

#include "weft/jinja/value.h"

// What a template can call without defining it.
namespace weft::jinja {

using Self = const Value&;
using Given = const Arguments&;
using Builtin = Value (*)(Self, Given);
using Builtins = std::map<std::string_view, Builtin>;

// Each throws, with the name, if there is none.
Builtin filter_named(std::string_view name);
Builtin test_named(std::string_view name);

// Each gives a value that is not given if there is none.
Value method_of(const Value& value, std::string_view name);
Value global_function(std::string_view name);

Value call_method(const Value& self, std::string_view name, const Arguments& arguments);
// Any but namespace(), whose result the evaluator owns.
Value call_global(std::string_view name, const Arguments& arguments);

}  // namespace weft::jinja
