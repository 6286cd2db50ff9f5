#pragma once

#include <map>

#include "weft/decode/loaded_model.h"

namespace weft {

// GPTQ's Hessians, from the activations that enter each matrix. The model generates the calibration
// text itself, so no data is needed.
class Calibration {
 public:
  static constexpr int64_t kBatchSlots = 16;

  Calibration(LoadedModel& model, int64_t tokens);

  // The sum of x x^T for a tensor; nothing for a table or for experts. Each pass over the text
  // finds those of the next tensors in the checkpoint's order too, as far as memory allows.
  std::vector<float> moments(const std::string& name);

 private:
  struct Source {
    std::string buffer;
    int64_t layer;
    int64_t depth;
  };

  void generate_text(int64_t tokens);
  void find_moments_from(const std::string& name);
  void add_inputs(int64_t first, int64_t count);

  LoadedModel& model_;
  std::vector<Tokens> documents_;
  std::map<std::string, Source> sources_;
  std::map<std::string, std::vector<float>> found_;
};

}  // namespace weft
