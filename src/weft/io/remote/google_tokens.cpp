#include "weft/io/remote/google_tokens.h"

#include <openssl/evp.h>
#include <openssl/pem.h>

#include <algorithm>
#include <ctime>
#include <mutex>

#include "weft/base/error.h"
#include "weft/io/digest.h"
#include "weft/io/json.h"
#include "weft/io/remote/google_metadata.h"

namespace weft {
namespace {

constexpr int64_t kUsualTokenSeconds = 3600;
constexpr const char* kGoogleTokenUrl = "https://oauth2.googleapis.com/token";

std::string scope_url(const std::string& scope) {
  return "https://www.googleapis.com/auth/" + scope;
}

// Tools write null for a field that they leave out.
std::string optional_text(const Json& object, const char* name) {
  return object.value(name, Json()).is_null() ? "" : object[name].get<std::string>();
}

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
                       {"scope", scope_url(scope)},
                       {"aud", audience},
                       {"iat", now},
                       {"exp", now + 3600}};
  const std::string message =
      base64_for_urls(R"({"alg":"RS256","typ":"JWT"})") + '.' + base64_for_urls(dump_json(claims));
  return message + '.' + base64_for_urls(rsa_signature(account.at("private_key"), message));
}

Json granted(const HttpResponse& response) {
  if (!response.is_success()) fail("{}", response.describe());
  return parse_json_or_null(response.body);
}

AccessToken oauth_token(const Json& reply) {
  const Json seconds = reply.value("expires_in", Json(kUsualTokenSeconds));
  return {reply.at("access_token"), seconds.is_string()
                                        ? parse_integer(seconds.get<std::string>()).value_or(0)
                                        : seconds.get<int64_t>()};
}

using Form = std::map<std::string, std::string>;

Json post_form(const std::string& url, const Form& form, Strings headers, HttpSender send) {
  Strings fields;
  for (const auto& [name, value] : form) fields.push_back(name + '=' + url_encoded(value));
  headers.emplace_back("Content-Type: application/x-www-form-urlencoded");
  return granted(send({"POST", url, headers, join(fields, "&")}));
}

// How an external account's client, if it has one, shows itself to the token service.
Strings client_headers(const Json& account) {
  const std::string id = optional_text(account, "client_id");
  if (id.empty()) return {};
  return {"Authorization: Basic " + to_base64(id + ':' + optional_text(account, "client_secret"))};
}

AccessToken token_of_service_account(const Json& account, const std::string& scope,
                                     HttpSender send) {
  const std::string url = account.value("token_uri", kGoogleTokenUrl);
  const Form form = {{"grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"},
                     {"assertion", signed_assertion(account, url, scope)}};
  return oauth_token(post_form(url, form, {}, send));
}

AccessToken token_of_user(const Json& account, HttpSender send) {
  Form form = {{"grant_type", "refresh_token"}};
  for (const char* field : {"client_id", "client_secret", "refresh_token"})
    form[field] = account.at(field);
  return oauth_token(post_form(account.value("token_uri", kGoogleTokenUrl), form, {}, send));
}

// A workforce pool's login. A reply may replace the refresh token, which the file still holds.
AccessToken token_of_external_user(const Json& account, HttpSender send) {
  static std::mutex mutex;
  static std::map<std::string, std::string> newest;
  const std::lock_guard lock(mutex);
  const std::string stored = account.at("refresh_token");
  std::string& current = newest.try_emplace(stored, stored).first->second;
  const Form form = {{"grant_type", "refresh_token"}, {"refresh_token", current}};
  const Json reply = post_form(account.at("token_url"), form, client_headers(account), send);
  current = reply.value("refresh_token", current);
  return oauth_token(reply);
}

// RFC 8693.
AccessToken exchanged_token(const Json& account, const std::string& scope, HttpSender send) {
  Form form = {{"grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"},
               {"requested_token_type", "urn:ietf:params:oauth:token-type:access_token"},
               {"scope", scope_url(scope)},
               {"subject_token", subject_token(account, send)}};
  for (const char* field : {"audience", "subject_token_type"}) form[field] = account.at(field);
  const Strings client = client_headers(account);
  const std::string project = optional_text(account, "workforce_pool_user_project");
  if (!project.empty() && client.empty())
    form["options"] = url_encoded(dump_json({{"userProject", project}}));
  return oauth_token(post_form(account.value("token_url", "https://sts.googleapis.com/v1/token"),
                               form, client, send));
}

// `source` is the account that `own` is a token of.
AccessToken impersonate(const Json& account, const Json& source, const AccessToken& own,
                        const std::string& scope, HttpSender send) {
  const int64_t seconds =
      account.value(Json::json_pointer("/service_account_impersonation/token_lifetime_seconds"),
                    kUsualTokenSeconds);
  Json body = {{"scope", Strings{scope_url(scope)}}, {"lifetime", fmt::format("{}s", seconds)}};
  if (!account.value("delegates", Json()).empty()) body["delegates"] = account["delegates"];
  Strings headers = {"Authorization: Bearer " + own.value, "Content-Type: application/json"};
  if (const std::string project = optional_text(source, "quota_project_id"); !project.empty())
    headers.push_back("X-Goog-User-Project: " + project);
  const std::string url = account.at("service_account_impersonation_url");
  const HttpResponse response = send({"POST", url, headers, dump_json(body)});
  if (response.status == 403) {
    fail(
        "{}; impersonation needs the role Service Account Token Creator, or Workload Identity User",
        response.describe());
  }
  const Json reply = granted(response);
  std::tm end = {};
  const bool has_end =
      strptime(optional_text(reply, "expireTime").c_str(), "%FT%T", &end) != nullptr;
  return {reply.at("accessToken"),
          has_end ? std::min<int64_t>(seconds, timegm(&end) - std::time(nullptr)) : seconds};
}

}  // namespace

AccessToken token_of_account(const Json& account, const std::string& scope, HttpSender send) {
  const std::string type = account.at("type");
  if (type == "service_account") return token_of_service_account(account, scope, send);
  if (type == "authorized_user") return token_of_user(account, send);
  if (type == "external_account_authorized_user") return token_of_external_user(account, send);
  if (type == "external_account") {
    if (optional_text(account, "service_account_impersonation_url").empty())
      return exchanged_token(account, scope, send);
    return impersonate(account, account, exchanged_token(account, "iam", send), scope, send);
  }
  if (type == "impersonated_service_account") {
    const Json& source = account.at("source_credentials");
    return impersonate(account, source, token_of_account(source, "iam", send), scope, send);
  }
  fail(
      "the type '{}' is not supported; use a service account's key, a user's login, or an external "
      "or impersonated account",
      excerpt(type));
}

AccessToken token_of_machine(const std::string& metadata_host, HttpSender send) {
  return oauth_token(
      granted(send(metadata_request(metadata_host, "service-accounts/default/token"))));
}

}  // namespace weft
