#include "weft/plan/hlo/groups.h"

#include <numeric>
#include <set>

#include "weft/base/text.h"
#include "weft/plan/hlo/fields.h"

namespace weft::plan::hlo {
namespace {

using Digits = std::vector<DeviceGroup::Digit>;

int64_t count_of(const Sizes& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size < 1 || size > kMaxDevices || (count *= size) > kMaxDevices)
      fail("a group must have from 1 to {} devices", kMaxDevices);
  }
  return count;
}

// [2,4]<=[4,2]T(1,0) counts through an array of the second shape, and then transposes it.
class Iota {
 public:
  explicit Iota(std::string_view text) {
    if (mentions(text, "<=")) text.remove_prefix(text.find("<="));
    const Sizes sizes = integers_in(between(text, '[', ']'));
    count_ = count_of(sizes);
    if (sizes.size() > kMaxRank) fail("a list of devices has over {} axes", kMaxRank);
    Sizes axes(sizes.size());
    std::iota(axes.begin(), axes.end(), 0);
    const Sizes order = mentions(text, "T(") ? integers_in(between(text, '(', ')')) : axes;
    if (!std::ranges::is_permutation(order, axes)) fail("{} is no transpose", excerpt(text));
    for (const int64_t axis : order)
      digits_.push_back({sizes[axis], count_of(Sizes(sizes.begin() + axis + 1, sizes.end()))});
  }

  int64_t operator[](int64_t place) const {
    if (place >= count_) fail("a group is larger than its list of devices");
    int64_t id = 0;
    for (auto digit = digits_.rbegin(); digit != digits_.rend(); ++digit) {
      id += place % digit->size * digit->stride;
      place /= digit->size;
    }
    return id;
  }

 private:
  Digits digits_;
  int64_t count_;
};

// The places in mesh['a'=2,'b'=8] along {'a','b':(2)4}. (2)4 is a part of size 4 that follows a
// more significant one of size 2.
Sizes places_in_mesh(std::string_view mesh, std::string_view axes) {
  std::map<std::string, DeviceGroup::Digit> by_name;
  const Strings declared = split(mesh, ',');
  int64_t stride = 1;
  for (auto axis = declared.rbegin(); axis != declared.rend(); ++axis) {
    const size_t equals = std::min(axis->rfind('='), axis->size());
    const int64_t size = count_of(integers_in(axis->substr(equals)));
    by_name[std::string(trim(axis->substr(0, equals)))] = {size, stride};
    stride = count_of({stride, size});
  }
  Sizes places = {0};
  for (const std::string& axis : trim(axes).empty() ? Strings() : split(axes, ',')) {
    const size_t colon = std::min(axis.rfind(":("), axis.size());
    const auto found = by_name.find(std::string(trim(axis.substr(0, colon))));
    if (found == by_name.end()) fail("the mesh has no axis {}", excerpt(axis));
    DeviceGroup::Digit digit = found->second;
    if (const Sizes part = integers_in(axis.substr(colon)); !part.empty())
      digit = {part.back(), digit.stride * digit.size / count_of(part)};
    const int64_t before = std::ssize(places);
    places.resize(count_of({before, digit.size}));
    for (int64_t i = before; i < std::ssize(places); ++i)
      places[i] = places[i - before] + digit.stride;
  }
  return places;
}

// The devices that data can reach from the first that sends to another, or come from.
Sizes linked_members(const Sizes& pairs) {
  std::multimap<int64_t, int64_t> links;
  for (size_t i = 0; i + 1 < pairs.size(); i += 2) {
    if (pairs[i] != pairs[i + 1])
      links.insert({{pairs[i], pairs[i + 1]}, {pairs[i + 1], pairs[i]}});
  }
  if (links.empty()) return {0};
  Sizes members = {links.begin()->first};
  for (size_t next = 0; next < members.size(); ++next) {
    while (auto link = links.extract(members[next])) members.push_back(link.mapped());
  }
  return members;
}

// Members that are not evenly spaced count as though they were.
Digits digits_of(Sizes members) {
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  const int64_t count = std::ssize(members);
  Digits digits;
  for (int64_t step = 1; step < count;) {
    const int64_t stride = members[step] - members[0];
    int64_t size = 2;
    while (size * step < count && members[size * step] == members[0] + size * stride) ++size;
    if (count % (size * step) != 0) return {{count, (members.back() - members[0]) / (count - 1)}};
    digits.insert(digits.begin(), {size, stride});
    step *= size;
  }
  return digits;
}

// The mesh's axes, most significant first. One begins at each stride that fits those before it.
Digits mesh_axes(int64_t devices, const Sizes& strides) {
  std::set<int64_t> bounds = {1, devices};
  for (const int64_t stride : strides) {
    const auto above = bounds.lower_bound(stride);
    if (above != bounds.end() && above != bounds.begin() && *above % stride == 0 &&
        stride % *std::prev(above) == 0)
      bounds.insert(stride);
  }
  Digits axes;
  for (auto high = bounds.rbegin(), low = std::next(high); low != bounds.rend(); ++high, ++low)
    axes.push_back({*high / *low, *low});
  return axes;
}

// The axes that a group runs along, wholly or in part.
Digits axes_of(const DeviceGroup& group, Digits axes) {
  std::erase_if(axes, [&](const DeviceGroup::Digit& axis) {
    return std::ranges::none_of(group.digits, [&](const DeviceGroup::Digit& digit) {
      return digit.stride < axis.stride * axis.size && axis.stride < digit.stride * digit.size;
    });
  });
  return axes;
}

