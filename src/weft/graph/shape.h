#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/dtype.h"

namespace weft {

struct Dim;

// An axis's identity. Contraction and broadcasting match axes by it. `name` must be a literal.
struct Axis {
  std::string_view name;

  constexpr Dim operator()(int64_t size) const;
  bool operator==(const Axis&) const = default;
};

struct Dim {
  Axis axis;
  int64_t size;

  bool operator==(const Dim&) const = default;
};

constexpr Dim Axis::operator()(int64_t size) const { return {*this, size}; }

using Axes = std::vector<Axis>;

bool contains(const Axes& axes, Axis axis);

// Named dimensions, outermost first. No axis appears twice.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<Dim> dims) : Shape(std::vector<Dim>(dims)) {}
  explicit Shape(std::vector<Dim> dims);

  int rank() const { return static_cast<int>(dims_.size()); }
  int64_t elements() const { return elements_; }
  const Dim& operator[](int index) const { return dims_[index]; }
  const Dim& back() const { return dims_.back(); }
  auto begin() const { return dims_.begin(); }
  auto end() const { return dims_.end(); }

  bool has(Axis axis) const;
  // Whether every axis of `other` is here too.
  bool covers(const Shape& other) const;
  int index_of(Axis axis) const;
  const Dim& dim(Axis axis) const { return dims_[index_of(axis)]; }
  int64_t size(Axis axis) const { return dim(axis).size; }
  // Elements between neighbours along `axis`, in row-major order.
  int64_t stride(Axis axis) const;
  Axes axes() const;
  std::vector<int64_t> sizes() const;

  Shape without(const Axes& axes) const;
  // The dimensions that `axes` names, in this shape's order.
  Shape only(const Axes& axes) const;
  // The dimensions that `axes` names, in that order.
  Shape ordered(const Axes& axes) const;
  // Puts `dims` where `axis` was.
  Shape replaced(Axis axis, const Shape& dims) const;

  Shape operator+(const Shape& inner) const;
  bool operator==(const Shape&) const = default;
  std::string to_string() const;

 private:
  std::vector<Dim> dims_;
  int64_t elements_ = 1;
};

struct TensorType {
  DType dtype;
  Shape shape;

  int64_t bytes() const { return shape.elements() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
  std::string to_string() const;
};

}  // namespace weft
