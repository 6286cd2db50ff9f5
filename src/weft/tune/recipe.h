#pragma once

#include "weft/tune/choices.h"

// The batch, the epochs and the learning rate that suit a model and its data.
namespace weft::tune {

// Of the training data. They are estimates if it is large.
struct DataFacts {
  double examples = 0;
  double tokens = 0;
  int64_t longest = 0;  // Sequence.
  double held_out = 0;  // Further examples.
  bool is_exact = false;
};

// Measures the data, and unless evaluation has its own, holds a share out.
DataFacts choose_validation(Choices& choices);

class Recipe {
 public:
  Recipe(Choices& choices, const DataFacts& data);

  void offer(int64_t devices) const;
  // Gives up the least that will save memory. False if there is nothing left to give up.
  bool economize(const Config& tried);

 private:
  struct Batch {
    int64_t length;
    int64_t rows;  // On a device, in a step.
  };

  Batch choose_batch(int64_t devices) const;
  double learning_rate(bool has_adapters) const;

  Choices& choices_;
  Config config_;
  DataFacts data_;
  bool prefers_adapters_;
  int64_t microbatch_tokens_ = 8192;
  std::string frozen_type_;
};

// A run that is resumed keeps what was chosen for it, whatever the memory is now.
void keep_recipe(const std::map<std::string, std::string>& saved, Choices& choices);

}  // namespace weft::tune
