#include "weft/io/remote/google_credentials.h"

#include <openssl/evp.h>
#include <openssl/pem.h>

#include <algorithm>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/io/digest.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/http.h"

namespace weft {
namespace {

constexpr int64_t kMaxFileBytes = 1 << 20;

std::string base64_for_urls(std::string_view bytes) {
  std::string text = to_base64(bytes);
  std::replace(text.begin(), text.end(), '+', '-');
  std::replace(text.begin(), text.end(), '/', '_');
  std::erase(text, '=');
  return text;
}

std::string rsa_signature(const std::string& pem, const std::string& message) {
  const std::unique_ptr<BIO, int (*)(BIO*)> source(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const auto no_password = [](char*, int, int, void*) { return 0; };
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(
      PEM_read_bio_PrivateKey(source.get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  size_t size = key ? EVP_PKEY_get_size(key.get()) : 0;
  std::string signature(size, '\0');
  if (!key || EVP_DigestSignInit(state.get(), nullptr, EVP_sha256(), nullptr, key.get()) != 1 ||
      EVP_DigestSign(state.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     reinterpret_cast<const unsigned char*>(message.data()), message.size()) != 1)
    fail("its private_key is not usable");
  return signature.substr(0, size);
}

std::string signed_assertion(const Json& account, const std::string& audience,
                             const std::string& scope) {
  const std::time_t now = std::time(nullptr);
  const Json claims = {{"iss", account.at("client_email")},
                       {"scope", "https://www.googleapis.com/auth/" + scope},
                       {"aud", audience},
                       {"iat", now},
                       {"exp", now + 3600}};
  const std::string message =
      base64_for_urls(R"({"alg":"RS256","typ":"JWT"})") + '.' + base64_for_urls(dump_json(claims));
  return message + '.' + base64_for_urls(rsa_signature(account.at("private_key"), message));
}

HttpResponse token_for(const Json& account, const std::string& scope) {
  const std::string url = account.value("token_uri", "https://oauth2.googleapis.com/token");
  const std::string type = account.at("type");
  std::string form;
  if (type == "service_account") {
    form = "grant_type=" + url_encoded("urn:ietf:params:oauth:grant-type:jwt-bearer") +
           "&assertion=" + signed_assertion(account, url, scope);
  } else if (type == "authorized_user") {
    form = "grant_type=refresh_token";
    for (const char* field : {"client_id", "client_secret", "refresh_token"})
      form += fmt::format("&{}={}", field, url_encoded(account.at(field).get<std::string>()));
  } else {
    fail("the type '{}' is not supported; use a service account's key or a user's login",
         excerpt(type));
  }
  return send_request({"POST", url, {"Content-Type: application/x-www-form-urlencoded"}, form});
}

std::string credentials_path() {
  if (const auto named = environment_variable("GOOGLE_APPLICATION_CREDENTIALS")) return *named;
  const std::string path =
      join_path(environment_variable("CLOUDSDK_CONFIG").value_or(expand_home("~/.config/gcloud")),
                "application_default_credentials.json");
  return is_file(path) ? path : "";
}

// Empty elsewhere than on Google Cloud, so that no other network is probed.
std::string metadata_host() {
  if (const auto named = environment_variable("GCE_METADATA_HOST")) return *named;
  const std::string product = "/sys/class/dmi/id/product_name";
  const bool is_google =
      is_file(product) && read_file(product, kMaxFileBytes).starts_with("Google");
  return is_google ? "metadata.google.internal" : "";
}

}  // namespace

Strings GoogleCredentials::headers() {
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (now < expiry_) return headers_;
  const std::string path = credentials_path();
  const std::string source = path.empty() ? metadata_host() : path;
  if (source.empty()) return {};
  // The parser's own messages quote their input, which here is secret.
  try {
    Strings fresh;
    HttpResponse response;
    if (path.empty()) {
      response = send_request(
          {"GET",
           "http://" + source + "/computeMetadata/v1/instance/service-accounts/default/token",
           {"Metadata-Flavor: Google"}});
    } else {
      require_local(path);
      const Json account = parse_json_or_null(read_file(path, kMaxFileBytes));
      response = token_for(account, scope_);
      if (const std::string project = account.value("quota_project_id", ""); !project.empty())
        fresh.push_back("X-Goog-User-Project: " + project);
    }
    if (!response.is_success()) fail("{}", response.describe());
    const Json token = parse_json_or_null(response.body);
    fresh.push_back("Authorization: Bearer " + token.at("access_token").get<std::string>());
    expiry_ = now + std::chrono::seconds(token.value("expires_in", 0) / 2);
    return headers_ = fresh;
  } catch (const Json::exception&) {
    fail("the Google credentials from {} are not in the form that Google gives them", source);
  } catch (const Error& error) {
    fail("cannot sign in to Google Cloud with {}: {}", source, error.what());
  }
}

}  // namespace weft
