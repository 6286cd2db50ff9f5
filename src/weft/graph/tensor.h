#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "weft/graph/shape.h"

namespace weft {

struct Node;

// One result of a node in the graph. It holds no data, and copies are cheap.
// A default-constructed tensor is "none"; as a gradient it means zero.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<const Node> node, int index) : node_(std::move(node)), index_(index) {}

  explicit operator bool() const { return node_ != nullptr; }
  // Whether two tensors are the same value. For a comparison of elements, see equal().
  bool operator==(const Tensor&) const = default;

  const Node& node() const { return *node_; }
  int index() const { return index_; }
  // Another result of the same node.
  Tensor sibling(int index) const { return {node_, index}; }

  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }

 private:
  std::shared_ptr<const Node> node_;
  int index_ = 0;
};

struct TensorHash {
  size_t operator()(const Tensor& tensor) const {
    return std::hash<const Node*>()(&tensor.node()) + tensor.index();
  }
};

using Tensors = std::vector<Tensor>;
using TensorMap = std::unordered_map<Tensor, Tensor, TensorHash>;
using TensorSet = std::unordered_set<Tensor, TensorHash>;

// The line of model code that asked for an operation, for error messages.
struct Where {
  Where(const char* caller_file = __builtin_FILE(), int caller_line = __builtin_LINE())
      : file(caller_file), line(caller_line) {}

  const char* file;
  int line;
};

}  // namespace weft
