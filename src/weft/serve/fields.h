#pragma once

#include <map>
#include <set>

#include "weft/io/json.h"
#include "weft/serve/api_error.h"

namespace weft {

// A request's body. Null counts as absent, and each refusal names its field.
class Fields {
 public:
  // A parsed value takes many times its text's size, so the body's are counted first. Numbers are
  // the cheapest, and a route that takes token ids may allow more of them. The body must outlive
  // it.
  explicit Fields(std::string_view body, int64_t most_numbers = 0);

  // Null if it is absent.
  const Json& value(const std::string& name);
  // The same, moved out of the body, with the order of its keys, which a chat template prints.
  OrderedJson take_ordered(const std::string& name);
  bool flag(const std::string& name, bool usual = false);
  int64_t integer(const std::string& name, int64_t usual, int64_t least, int64_t most);
  double real(const std::string& name, double usual, double least, double most);
  // From now on, the body seems to have this.
  void set(const std::string& name, OrderedJson value);

  // Refuses a field that is there with any value but this.
  void require_usual(const std::string& name, const Json& usual, std::string_view reason);
  // Refuses a field that nothing has asked for.
  void require_all_known() const;

  [[noreturn]] static void refuse(const std::string& name, std::string_view reason);

 private:
  std::string_view text_;
  Json body_;
  std::map<std::string, OrderedJson> replaced_;
  std::set<std::string> known_;
};

}  // namespace weft
