#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/base/text.h"

namespace weft::xla {

using Sizes = std::vector<int64_t>;

// With no `container` (tensor, vector or memref) it is a scalar.
struct Type {
  std::string container;
  Sizes sizes;
  std::string element;

  std::string text() const;
  Type of(std::string other_element) const { return {container, sizes, std::move(other_element)}; }
  Type sized(Sizes other_sizes) const { return {container, std::move(other_sizes), element}; }
};

struct Value {
  std::string name;
  Type type;
};

using Types = std::vector<Type>;
using Values = std::vector<Value>;

// Writes operations in MLIR's generic syntax, which changes least between versions.
class Mlir {
 public:
  using Body = std::function<Values(const Values& arguments)>;

  // `prefix` goes before the name of each operation, except one of the chlo dialect.
  explicit Mlir(std::string prefix) : prefix_(std::move(prefix)) {}

  Values emit(std::string_view operation, const Values& operands, const Types& results,
              const std::string& attributes = "", const Strings& regions = {});
  Value op(std::string_view operation, const Values& operands, const Type& result,
           const std::string& attributes = "", const Strings& regions = {}) {
    return emit(operation, operands, {result}, attributes, regions)[0];
  }

  // A block that passes what `body` gives to `terminator`. It may use earlier values.
  std::string region(const Types& arguments, std::string_view terminator, const Body& body);

  // Gives the operations from now on this name in XLA's profiles, and returns the one before.
  std::string name_operations(std::string name) { return std::exchange(name_, std::move(name)); }

  Value fresh(const Type& type) { return {'%' + std::to_string(values_++), type}; }
  std::string take_text() { return std::move(text_); }

 private:
  std::string prefix_;
  std::string name_;
  std::string text_;
  int64_t values_ = 0;
};

Types types_of(const Values& values);
std::string type_list(const Types& types);
std::string name_list(const Values& values);
std::string array_attribute(const Sizes& values);
std::string string_attribute(std::string_view text);
// first, first + 1, ... up to `end`.
Sizes range(int64_t first, int64_t end);

}  // namespace weft::xla
