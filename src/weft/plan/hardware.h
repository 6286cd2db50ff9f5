#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/backend/lowering.h"

namespace weft::plan {

// What a data sheet does not say. docs/planning.md has each one's meaning.
struct Efficiencies {
  double matrix = 0.8;
  double eight_bit = 1;
  double grouped = 1;
  double attention = 0.6;
  double softmax_operations = 0;
  double memory = 0.8;
  double memory_exposure = 0;
  double indexed_row_nanoseconds = 0;
  double link = 0.8;
  double network = 0.8;
  double interference = 0.1;
  double memory_contention = 0;
  double split_overlap = 0;
  double replica_sum_exposure = 0;
  double straggling = 0.1;
};

struct NamedEfficiency {
  std::string_view key;
  double Efficiencies::*value;
};

inline constexpr std::array<NamedEfficiency, 15> kEfficiencies = {
    {{"matrix_efficiency", &Efficiencies::matrix},
     {"eight_bit_efficiency", &Efficiencies::eight_bit},
     {"grouped_efficiency", &Efficiencies::grouped},
     {"attention_efficiency", &Efficiencies::attention},
     {"softmax_operations", &Efficiencies::softmax_operations},
     {"memory_efficiency", &Efficiencies::memory},
     {"memory_exposure", &Efficiencies::memory_exposure},
     {"indexed_row_nanoseconds", &Efficiencies::indexed_row_nanoseconds},
     {"link_efficiency", &Efficiencies::link},
     {"network_efficiency", &Efficiencies::network},
     {"interference", &Efficiencies::interference},
     {"memory_contention", &Efficiencies::memory_contention},
     {"split_overlap", &Efficiencies::split_overlap},
     {"replica_sum_exposure", &Efficiencies::replica_sum_exposure},
     {"straggling", &Efficiencies::straggling}}};

// All but two are shares.
constexpr bool is_share(double Efficiencies::*value) {
  return value != &Efficiencies::softmax_operations &&
         value != &Efficiencies::indexed_row_nanoseconds;
}

// A rate that `weft calibrate` measured is no peak, so real runs may pass it.
inline constexpr double kLargestShare = 2;

// How far off the estimate of a measured run was, when the fit had seen no run of its model.
struct LeftOutError {
  std::string model;  // Any name that the runs of one model on one chip share.
  std::string chip;
  std::string platform;
  std::vector<std::string> traits;
  double error;  // The estimate over the measurement, less 1.
};

// One kind of chip, as its file gives it. docs/planning.md has each figure's meaning.
struct Hardware {
  // Nothing for Weft's own CPU back end.
  std::optional<xla::DeviceTraits> traits() const;

  std::string name;
  std::string platform;  // cpu, cuda, tpu or xla
  double compute_capability = 0;
  double devices_per_chip = 1;
  bool overlaps_sums = true;  // It can compute during an all-reduce or a reduce-scatter.

  // For a whole chip.
  double memory_gib = 0;
  double host_memory_gib = 0;
  double memory_gb_per_second = 0;
  double matrix_teraflops = 0;
  double float32_teraflops = 0;
  double exact_teraflops = 0;
  double int8_teraops = 0;
  double float8_teraflops = 0;
  double vector_teraops = 0;
  double sustained_clock = 1;
  double matrix_tile = 1;
  double multiprocessors = 0;
  double launch_microseconds = 0;

  // Of a CPU, for XLA's dumps. The times are for one core.
  double cores = 0;
  double fresh_memory_gb_per_second = 0;
  double strided_read_nanoseconds = 0;
  double aliased_read_nanoseconds = 0;

  double torus_axes = 0;
  double ring_multiple = 0;
  double node_chips = 0;
  // In one direction.
  double link_gb_per_second = 0;
  double die_gb_per_second = 0;
  double network_gb_per_second = 0;
  double host_gb_per_second = 0;
  double hop_microseconds = 1;
  double network_microseconds = 25;

  Efficiencies efficiencies;
  // Of a team's own runs, if `weft calibrate --runs` has fitted the efficiencies to some.
  std::vector<LeftOutError> own_errors;
};

// The value of `platform` for such devices.
std::string platform_name(const std::optional<xla::DeviceTraits>& devices);

// Throws an Error that lists every problem, by `name` and line.
Hardware parse_hardware(std::string text, const std::string& name);
std::string to_yaml(Hardware chip);

// Where `weft calibrate` leaves this machine's file.
std::string local_hardware_path();

// Nothing if configs/hardware/ has no such chip.
std::optional<Hardware> builtin_chip(const std::string& name);

// `file` if there is one, or else the topology's chip, or else this machine.
Hardware find_hardware(const std::string& topology, const std::string& file = "");

// The name of a built-in topology's chip; empty for any other.
std::string chip_of_topology(const std::string& topology);

}  // namespace weft::plan
