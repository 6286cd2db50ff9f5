#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "weft/base/error.h"

namespace weft {

// Rows of tokens, as named fields. Each has an int32 or a float32 for each token, row-major.
class Batch {
 public:
  // Every batch has these, as int32. Segment 0 is padding, and a target in it is not scored.
  static constexpr const char* kInputs = "inputs";
  static constexpr const char* kPositions = "positions";
  static constexpr const char* kSegments = "segments";
  static constexpr const char* kTargets = "targets";
  static constexpr const char* kTargetSegments = "target_segments";
  // 0 for text, and else which of its row's images' tokens it is, from 1.
  static constexpr const char* kImagePlaces = "image_places";

  Batch(int64_t row_count, int64_t row_length) : rows(row_count), length(row_length), images(rows) {
    for (const char* name :
         {kInputs, kPositions, kSegments, kTargets, kTargetSegments, kImagePlaces})
      add<int32_t>(name);
  }

  // A new field of zeros. References to the others stay valid.
  template <typename T>
  std::vector<T>& add(const std::string& name) {
    if (!fields_.emplace(name, std::vector<T>(rows * length)).second)
      fail("the batch has a field '{}' already", name);
    return field<T>(name);
  }

  // Throws if it is missing, or of the other type.
  template <typename T = int32_t>
  std::vector<T>& field(std::string_view name) {
    return find<T>(fields_, name);
  }
  template <typename T = int32_t>
  const std::vector<T>& field(std::string_view name) const {
    return find<T>(fields_, name);
  }

  int64_t rows;
  int64_t length;
  std::vector<std::vector<std::string>> images;  // By row, the files' contents.
  int64_t dropped_tokens = 0;                    // Cut from these rows' documents.
  int64_t dropped_examples = 0;                  // Left out whole.

 private:
  template <typename T, typename Map>
  static auto find(Map& all, std::string_view name)
      -> decltype(std::get<std::vector<T>>(all.begin()->second)) {
    const auto found = all.find(name);
    if (found == all.end()) fail("the batch has no field '{}'", name);
    if (!std::holds_alternative<std::vector<T>>(found->second))
      fail("the batch's field '{}' is not {}", name, std::is_integral_v<T> ? "int32" : "float32");
    return std::get<std::vector<T>>(found->second);
  }

  std::map<std::string, std::variant<std::vector<int32_t>, std::vector<float>>, std::less<>>
      fields_;
};

}  // namespace weft
