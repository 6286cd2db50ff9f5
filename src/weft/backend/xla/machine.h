#pragma once

#include "weft/backend/devices.h"

namespace weft::xla {

// Whether the libraries are here with which cuDNN compiles its kernels for a card that is not.
bool can_plan_cudnn();

DeviceTraits traits_of(const Client& client);

}  // namespace weft::xla
