#pragma once

#include "weft/base/function_ref.h"
#include "weft/quant/quantized_matrix.h"

namespace weft {

// Rounds a column's weights in turn, each aiming to undo what the earlier errors do to the result
// on typical inputs. This is GPTQ (Frantar et al., 2022), in the form that needs no inverse (Chee
// et al., 2023). The weights with the largest inputs go first, while most can make up for them.
class Gptq {
 public:
  // `moments` is the Hessian: the sum of x x^T over the calibration inputs.
  Gptq(int64_t depth, std::vector<float> moments);

  // By depth: what an error there costs, squared, once the others have made up what they can.
  std::vector<float> importance() const;

  // `rounded` takes a depth, a column and a value, and gives what is stored for it.
  void round(const MatrixForm& form, std::span<const float> values,
             FunctionRef<float(int64_t, int64_t, float)> rounded) const;

 private:
  void factor(float least_pivot);

  int64_t depth_;
  std::vector<int64_t> order_;  // By rising moment.
  std::vector<float> lower_;    // Cholesky's factor of the moments, in that order.
};

}  // namespace weft
