#include "weft/backend/xla/mlir.h"

#include <fmt/format.h>

#include <numeric>
#include <utility>

namespace weft::xla {

std::string Type::text() const {
  if (container.empty()) return element;
  std::string result = container + '<';
  for (const int64_t size : sizes) result += std::to_string(size) + 'x';
  return result + element + '>';
}

Values Mlir::emit(std::string_view operation, const Values& operands, const Types& results,
                  const std::string& attributes, const Strings& regions) {
  Values made;
  for (const Type& type : results) made.push_back(fresh(type));
  if (!made.empty()) text_ += name_list(made) + " = ";
  text_ += fmt::format("\"{}{}\"({})", operation.starts_with("chlo.") ? "" : prefix_, operation,
                       name_list(operands));
  if (!regions.empty()) text_ += " (" + join(regions, ", ") + ')';
  if (!attributes.empty()) text_ += " {" + attributes + '}';
  text_ += fmt::format(" : ({}) -> ({}){}\n", type_list(types_of(operands)), type_list(results),
                       name_.empty() ? "" : " loc(" + string_attribute(name_) + ')');
  return made;
}

std::string Mlir::region(const Types& arguments, std::string_view terminator, const Body& body) {
  Values bound;
  Strings declared;
  for (const Type& type : arguments) {
    bound.push_back(fresh(type));
    declared.push_back(bound.back().name + ": " + type.text());
  }
  std::string outer = std::exchange(text_, "{\n^bb0(" + join(declared, ", ") + "):\n");
  emit(terminator, body(bound), {});
  return std::exchange(text_, std::move(outer)) + '}';
}

Types types_of(const Values& values) {
  Types types;
  for (const Value& value : values) types.push_back(value.type);
  return types;
}

std::string type_list(const Types& types) {
  Strings texts;
  for (const Type& type : types) texts.push_back(type.text());
  return join(texts, ", ");
}

std::string name_list(const Values& values) {
  Strings names;
  for (const Value& value : values) names.push_back(value.name);
  return join(names, ", ");
}

std::string array_attribute(const Sizes& values) {
  return values.empty() ? "array<i64>" : fmt::format("array<i64: {}>", fmt::join(values, ", "));
}

std::string string_attribute(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    result +=
        is_plain ? std::string(1, letter) : fmt::format("\\{:02X}", static_cast<uint8_t>(letter));
  }
  return result + '"';
}

Sizes range(int64_t first, int64_t end) {
  Sizes values(end - first);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace weft::xla
