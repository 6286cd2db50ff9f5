#pragma once

#include <map>
#include <string>

#include "weft/graph/function.h"

namespace weft {

using NamedTensors = std::map<std::string, Tensor>;

// What a back end compiles: a function whose inputs and outputs are named buffers.
// An output with an input's name is state, and is updated in place.
class Program {
 public:
  // The inputs are the named ones that `outputs` need.
  explicit Program(const NamedTensors& outputs);

  const Function& function() const { return function_; }
  const Strings& input_names() const { return input_names_; }
  const Strings& output_names() const { return output_names_; }

  // The type of every input and output, by name.
  const std::map<std::string, TensorType>& buffer_types() const { return buffer_types_; }

 private:
  Function function_;
  Strings input_names_;
  Strings output_names_;
  std::map<std::string, TensorType> buffer_types_;
};

}  // namespace weft
