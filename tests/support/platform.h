#pragma once

#include "support/backends.h"
#include "support/configs.h"
#include "weft/job/options/backend.h"

namespace weft::testing {

// The plugin's name for the devices that $WEFT_TEST_KEYS selects, such as "cuda"; or "cpu".
inline std::string test_platform() {
  const Devices devices = open_devices(device_request(config_of(backend_keys())));
  return devices.client ? devices.traits().value().platform : "cpu";
}

}  // namespace weft::testing

// For a test that sets cpu_device_count, and that also runs on a card.
#define SKIP_WITHOUT_CPU_DEVICES() \
  if (::weft::testing::test_platform() != "cpu") GTEST_SKIP() << "needs a mesh of CPU devices"
