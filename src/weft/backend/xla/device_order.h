#pragma once

#include "weft/backend/xla/pjrt/client.h"

namespace weft::xla {

// The device for each number on the mesh: slice by slice, and within a slice in row-major order of
// `mesh`, the sizes of its axes there. On a torus, each axis gets whole rings where it can, and
// else neighbours; the last axes, which talk most, choose first.
std::vector<Device> order_devices(std::vector<Device> devices, const std::vector<int64_t>& mesh);

int64_t count_slices(const std::vector<Device>& devices);

}  // namespace weft::xla
