#pragma once

#include "weft/base/function_ref.h"
#include "weft/base/setting.h"
#include "weft/data/record.h"

namespace weft {

// The files of one split of a data set.
struct SplitFiles {
  std::vector<DataFile> files;
  std::vector<int64_t> lengths;  // In records, if the data set states them.
};

// Splits that are sliced and joined as `datasets` and TFDS write it: train[:90%]+test[100:-5].
class SplitSpec {
 public:
  // Errors leave it to the caller to say where the text is from.
  explicit SplitSpec(std::string_view text);

  Strings names() const;
  bool is_sliced() const;
  // Which files it takes can be told without counting their records.
  SplitSpec unsliced() const;

  // Counts records where the lengths are not stated, and only as far as the slices need. Throws if
  // nothing is left.
  std::vector<DataFile> select(FunctionRef<SplitFiles(const std::string& name)> find) const;

 private:
  struct Term {
    std::string name;
    std::optional<double> from;
    std::optional<double> to;
    bool is_percent = false;
  };

  static Term parse_term(std::string_view text);
  static std::vector<DataFile> slice(const Term& term, SplitFiles whole);

  std::string text_;
  std::vector<Term> terms_;
};

// Its errors cite the setting.
SplitSpec parse_spec(const Setting<std::string>& text);

}  // namespace weft
