#pragma once

#include "weft/checkpoint/formats/orbax_export.h"
#include "weft/config/config.h"

namespace weft {

// A model as MaxText 0.2.7 builds it.
struct MaxTextModel {
  LayerScan scan;
  Strings arguments;  // Each is key=value.
};

// Those that MaxText lacks, or that its layers do not read.
Strings model_keys_of_weft_alone();

// Throws, and names the keys, if MaxText would compute anything else from the same weights.
MaxTextModel maxtext_model(const Config& config);

}  // namespace weft