std::string name_of_group(const DeviceGroup& group, const Run& run) {
  const int64_t apart = group.digits.back().stride;
  if (apart >= run.slice_devices()) return fmt::format("{} slices", group.size());
  return fmt::format("{} devices{}", group.size(),
                     apart > 1 ? fmt::format(", {} apart", apart) : "");
}

}  // namespace

Sizes GroupReader::listed_members(std::string_view groups, std::string_view mesh_ids) {
  if (groups.starts_with('{')) return integers_in(groups.substr(0, groups.find('}')));
  if (groups.starts_with('[')) {
    const Sizes counts = integers_in(between(groups, '[', ']'));
    if (counts.size() != 2) fail("replica_groups={} does not give two counts", excerpt(groups));
    const Iota ids(groups);
    Sizes members(count_of({counts[1]}));
    for (int64_t place = 0; place < std::ssize(members); ++place) members[place] = ids[place];
    return members;
  }
  if (!mentions(groups, "mesh["))
    fail("replica_groups={} is in a syntax that Weft does not know", excerpt(groups));
  Sizes members = places_in_mesh(between(groups, '[', ']'),
                                 between(mesh_ids.empty() ? groups : mesh_ids, '{', '}'));
  mesh_ids = mesh_ids.substr(0, mesh_ids.find('{'));
  if (mentions(mesh_ids, "[")) {
    const Iota ids(mesh_ids.substr(1));
    for (int64_t& member : members) member = ids[member];
  } else if (const Sizes ids = integers_in(mesh_ids); !ids.empty()) {
    for (int64_t& member : members) {
      if (member >= std::ssize(ids)) fail("the mesh has too few device_ids");
      member = ids[member];
    }
  }
  return members;
}

DeviceGroup GroupReader::group_of(const Instruction& collective) {
  std::string_view pairs = collective.attribute("source_target_pairs");
  if (pairs.empty()) {
    pairs = after_key(collective.attribute("frontend_attributes"),
                      "_xla_send_recv_source_target_pairs");
    pairs = pairs.substr(0, pairs.find("}}"));
  }
  const std::string_view groups = collective.attribute("replica_groups");
  const std::string_view mesh_ids = collective.attribute("device_ids");
  // What the numbers count follows XLA's CollectiveOpGroupMode.
  const std::string_view channel = collective.attribute("channel_id");
  const bool has_channel = !channel.empty() && channel != "0";
  const bool is_global = collective.attribute("use_global_device_ids") == "true";
  const bool may_be_global =
      is_one_of(collective.opcode, {"all-reduce", "all-gather", "reduce-scatter"});
  const bool are_replicas = !is_global && (!has_channel || may_be_global);
  const int64_t count = is_global      ? module_.devices()
                        : are_replicas ? module_.replicas
                                       : module_.partitions;

  const std::string key =
      fmt::format("{} {} {} {} {} {}", count, are_replicas, has_channel, groups, mesh_ids, pairs);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const Sizes members = !pairs.empty()   ? linked_members(integers_in(pairs))
                        : groups.empty() ? Sizes()
                                         : listed_members(groups, mesh_ids);
  budget_.spend(std::ssize(members));
  if (!members.empty() && std::ranges::max(members) >= count) {
    fail("a group has the device {}, but the module's first line counts only {}",
         std::ranges::max(members), count);
  }
  DeviceGroup group = {.digits = digits_of(members)};
  if (members.empty() && count > 1) group.digits = {{count, 1}};
  for (DeviceGroup::Digit& digit : group.digits)
    digit.stride *= are_replicas ? module_.partitions : 1;
  if (are_replicas && has_channel && module_.partitions > 1)
    group.digits.push_back({module_.partitions, 1});
  return known_[key] = group;
}

void place_collectives(Run& run, int64_t slice_devices, const Workload& graph) {
  constexpr const char* kOver = " over ";
  std::vector<Task*> collectives;
  for (Body& body : run.workload) {
    for (Task& task : body.tasks) {
      if (!task.group.digits.empty()) collectives.push_back(&task);
    }
  }
  Sizes bounds = {slice_devices};
  std::partial_sum(run.slice_mesh.rbegin(), run.slice_mesh.rend(), std::back_inserter(bounds),
                   std::multiplies());
  for (const Task* task : collectives) {
    for (const DeviceGroup::Digit& digit : task->group.digits)
      bounds.insert(bounds.end(), {digit.stride, digit.stride * digit.size});
  }
  const Digits axes = mesh_axes(slice_devices * run.slices, bounds);
  run.slice_mesh.clear();
  for (const DeviceGroup::Digit& axis : axes) {
    if (axis.stride < slice_devices) run.slice_mesh.push_back(axis.size);
  }
  std::map<Sizes, std::string> names;
  const auto strides_of = [](const Digits& digits) {
    Sizes strides;
    for (const DeviceGroup::Digit& digit : digits) strides.push_back(digit.stride);
    return strides;
  };
  for (const Body& body : graph) {
    for (const Task& task : body.tasks) {
      if (const size_t start = task.name.find(kOver); start != std::string::npos)
        names[strides_of(axes_of(task.group, axes))] = task.name.substr(start);
    }
  }
  for (Task* task : collectives) {
    task->group.digits = axes_of(task->group, axes);
    const auto named = names.find(strides_of(task->group.digits));
    task->name += named != names.end() ? named->second : kOver + name_of_group(task->group, run);
  }
}

}  // namespace weft::plan::hlo
