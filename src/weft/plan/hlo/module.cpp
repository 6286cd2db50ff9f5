#include "weft/plan/hlo/module.h"

#include "weft/base/text.h"
#include "weft/plan/hlo/fields.h"

namespace weft::plan::hlo {
namespace {

void append_arrays(const Shape& shape, std::vector<const Shape*>& arrays) {
  if (!shape.is_tuple()) arrays.push_back(&shape);
  for (const Shape& part : shape.parts) append_arrays(part, arrays);
}

}  // namespace

int64_t Shape::size(int64_t axis) const {
  if (axis < 0 || axis >= std::ssize(sizes)) fail("{} has no axis {}", to_string(), axis);
  return sizes[axis];
}

const Shape& Shape::part(size_t index) const {
  if (index >= parts.size()) fail("{} has no element {}", to_string(), index);
  return parts[index];
}

std::vector<const Shape*> Shape::arrays() const {
  std::vector<const Shape*> all;
  append_arrays(*this, all);
  return all;
}

const Shape& Shape::first_array() const { return parts.empty() ? *this : parts[0].first_array(); }

std::string Shape::to_string() const {
  return is_tuple() ? "a tuple" : fmt::format("{}[{}]", excerpt(type), fmt::join(sizes, ","));
}

std::string_view value_of(const std::vector<Attribute>& attributes, std::string_view key) {
  const auto found = std::ranges::find(attributes, key, &Attribute::key);
  return found == attributes.end() ? std::string_view() : found->value;
}

std::string_view Instruction::target() const {
  const std::string_view text = attribute("custom_call_target");
  return text.size() >= 2 && text.front() == '"' ? text.substr(1, text.size() - 2) : text;
}

std::string_view Instruction::op_name() const {
  return text_field(attribute("metadata"), "op_name");
}

const Shape& Instruction::input(size_t position) const {
  if (position >= operands.size()) fail("{} has too few operands", excerpt(name));
  return *operands[position].shape;
}

const Computation& Instruction::callee(size_t position) const {
  if (position >= callees.size()) fail("{} does not name all that it calls", excerpt(name));
  return *callees[position];
}

// Most starts give (their operands, the result, some state).
const Shape& Instruction::started() const {
  const bool has_operands_first =
      shape.parts.size() > 1 && (opcode != "all-reduce" || shape.parts[0].is_tuple());
  if (opcode == "copy" && !shape.part(0).is_tuple()) return shape.part(0);
  return has_operands_first ? shape.parts[1] : shape;
}

}  // namespace weft::plan::hlo
