#include "weft/io/remote/google_tokens.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

using Sha256 = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

std::string hex_sha256(std::string_view text) {
  Sha256 digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

Sha256 hmac_sha256(std::span<const std::byte> key, std::string_view text) {
  Sha256 digest = {};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(), nullptr);
  return digest;
}

std::string fetch_from_source(const HttpRequest& request, HttpSender send) {
  const HttpResponse response = send(request);
  if (!response.is_success()) fail("its credential_source answered: {}", response.describe());
  return std::string(trim(response.body));
}

struct AwsIdentity {
  std::string region;
  std::string key_id;
  std::string secret;
  std::string session_token;
};

// From the environment, or else from the addresses that the file gives for EC2's metadata.
AwsIdentity aws_identity(const Json& source, HttpSender send) {
  const auto variable = [](const char* name) { return environment_variable(name).value_or(""); };
  AwsIdentity own = {first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}).value_or(""),
                     variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
                     variable("AWS_SESSION_TOKEN")};
  Strings session;
  const auto ask = [&](const std::string& url) {
    if (session.empty() && source.contains("imdsv2_session_token_url")) {
      const HttpRequest opening = {"PUT",
                                   source["imdsv2_session_token_url"].get<std::string>(),
                                   {"X-aws-ec2-metadata-token-ttl-seconds: 300"}};
      session.push_back("X-aws-ec2-metadata-token: " + fetch_from_source(opening, send));
    }
    return fetch_from_source({"GET", url, session}, send);
  };
  if (own.region.empty()) {
    const std::string zone = ask(source.at("region_url"));
    own.region = zone.substr(0, zone.size() - 1);
  }
  if (own.key_id.empty() || own.secret.empty()) {
    const std::string roles = source.at("url");
    const Json keys = parse_json_or_null(ask(roles + '/' + ask(roles)));
    own = {own.region, keys.at("AccessKeyId"), keys.at("SecretAccessKey"), keys.value("Token", "")};
  }
  return own;
}

// A GetCallerIdentity request under AWS's signature version 4, which Google sends to learn who
// signed it.
std::string signed_aws_request(const Json& account, HttpSender send) {
  const Json& source = account.at("credential_source");
  const AwsIdentity own = aws_identity(source, send);
  const std::string url = replace_all(
      source.at("regional_cred_verification_url").get<std::string>(), "{region}", own.region);
  const Strings halves = split(url, '?');
  const Strings place = split(halves[0], '/');
  if (halves.size() != 2 || place.size() < 3)
    fail("its regional_cred_verification_url is not the address of GetCallerIdentity");
  Strings query = split(halves[1], '&');
  std::ranges::sort(query);

  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(std::time(nullptr)));
  std::map<std::string, std::string> headers = {{"host", place[2]}, {"x-amz-date", time}};
  if (!own.session_token.empty()) headers["x-amz-security-token"] = own.session_token;
  Strings names;
  std::string lines;
  for (const auto& [name, value] : headers) {
    names.push_back(name);
    lines += fmt::format("{}:{}\n", name, value);
  }
  const std::string canonical = fmt::format("POST\n/\n{}\n{}\n{}\n{}", join(query, "&"), lines,
                                            join(names, ";"), hex_sha256(""));
  const std::string day = time.substr(0, time.find('T'));
  const std::string scope = fmt::format("{}/{}/sts/aws4_request", day, own.region);
  const std::string first_key = "AWS4" + own.secret;
  Sha256 signature = hmac_sha256(std::as_bytes(std::span(first_key)), day);
  for (const std::string& part :
       Strings{own.region, "sts", "aws4_request",
               fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, hex_sha256(canonical))})
    signature = hmac_sha256(std::as_bytes(std::span(signature)), part);

  headers["Authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={:02x}",
                  own.key_id, scope, join(names, ";"), fmt::join(signature, ""));
  headers["x-goog-cloud-target-resource"] = account.at("audience");
  Json request = {{"url", url}, {"method", "POST"}};
  for (const auto& [name, value] : headers)
    request["headers"].push_back({{"key", name}, {"value", value}});
  return url_encoded(dump_json(request));
}

std::string token_from_file_or_url(const Json& source, HttpSender send) {
  std::string text;
  if (source.contains("file")) {
    require_local(source["file"]);
    text = trim(read_text_file(source["file"], kMaxCredentialsBytes));
  } else {
    HttpRequest request = {"GET", source["url"].get<std::string>()};
    const Json headers = source.value("headers", Json::object());
    for (const auto& item : headers.items())
      request.headers.push_back(item.key() + ": " + item.value().get<std::string>());
    text = fetch_from_source(request, send);
  }
  const Json format = source.value("format", Json::object());
  if (format.value("type", "text") == "text") return text;
  const std::string field = format.at("subject_token_field_name");
  const Json fields = parse_json_or_null(text);
  if (!fields.contains(field))
    fail("its credential_source gave no JSON with the field '{}'", excerpt(field));
  return fields[field];
}

}  // namespace

std::string subject_token(const Json& account, HttpSender send) {
  const Json& source = account.at("credential_source");
  const std::string environment = source.value("environment_id", "");
  const bool is_aws = environment == "aws1";
  if (!is_aws && (!environment.empty() || !(source.contains("file") || source.contains("url")))) {
    fail(
        "its credential_source is not a file, a url or aws1, so an executable or a certificate is "
        "not used; keep the token in a file, and name that with `gcloud iam "
        "workload-identity-pools create-cred-config --credential-source-file`");
  }
  std::string token =
      is_aws ? signed_aws_request(account, send) : token_from_file_or_url(source, send);
  if (token.empty()) fail("its credential_source gave an empty token");
  note_secret(token);
  return token;
}

}  // namespace weft
