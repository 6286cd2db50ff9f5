#include "weft/serve/access.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "weft/cluster/tcp/socket.h"
#include "weft/serve/api_error.h"

namespace weft {
namespace {

bool fits_a_pattern(const Strings& patterns, const std::string& text) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return pattern == text || fnmatch(pattern.c_str(), text.c_str(), FNM_CASEFOLD) == 0;
  });
}

// Less the port, an IPv6 address's brackets and a final dot.
std::string name_in(std::string_view host) {
  host =
      host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
  if (host.ends_with('.')) host.remove_suffix(1);
  return to_lower(host);
}

bool is_ip_address(const std::string& name) {
  in6_addr parsed = {};
  return inet_pton(AF_INET, name.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &parsed) == 1;
}

// As containers and clusters name their services. Nobody can register one in public DNS.
bool is_private_name(const std::string& name) {
  return name.find('.') == std::string::npos ||
         fits_a_pattern({"*.internal", "*.local", "*.svc"}, name);
}

std::string this_machines_name() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

Access::Access(const std::string& key, const std::string& host, Strings allowed_hosts,
               Strings allowed_origins)
    : key_(trim(key)),
      is_loopback_(std::ranges::all_of(tcp::Address::of(host, 0), &tcp::Address::is_loopback)),
      hosts_(std::move(allowed_hosts)),
      origins_(std::move(allowed_origins)) {
  for (std::string& name : hosts_) {
    if (name.empty() || name.find('/') != std::string::npos)
      fail("--allow-host '{}': write a name alone, such as llm.example.com", excerpt(name));
    name = name_in(name);
  }
  hosts_.insert(hosts_.end(), {"localhost", "*.localhost", host, this_machines_name()});
  for (std::string& origin : origins_) {
    if (origin.ends_with('/')) origin.pop_back();
    const size_t scheme = origin.find("://");
    if (origin != "*" && origin != "null" &&
        (scheme == std::string::npos || origin.find('/', scheme + 3) != std::string::npos)) {
      fail("--allow-origin '{}': write a scheme and a host, such as http://localhost:3000",
           excerpt(origin));
    }
  }
}

bool Access::shares_with(const std::string& origin) const {
  return !origin.empty() && fits_a_pattern(origins_, origin);
}

// Rebinding needs a name whose DNS a stranger controls, so an address is always safe.
bool Access::answers_to(const std::string& name) const {
  return is_ip_address(name) || fits_a_pattern(hosts_, name) ||
         (!is_loopback_ && is_private_name(name));
}

void Access::require_known_site(const std::string& host, const std::string& origin) const {
  if (!key_.empty()) return;  // A stranger's page does not have it.
  if (const std::string name = name_in(host); !host.empty() && !answers_to(name)) {
    throw ApiError(403,
                   fmt::format("this server has no key, and does not answer to the Host {0}; start "
                               "it with --allow-host {0}, or set WEFT_API_KEY",
                               excerpt(name)),
                   "", "host_not_allowed");
  }
  const bool is_same_site = origin == "http://" + host || origin == "https://" + host;
  if (!origin.empty() && !is_same_site && !shares_with(origin)) {
    throw ApiError(403,
                   fmt::format("pages from the Origin {0} may not use this server; start it with "
                               "--allow-origin {0}",
                               excerpt(origin)),
                   "", "origin_not_allowed");
  }
}

void Access::require_key(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view given = to_lower(authorization).starts_with(kScheme)
                                     ? trim(authorization.substr(kScheme.size()))
                                     : "";
  // In a time that tells nothing of the key's characters.
  if (!key_.empty() &&
      (given.size() != key_.size() || CRYPTO_memcmp(given.data(), key_.data(), key_.size()) != 0))
    throw ApiError(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
                   "", "invalid_api_key");
}

}  // namespace weft
