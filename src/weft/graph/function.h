#pragma once

#include <functional>
#include <vector>

#include "weft/graph/node.h"

namespace weft {

// The part of the graph that computes `outputs` from `inputs`, which are Input nodes.
struct Function {
  Tensors inputs;
  Tensors outputs;
};

// The first result of each node that `outputs` need, in the order in which they run.
// The walk does not pass a value for which `is_given` holds.
Tensors schedule(const Tensors& outputs,
                 const std::function<bool(const Tensor&)>& is_given = nullptr);

// Makes the new results of `node`, given its new operands.
using Rewriter = std::function<Tensors(const Node& node, const Tensors& inputs)>;

// Builds `outputs` anew, with the values in `replacements` swapped for theirs. Other inputs stay.
Tensors replay(const Tensors& outputs, TensorMap replacements, const Rewriter& rewrite = nullptr);

// The same, for building a graph piece by piece: each value that is built joins `replacements`.
Tensors replay_into(const Tensors& outputs, TensorMap& replacements,
                    const Rewriter& rewrite = nullptr);

// Each input of `function`, with its argument.
TensorMap bound_inputs(const Function& function, const Tensors& arguments);
// Inlines `function` on `arguments`.
Tensors call(const Function& function, const Tensors& arguments);

// Rewrites every node of `function`, and of its loop bodies first.
Function rewrite_all(const Function& function, const Rewriter& rewrite);

// Whether its result is its operand's memory: reshapes and labels move nothing.
bool is_alias(const Node& node);
// The value whose memory `value` is.
Tensor without_aliases(Tensor value);

// How often `value` is one of `outputs`, or an operand of a node that they need.
int64_t uses_of(const Tensor& value, const Tensors& outputs);

// What `known` holds for each of `values`.
template <typename T>
std::vector<T> looked_up_in(const std::unordered_map<Tensor, T, TensorHash>& known,
                            const Tensors& values) {
  std::vector<T> found;
  for (const Tensor& value : values) found.push_back(known.at(value));
  return found;
}

// What `map` holds for `key`, if anything.
template <typename Map>
auto found_or(const Map& map, const typename Map::key_type& key,
              const typename Map::mapped_type& otherwise = {}) {
  const auto found = map.find(key);
  return found == map.end() ? otherwise : found->second;
}

}  // namespace weft
