#pragma once

#include "weft/config/config.h"
#include "weft/data/catalog/catalog.h"

// Which keys select a split's data. None of these opens a file.
namespace weft {

// Throws if a key of the data would not be read.
DataFiles data_files(const Config& config, Split split);
// Training's alone, without those checks.
DataFiles training_files(const Config& config);

bool has_train_data(const Config& config);
bool has_eval_data(const Config& config);

// For a job that only evaluates. A data set that its arguments name, with no train_split, is there
// to be scored, and is not a run's training data.
void settle_data_to_score(Config& config);

// The key that selects the split's data, as messages cite it.
std::string cite_data(const Config& config, Split split);

}  // namespace weft
