#pragma once

#include "weft/io/json_fwd.h"
#include "weft/io/remote/http.h"

// How each type of Google's credentials gets an access token. A field that is missing or of another
// type throws a Json::exception, whose text may hold a secret.
namespace weft {

struct AccessToken {
  std::string value;
  int64_t seconds;
};

// send_once or send_request.
using HttpSender = HttpResponse (*)(const HttpRequest&);

inline constexpr int64_t kMaxCredentialsBytes = 1 << 20;

// `account` is the contents of a credentials file, and `scope` ends the URL of a right.
AccessToken token_of_account(const Json& account, const std::string& scope, HttpSender send);
AccessToken token_of_machine(const std::string& metadata_host, HttpSender send);

// Workload identity federation: the proof of who this is, from the credential_source of an
// external account. It is read anew each time, since its issuer rotates it.
std::string subject_token(const Json& account, HttpSender send);

}  // namespace weft
