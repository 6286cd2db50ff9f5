#pragma once

#include <memory>

#include "weft/cluster/network.h"
#include "weft/cluster/tcp/socket.h"

namespace weft::tcp {

// `peers` has a connection to each rank but `rank`.
std::unique_ptr<Network> make_network(int rank, std::vector<Socket> peers);

}  // namespace weft::tcp
