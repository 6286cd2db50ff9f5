#include "weft/cluster/machine_share.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "weft/io/json.h"

namespace weft {
namespace {

RankPlace own_place() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  RankPlace place = {name.data()};
  cpu_set_t bound;
  sched_getaffinity(0, sizeof(bound), &bound);
  cpu_set_t widest;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &bound)) place.cores.insert(core);
    CPU_SET(core, &widest);
  }
  // The kernel cuts a request for every core down to those that the container or scheduler allows.
  sched_setaffinity(0, sizeof(widest), &widest);
  sched_getaffinity(0, sizeof(widest), &widest);
  sched_setaffinity(0, sizeof(bound), &bound);
  place.machine_cores = CPU_COUNT(&widest);
  return place;
}

}  // namespace

MachineShare share_of(const std::vector<RankPlace>& places, int rank) {
  const RankPlace& own = places[rank];
  std::map<std::string, std::set<int>> used;
  std::map<std::string, int> usable;
  MachineShare share = {.ranks = 0, .cores = own.cores};
  for (const RankPlace& place : places) {
    used[place.machine].insert(place.cores.begin(), place.cores.end());
    usable[place.machine] = std::max(usable[place.machine], place.machine_cores);
    if (place.machine != own.machine) continue;
    ++share.ranks;
    const auto is_own = [&](int core) { return own.cores.contains(core); };
    if (&place == &own || std::ranges::none_of(place.cores, is_own)) continue;
    ++share.rivals;
    if (&place < &own) ++share.turn;
  }
  share.threads = std::max(1, static_cast<int>(own.cores.size()) / share.rivals);
  for (const auto& [machine, cores] : used)
    share.idle_cores += std::max(0, usable[machine] - static_cast<int>(cores.size()));
  return share;
}

MachineShare find_machine_share(Processes& processes) {
  const RankPlace own = own_place();
  std::vector<RankPlace> places;
  for (const std::string& text : processes.all_gather(
           Channel::kMain, dump_json(Json::array({own.machine, own.cores, own.machine_cores})))) {
    const Json fields = parse_json(text);
    places.push_back({fields[0], fields[1], fields[2]});
  }
  return share_of(places, processes.rank());
}

}  // namespace weft
