#pragma once

#include "weft/backend/xla/plugins/catalog.h"

namespace weft::xla {

// Checks a wheel against its pinned checksum, and unpacks its plugin to installed_path(). With no
// `wheel_path`, pip downloads it, from the index and through the proxy that pip is set up for.
void install_plugin(const PluginWheel& wheel, const std::string& wheel_path = "");

}  // namespace weft::xla
