#include "weft/plan/fabric.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/backend/lowering.h"
#include "weft/base/arithmetic.h"
#include "weft/config/builtin.h"

namespace weft::plan {
namespace {

constexpr double kGiga = 1e9;
constexpr double kMicro = 1e-6;

using Sizes = std::vector<int64_t>;

// A built-in topology's own, or else the nearest to a cube.
Sizes torus_shape(const std::string& topology, int64_t chips, int64_t axes) {
  Sizes shape;
  if (const std::optional<TableRow> row = builtin_topology(topology);
      row && row->at("plugin") == "tpu") {
    for (const std::string& size : split(split(row->at("shape"), ':')[1], 'x'))
      shape.push_back(std::stoll(size));
    if (std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()) == chips)
      return shape;
    shape.clear();
  }
  for (; axes > 0; --axes) {
    auto size = static_cast<int64_t>(
        std::pow(static_cast<double>(chips) + 0.5, 1 / static_cast<double>(axes)));
    while (chips % size != 0) --size;
    shape.push_back(size);
    chips /= size;
  }
  return shape;
}

// What each member takes in, as a share of the whole.
double received_share(Activity activity, double members) {
  if (activity == Activity::kPermute) return 1;
  return (activity == Activity::kAllReduce ? 2 : 1) * (members - 1) / members;
}

bool is_point_to_point(const Task& transfer) {
  return transfer.activity == Activity::kAllToAll || transfer.activity == Activity::kPermute;
}

}  // namespace

Fabric::Fabric(const Hardware& hardware, const Run& run)
    : hardware_(hardware),
      slice_devices_(run.slice_devices()),
      sharers_(hardware.devices_per_chip * static_cast<double>(run.sharers)) {
  if (hardware.torus_axes > 0) lay_out_torus(run);
}

// As the XLA back end orders the devices.
void Fabric::lay_out_torus(const Run& run) {
  const int64_t cores = std::gcd(slice_devices_, static_cast<int64_t>(hardware_.devices_per_chip));
  Sizes room =
      torus_shape(run.topology, slice_devices_ / cores, static_cast<int64_t>(hardware_.torus_axes));
  const auto multiple = static_cast<int64_t>(hardware_.ring_multiple);
  const auto is_whole = [&](int64_t size) { return multiple > 0 && size % multiple == 0; };
  // Three axes wrap around only if they are made of whole cubes.
  const bool may_wrap = room.size() < 3 || std::ranges::all_of(room, is_whole);
  for (size_t axis = 0; axis < room.size(); ++axis)
    ring_sizes_.at(axis) = may_wrap && is_whole(room[axis]) ? room[axis] : 0;
  room.resize(3, 1);
  room.push_back(cores);

  Sizes spacing(room.size(), 1);
  int64_t stride = 1;
  for (const Sizes& share : xla::torus_shares(room, run.slice_mesh)) {
    Stretches& stretches = by_stride_[stride];
    for (size_t axis = 0; axis < room.size(); ++axis) {
      stretches[axis] = {share[axis], spacing[axis]};
      spacing[axis] *= share[axis];
      stride *= share[axis];
    }
  }
}

Cost Fabric::cost_of(const Task& transfer) const {
  if (transfer.activity == Activity::kToHost || transfer.activity == Activity::kFromHost) {
    return {transfer.bytes * sharers_ /
                (hardware_.host_gb_per_second * kGiga * hardware_.efficiencies.link),
            1U << (transfer.activity == Activity::kToHost ? kToHost : kFromHost)};
  }
  const auto node = static_cast<int64_t>(hardware_.node_chips * sharers_);
  int64_t near = 1;
  int64_t far = 1;
  Stretches stretches;
  for (const auto& [size, stride] : transfer.group.digits) {
    const int64_t within = stride >= slice_devices_ ? 1
                           : hardware_.torus_axes > 0 || node == 0
                               ? size
                               : std::clamp<int64_t>(node / stride, 1, size);
    near *= within;
    far *= ceil_div(size, within);
    const auto placed = by_stride_.find(stride);
    for (size_t axis = 0; within > 1 && placed != by_stride_.end() && axis < stretches.size();
         ++axis) {
      const Stretch& part = placed->second[axis];
      Stretch& all = stretches[axis];
      if (part.members > 1)
        all = {all.members * part.members,
               all.members > 1 ? std::min(all.spacing, part.spacing) : part.spacing};
    }
  }
  // The two stages run as a pipeline, so the slower one counts.
  const Cost inner = hardware_.torus_axes > 0 ? on_torus(transfer, stretches)
                                              : through_switch(transfer, near, 1, kFirstAxis);
  const Cost outer = through_switch(transfer, far, near, kNetwork);
  return {std::max(inner.seconds / hardware_.efficiencies.link,
                   outer.seconds / hardware_.efficiencies.network),
          inner.channels | outer.channels, far};
}

Cost Fabric::on_torus(const Task& transfer, const Stretches& stretches) const {
  const auto cores = static_cast<double>(stretches.back().members);
  // A chip's cores share its links, and can share what is gathered or summed too.
  const double link =
      hardware_.link_gb_per_second * kGiga * (is_point_to_point(transfer) ? 1 : cores) / sharers_;
  Cost cost;
  double chips = 1;
  double bandwidth = 0;
  double hops = 0;
  for (size_t axis = 0; axis < ring_sizes_.size(); ++axis) {
    const auto members = static_cast<double>(stretches[axis].members);
    const auto spacing = static_cast<double>(stretches[axis].spacing);
    if (members == 1) continue;
    // Groups that interleave share the links between them.
    const double ways = members * spacing == static_cast<double>(ring_sizes_[axis]) ? 2 : 1;
    cost.channels |= 1U << (kFirstAxis + axis);
    chips *= members;
    bandwidth += link * ways / spacing;
    hops += (members - 1) * spacing / ways;
    // In an all-to-all, a quarter of all that is sent crosses the middle in each direction.
    const double on_a_link = transfer.activity == Activity::kPermute ? 1 : members / (4 * ways);
    if (is_point_to_point(transfer))
      cost.seconds = std::max(cost.seconds, transfer.bytes * on_a_link * spacing / link);
  }
  if (!is_point_to_point(transfer) && chips > 1)
    cost.seconds = transfer.bytes * received_share(transfer.activity, chips) / bandwidth;
  if (cores > 1) {
    cost.channels |= 1U << kDie;
    cost.seconds =
        std::max(cost.seconds, transfer.bytes * received_share(transfer.activity, cores) /
                                   (hardware_.die_gb_per_second * kGiga));
  }
  cost.seconds += hops * hardware_.hop_microseconds * kMicro;
  return cost;
}

// `beside` members of the group are near each of these, and divide an all-gather or an all-reduce
// among them.
Cost Fabric::through_switch(const Task& transfer, int64_t members, int64_t beside,
                            Channel channel) const {
  if (members == 1) return {};
  const bool is_far = channel == kNetwork;
  const double bytes = transfer.bytes *
                       received_share(transfer.activity, static_cast<double>(members)) /
                       static_cast<double>(is_point_to_point(transfer) ? 1 : beside);
  const double bandwidth =
      (is_far ? hardware_.network_gb_per_second : hardware_.link_gb_per_second) * kGiga / sharers_;
  const double latency =
      (is_far ? hardware_.network_microseconds : hardware_.hop_microseconds) * kMicro;
  return {bytes / bandwidth + latency * std::log2(members), 1U << channel};
}

}  // namespace weft::plan
