#include "weft/plan/fit.h"

namespace weft::plan {
namespace {

struct Belief {
  double on_tpus;
  double on_gpus;
  Spreads spreads;
};

// In the order of kEfficiencies. A GPU runs at its power limit, so it pays for memory traffic even
// where that is hidden. It gathers rows at the memory's speed, and XLA splits no collective for it.
constexpr std::array<Belief, kEfficiencies.size()> kBeliefs = {{
    {0.8, 0.95, {0.5, 0.3, 0}},  // matrix
    {0.95, 0.95, {0.5, 1, 0}},   // eight_bit
    {0.85, 0.85, {0.5, 0, 0}},   // grouped
    {0.6, 0.6, {0.5, 0.1, 0}},   // attention
    {1.5, 1.5, {0.7, 0.1, 0}},   // softmax_operations
    {0.8, 0.7, {0.5, 0, 0}},     // memory
    {0.3, 0.6, {1, 0, 0}},       // memory_exposure
    {30, 0, {1, 0.2, 0}},        // indexed_row_nanoseconds
    {0.8, 0.8, {0.7, 0, 0}},     // link
    {0.7, 0.5, {0.7, 0, 1.5}},   // network
    {0, 0.02, {0.7, 0, 0}},      // interference
    {1, 0.2, {0.7, 0.7, 0}},     // memory_contention
    {0.3, 0, {1, 0, 0}},         // split_overlap
    {0.8, 0.8, {1, 0, 0}},       // replica_sum_exposure
    {0.1, 0.05, {0.7, 0.3, 1}},  // straggling
}};

}  // namespace

Efficiencies expected_efficiencies(const std::string& platform) {
  Efficiencies expected;
  if (platform != "tpu" && platform != "cuda") return expected;
  for (size_t i = 0; i < kBeliefs.size(); ++i)
    expected.*kEfficiencies[i].value =
        platform == "tpu" ? kBeliefs[i].on_tpus : kBeliefs[i].on_gpus;
  return expected;
}

// TPUs have one operator and one software stack. GPU clusters differ in power limits, cooling,
// networks and libraries.
double spread_between_teams(const std::string& platform) {
  return platform == "cuda" ? 0.08 : 0.03;
}

Spreads spreads_of(size_t efficiency) { return kBeliefs.at(efficiency).spreads; }

}  // namespace weft::plan
