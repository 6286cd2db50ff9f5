#pragma once

#include "weft/data/batch.h"
#include "weft/models/accounting.h"

namespace weft {

// A batch's work in a forward and backward pass. Attention is counted within each document, and the
// output projection for the tokens that are scored, since kernels skip the rest.
double teraflops_of(const Batch& batch, const WorkRates& rates);

}  // namespace weft
