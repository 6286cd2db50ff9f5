#include "weft/base/secrets.h"

#include <unistd.h>

#include <functional>
#include <map>
#include <mutex>

#include "weft/base/text.h"

namespace weft {
namespace {

constexpr std::string_view kSecretMask = "<hidden>";
constexpr std::string_view kAfterScheme = "://";

class KnownSecrets {
 public:
  static KnownSecrets& instance() {
    static auto* const known = new KnownSecrets;  // Threads may log while the process exits.
    return *known;
  }

  void add(std::string_view secret) {
    constexpr size_t kShortest = 8;
    if (secret.size() >= kShortest) add_mask(std::string(secret), "");
  }

  void add_variable(std::string_view name, std::string_view value) {
    const std::string upper = to_upper(name);
    if (contains({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "M_HF_ACCESS_TOKEN", "WEFT_API_KEY",
                  "WEFT_JOB_SECRET", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "WANDB_API_KEY"},
                 upper))
      add(trim(value));
    // Such an address may lack a scheme, and its password may hold any character.
    if (!upper.ends_with("PROXY") && !upper.ends_with("_HOST") &&
        upper.find("ENDPOINT") == std::string::npos)
      return;
    if (const size_t scheme = value.find(kAfterScheme); scheme != std::string_view::npos)
      value.remove_prefix(scheme + kAfterScheme.size());
    if (const size_t at = value.rfind('@'); at != std::string_view::npos && value.find(':') < at)
      add_mask(std::string(value.substr(0, at + 1)), "@");
  }

  std::string masked(std::string text) {
    const std::lock_guard lock(mutex_);
    for (const auto& [secret, mask] : masks_) {
      for (size_t at = 0; (at = text.find(secret, at)) != std::string::npos; at += mask.size())
        text.replace(at, secret.size(), mask);
    }
    return text;
  }

 private:
  KnownSecrets() {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view variable = *entry;
      const size_t equals = variable.find('=');
      add_variable(variable.substr(0, equals), variable.substr(equals + 1));
    }
  }

  void add_mask(const std::string& secret, const char* kept_end) {
    const std::lock_guard lock(mutex_);
    masks_[secret] = std::string(kSecretMask) + kept_end;
  }

  std::mutex mutex_;
  // In this order, a secret comes before any that is its prefix.
  std::map<std::string, std::string, std::greater<>> masks_;
};

}  // namespace

std::string without_secrets(std::string_view text) {
  std::string shown = KnownSecrets::instance().masked(std::string(text));
  for (size_t at = 0; (at = shown.find(kAfterScheme, at)) != std::string::npos;) {
    const bool is_hub_path = std::string_view(shown).substr(0, at).ends_with("hf");
    at += kAfterScheme.size();
    const std::string_view authority =
        std::string_view(shown).substr(at, shown.find_first_of("/\"<> \t\r\n", at) - at);
    // In a Hub path, @ comes before a revision.
    if (const size_t length = authority.rfind('@'); length != std::string::npos && !is_hub_path)
      shown.replace(at, length, kSecretMask);
  }
  return shown;
}

void note_secret(std::string_view secret) { KnownSecrets::instance().add(secret); }

void note_variable(std::string_view name, std::string_view value) {
  KnownSecrets::instance().add_variable(name, value);
}

}  // namespace weft
