#include "weft/graph/shape.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {

bool contains(const Axes& axes, Axis axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

Shape::Shape(std::vector<Dim> dims) : dims_(std::move(dims)) {
  for (int i = 0; i < rank(); ++i) {
    const Dim& dim = dims_[i];
    if (dim.size <= 0) fail("the axis {} is empty in {}", dim.axis.name, to_string());
    if (index_of(dim.axis) != i) fail("the axis {} is twice in {}", dim.axis.name, to_string());
    elements_ = checked_product(elements_, dim.size);
  }
}

bool Shape::has(Axis axis) const {
  return std::any_of(begin(), end(), [&](const Dim& dim) { return dim.axis == axis; });
}

bool Shape::covers(const Shape& other) const {
  return std::all_of(other.begin(), other.end(), [&](const Dim& dim) { return has(dim.axis); });
}

int Shape::index_of(Axis axis) const {
  for (int i = 0; i < rank(); ++i) {
    if (dims_[i].axis == axis) return i;
  }
  fail("there is no axis {} in {}", axis.name, to_string());
}

int64_t Shape::stride(Axis axis) const {
  int64_t result = 1;
  for (int i = index_of(axis) + 1; i < rank(); ++i) result *= dims_[i].size;
  return result;
}

Axes Shape::axes() const {
  Axes result;
  for (const Dim& dim : dims_) result.push_back(dim.axis);
  return result;
}

std::vector<int64_t> Shape::sizes() const {
  std::vector<int64_t> result;
  for (const Dim& dim : dims_) result.push_back(dim.size);
  return result;
}

Shape Shape::without(const Axes& axes) const {
  std::vector<Dim> kept = dims_;
  std::erase_if(kept, [&](const Dim& dim) { return contains(axes, dim.axis); });
  return Shape(std::move(kept));
}

Shape Shape::only(const Axes& axes) const { return without(without(axes).axes()); }

Shape Shape::ordered(const Axes& axes) const {
  std::vector<Dim> dims;
  for (const Axis axis : axes) dims.push_back(dim(axis));
  return Shape(std::move(dims));
}

Shape Shape::replaced(Axis axis, const Shape& dims) const {
  std::vector<Dim> result = dims_;
  result.insert(result.erase(result.begin() + index_of(axis)), dims.begin(), dims.end());
  return Shape(std::move(result));
}

Shape Shape::operator+(const Shape& inner) const {
  std::vector<Dim> dims = dims_;
  dims.insert(dims.end(), inner.begin(), inner.end());
  return Shape(std::move(dims));
}

std::string Shape::to_string() const {
  Strings parts;
  for (const Dim& dim : dims_) parts.push_back(fmt::format("{}={}", dim.axis.name, dim.size));
  return fmt::format("[{}]", join(parts, ", "));
}

std::string TensorType::to_string() const {
  return fmt::format("{}{}", name_of(dtype), shape.to_string());
}

}  // namespace weft
