#include "weft/config/config.h"

#include "weft/base/error.h"
#include "weft/config/values.h"

namespace weft {

Config::Config() {
  for (const Key& key : all_keys()) {
    entries_[key.name].value = std::make_shared<const Json>(parse_json(key.default_json));
  }
}

const Config::Entry& Config::entry(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) throw Error(describe_unknown_key(key));
  return found->second;
}

bool Config::flag(std::string_view key) const {
  return value(key).is_number() ? integer(key) != 0 : value(key).get<bool>();
}

int64_t Config::integer(std::string_view key) const { return value(key).get<int64_t>(); }
double Config::real(std::string_view key) const { return value(key).get<double>(); }
bool Config::is_null(std::string_view key) const { return value(key).is_null(); }

const std::string& Config::text(std::string_view key) const {
  static const std::string kNothing;
  return is_null(key) ? kNothing : value(key).get_ref<const std::string&>();
}

Strings Config::strings(std::string_view key) const {
  return is_null(key) ? Strings() : value(key).get<Strings>();
}

bool Config::is_set(std::string_view key) const {
  return origin(key).layer >= Layer::kFile && !origin(key).is_boilerplate;
}

std::string Config::display(std::string_view key) const {
  const Entry& found = entry(key);
  return find_key(key)->is_secret() && found.origin.is_changed ? "<hidden>"
                                                               : format_value(*found.value);
}

std::string Config::cite(std::string_view key) const {
  return fmt::format("{}={} ({})", key, excerpt(display(key)), origin(key).where);
}

Json Config::to_json() const {
  Json object = Json::object();
  for (const Key& key : all_keys()) {
    object[key.name] = key.is_secret() ? Json(display(key.name)) : value(key.name);
  }
  return object;
}

void Config::set(std::string_view key, Json value, Origin origin) {
  entry(key);
  entries_.find(key)->second = {std::make_shared<const Json>(std::move(value)), std::move(origin)};
}

void Config::derive(std::string_view key, Json new_value) {
  if (value(key) == new_value) return;
  Origin derived = origin(key);
  derived.is_derived = true;
  set(key, std::move(new_value), std::move(derived));
}

}  // namespace weft
