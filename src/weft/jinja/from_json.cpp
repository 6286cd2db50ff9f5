#include "weft/jinja/from_json.h"

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/io/json.h"

namespace weft::jinja {
namespace {

// The library's ordered objects take quadratic time to build, so this takes its events instead.
class Builder {
 public:
  explicit Builder(std::string_view text) : text_(text) {}
  const Value& result() const { return open_[0][0]; }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    if (value <= INT64_MAX) return add(value);
    return number_float(static_cast<double>(value), std::to_string(value));
  }
  bool number_float(double value, const std::string& digits) {
    const bool is_whole = digits.find_first_not_of("-0123456789") == std::string::npos;
    return add(is_whole ? Value::long_integer(value, digits) : Value(value));
  }
  bool string(const std::string& text) { return add(text); }
  bool key(const std::string& text) { return add(text); }
  static bool binary(const Json::binary_t&) { return false; }

  bool start_array(size_t) {
    if (open_.size() > kMaxJsonDepth)
      fail("the JSON nests deeper than the limit of {} levels", kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }
  bool end_object() {
    const Values parts = close();
    Dict dict;
    for (size_t i = 0; i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
    return add(std::move(dict));
  }

  bool parse_error(size_t, const std::string&, const Json::exception&) const {
    parse_json(text_);  // For its message.
    fail("invalid JSON");
  }

 private:
  bool add(Value value) {
    check_item_count(open_.back().size() + 1);
    held_.add(sizeof(Value));
    open_.back().push_back(std::move(value));
    return true;
  }

  Values close() {
    Values items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::string_view text_;
  std::vector<Values> open_ = std::vector<Values>(1);
  HeldBytes held_;
};

}  // namespace

Value from_json(std::string_view text) {
  check_string_size(text.size());
  Builder builder(text);
  Json::sax_parse(text, &builder);
  return builder.result();
}

Value value_of_json(const OrderedJson& json, std::optional<int32_t> origin) {
  const auto text_value = [&](const std::string& text) {
    Value value = to_valid_utf8(text);
    if (origin && !text.empty()) value.set_marks({{Mark::kData, *origin, 0, value.text().size()}});
    return value;
  };
  if (json.is_string()) return text_value(json.get_ref<const std::string&>());
  if (json.is_array()) {
    Values items;
    for (const OrderedJson& item : json) items.push_back(value_of_json(item, origin));
    return items;
  }
  if (!json.is_object()) return from_json(json.dump());
  Dict dict;
  for (const auto& [key, item] : json.get_ref<const OrderedJson::object_t&>())
    dict.set(text_value(key), value_of_json(item, origin));
  return dict;
}

}  // namespace weft::jinja
