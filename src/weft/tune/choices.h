#pragma once

#include <utility>
#include <vector>

#include "weft/config/load.h"
#include "weft/io/json.h"

namespace weft::tune {

// The user's keys, and beneath them the keys that `weft finetune` has chosen.
class Choices {
 public:
  enum class Shown { kYes, kNo };

  explicit Choices(ConfigSources given);

  // The user's alone.
  const Config& given() const { return preview_; }
  // It replaces an earlier choice, and gives way to the user's.
  void offer(const std::string& key, const Json& value, Shown shown = Shown::kYes);
  // The value that holds, after offering that one.
  template <typename Value>
  Value settle(const std::string& key, Value value) {
    offer(key, value);
    return preview_.is_set(key) ? preview_.value(key).get<Value>() : value;
  }

  ConfigSources sources() const;
  // As key=value.
  Strings shown() const;

 private:
  struct Choice {
    std::string key;
    std::string value;
    Shown shown;
  };

  ConfigSources given_;
  Config preview_;
  std::vector<Choice> chosen_;
};

}  // namespace weft::tune
