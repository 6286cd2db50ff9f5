#include "weft/config/settings.h"

#include "weft/base/error.h"
#include "weft/config/values.h"
#include "weft/io/yaml.h"

namespace weft {
namespace {

class Interpolator {
 public:
  explicit Interpolator(const Settings& settings) : settings_(settings) {}

  Json value_of(const std::string& name) {
    constexpr size_t kMaxChain = 32;
    const Key* key = find_key(name);
    if (key == nullptr)
      fail("in ${{...}}, {} Write \\${{ for a literal ${{", describe_unknown_key(name));
    if (key->kind == KeyKind::kDerived)
      fail("${{{}}} is derived later, so it cannot be used", name);
    if (key->is_secret() && !chain_.empty())
      fail("${{{}}} is a secret, so it cannot be copied", name);
    if (contains(chain_, name))
      fail("${{...}} forms a cycle: {} -> {}", join(chain_, " -> "), name);
    if (chain_.size() > kMaxChain) fail("${{...}} passes through more than {} keys", kMaxChain);
    const auto found = settings_.find(name);
    if (found == settings_.end()) return parse_json(key->default_json);
    if (key->is_secret() || found->second.origin.layer == Layer::kCheckpoint) {
      return found->second.written;
    }
    chain_.push_back(name);
    Json value = expand(found->second.written);
    chain_.pop_back();
    return value;
  }

 private:
  Json expand(Json written) {
    if (written.is_string()) return expand_text(written.get<std::string>());
    if (written.is_structured()) {
      for (Json& item : written) item = expand(item);
    }
    return written;
  }

  Json expand_text(const std::string& text) {
    std::string result;
    size_t done = 0;
    for (size_t open = text.find("${"); open != std::string::npos; open = text.find("${", done)) {
      if (open > 0 && text[open - 1] == '\\') {
        result += text.substr(done, open - 1 - done) + "${";
        done = open + 2;
        continue;
      }
      const size_t close = text.find('}', open);
      if (close == std::string::npos) fail("a ${{ is not closed; write \\${{ for a literal one");
      Json value =
          value_of(to_lower(trim(std::string_view(text).substr(open + 2, close - open - 2))));
      const std::string inserted = format_value(value);
      budget_ -= std::ssize(inserted) + kReferenceCost;
      if (budget_ < 0) fail("${{...}} expands to more than 1 MiB");
      if (open == 0 && close + 1 == text.size()) return value;
      result += text.substr(done, open - done) + inserted;
      done = close + 1;
    }
    return result + text.substr(done);
  }

  static constexpr int64_t kReferenceCost = 256;

  const Settings& settings_;
  Strings chain_;
  int64_t budget_ = kMaxConfigBytes;
};

}  // namespace

Json interpolated(const std::string& key, const Settings& settings) {
  return Interpolator(settings).value_of(key);
}

}  // namespace weft
