#pragma once

#include <unistd.h>

#include <string>

#include "weft/base/environment.h"

namespace weft {

// The file of trusted certificates that the environment names, or else the system's, or else the
// one that the Python package brings. May be empty.
inline std::string certificate_bundle() {
  if (const auto path = first_variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}))
    return *path;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(path, R_OK) == 0) return path;
  }
  return environment_variable("WEFT_FALLBACK_CERTIFICATES").value_or("");
}

}  // namespace weft
