#pragma once

#include <map>
#include <string>

#include "weft/graph/function.h"

namespace weft {

using NamedTensors = std::map<std::string, Tensor>;

inline constexpr const char* kTrainStep = "train_step";

// What a back end compiles: a function whose inputs and outputs are named buffers.
// An output with an input's name is state, and is updated in place.
class Program {
 public:
  // The inputs are the named ones that `outputs` need.
  explicit Program(const NamedTensors& outputs);

  // A name, such as train_step, marks a program that is worth caching and dumping.
  Program named(std::string name) &&;
  const std::string& name() const { return name_; }

  // For a pass: the program of the same names, with these in place of its function's outputs.
  Program with_outputs(const Tensors& outputs) const;

  const Function& function() const { return function_; }
  const Strings& input_names() const { return input_names_; }
  const Strings& output_names() const { return output_names_; }

  // The type of every input and output, by name.
  const std::map<std::string, TensorType>& buffer_types() const { return buffer_types_; }

  // Whether the buffer lies in the host's memory.
  bool is_on_host(const std::string& buffer) const { return contains(host_buffers_, buffer); }

  // Of the buffers that are not.
  int64_t device_bytes() const;

 private:
  std::string name_;
  Strings host_buffers_;
  Function function_;
  Strings input_names_;
  Strings output_names_;
  std::map<std::string, TensorType> buffer_types_;
};

}  // namespace weft
