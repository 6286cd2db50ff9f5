#pragma once

#include <array>

#include "weft/config/config.h"

namespace weft {

// A key that names data, and the dataset_type that reads it.
struct DataKey {
  const char* name;
  const char* type;
  bool is_for_training = true;
};

// Within one layer, the first that is set decides the type.
inline constexpr std::array<DataKey, 8> kDataKeys = {{{"grain_train_mixture_config_path", "grain"},
                                                      {"grain_train_files", "grain"},
                                                      {"hf_path", "hf"},
                                                      {"hf_train_files", "hf"},
                                                      {"dataset_name", "tfds"},
                                                      {"dataset_path", "tfds"},
                                                      {"grain_eval_files", "grain", false},
                                                      {"hf_eval_files", "hf", false}}};

// Unless the user chose it, sets dataset_type by the keys that name data.
void derive_dataset_type(Config& config);

// Throws if training would not read the data that the user named, or if none is named and random
// tokens were not asked for.
void require_data(const Config& config);

}  // namespace weft
