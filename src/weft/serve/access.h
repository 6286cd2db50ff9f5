#pragma once

#include "weft/base/text.h"

namespace weft {

// Who may use the server. Without a key, any web page that its user opens could: by a cross-origin
// POST, which the Origin header betrays, or by DNS rebinding, which the Host header does.
class Access {
 public:
  // `host` is where it listens. The lists hold shell patterns. Throws if one could never match.
  Access(const std::string& key, const std::string& host, Strings allowed_hosts,
         Strings allowed_origins);

  // Whether other machines can use the model with no key.
  bool is_open_to_network() const { return key_.empty() && !is_loopback_; }
  // Whether that site's pages get CORS headers.
  bool shares_with(const std::string& origin) const;

  // Each takes a request's headers, which are empty if absent, and throws an ApiError.
  void require_known_site(const std::string& host, const std::string& origin) const;
  void require_key(std::string_view authorization) const;

 private:
  bool answers_to(const std::string& name) const;

  std::string key_;
  bool is_loopback_;
  Strings hosts_;
  Strings origins_;
};

}  // namespace weft
