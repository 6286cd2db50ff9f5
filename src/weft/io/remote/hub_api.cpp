#include "weft/io/remote/hub_api.h"

#include <set>

#include "weft/base/arithmetic.h"
#include "weft/base/environment.h"
#include "weft/base/secrets.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/http.h"
#include "weft/io/remote/hub_cache.h"

namespace weft {
namespace {

constexpr const char* kNoImplicitToken = "HF_HUB_DISABLE_IMPLICIT_TOKEN";

bool is_switched_on(const char* variable) {
  return contains({"1", "on", "yes", "true"},
                  to_lower(environment_variable(variable).value_or("")));
}

std::string& chosen_token() {
  static std::string token;
  return token;
}

std::string token() {
  if (!chosen_token().empty() || is_switched_on(kNoImplicitToken)) return chosen_token();
  if (const auto value = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) return *value;
  const std::string path =
      expand_home(environment_variable("HF_TOKEN_PATH").value_or(join_path(hub_home(), "token")));
  return is_file(path) ? read_file(path, 1 << 16) : "";
}

std::string endpoint() {
  std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  if (url.ends_with('/')) url.pop_back();
  return url;
}

// The token goes to no other host.
HttpRequest request_for(const std::string& method, const std::string& address) {
  const char* offline =
      environment_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
  if (is_switched_on(offline))
    throw HubUnavailable(
        fmt::format("{} is set, so {} is not asked", offline, without_secrets(address)));
  HttpRequest request = {.method = method, .url = address, .yields_to_stop = true};
  if (host_of(address) != host_of(endpoint())) return request;
  std::string secret = token();
  std::erase_if(secret, [](unsigned char c) { return c <= ' '; });
  if (!secret.empty()) request.headers.push_back("Authorization: Bearer " + secret);
  return request;
}

std::string file_address(const HubPath& path) {
  return fmt::format("{}/{}{}/resolve/{}/{}", endpoint(), path.is_dataset ? "datasets/" : "",
                     path.repository, url_encoded(path.revision), url_encoded(path.file, true));
}

std::string api_address(const HubPath& path, std::string_view question) {
  return fmt::format("{}/api/{}/{}/{}/{}", endpoint(), path.is_dataset ? "datasets" : "models",
                     path.repository, question, url_encoded(path.revision));
}

[[noreturn]] void refuse(const HubPath& path, const HttpResponse& response) {
  const std::string problem = fmt::format("cannot read {} from {}: {}", path.url(),
                                          without_secrets(endpoint()), response.describe());
  if (response.header("x-error-code") == "RevisionNotFound") {
    fail("{}. It has no revision {}; {}", problem, path.revision,
         is_commit_hash(path.revision) && path.is_dataset
             ? "if a run began with that one, go on with today's data under a new run_name, with "
               "load_full_state_path"
             : "check the name, and write any slash in it as %2F");
  }
  const std::string key = is_switched_on(kNoImplicitToken)
                              ? fmt::format("hf_access_token, since {} is set", kNoImplicitToken)
                              : "HF_TOKEN";
  if (response.status == 429)
    throw HubUnavailable(fmt::format("{}. Try later; the limit is higher with {}", problem, key));
  if (response.is_passing_fault()) throw HubUnavailable(problem);
  throw HubUnavailable(fmt::format(
      "{}. Check the name; if it is private or gated, get access and set {}", problem, key));
}

[[noreturn]] void refuse_strange_answer(const HubPath& path) {
  throw HubUnavailable(
      fmt::format("cannot read {}: {} does not answer as the Hub does; check HF_ENDPOINT",
                  path.url(), without_secrets(endpoint())));
}

bool is_missing_file(const HttpResponse& response) {
  return response.status == 404 && contains({"", "EntryNotFound"}, response.header("x-error-code"));
}

// From a header such as: <address>; rel="next".
std::string next_page(const HttpResponse& response) {
  const std::string link = response.header("link");
  const size_t end = link.rfind('>', link.find("rel=\"next\""));
  if (link.find("rel=\"next\"") == std::string::npos || end == std::string::npos) return "";
  const size_t path = link.find("/api/", link.rfind('<', end));
  return path < end ? endpoint() + link.substr(path, end - path) : "";
}

}  // namespace

void set_hub_token(const std::string& token) {
  note_secret(token);
  chosen_token() = token;
}

HubAnswer find_hub_file(const HubPath& path, HubTries tries) {
  const HttpResponse response =
      (tries == HubTries::kOne ? send_once : send_request)(request_for("HEAD", file_address(path)));
  const std::string commit = response.header("x-repo-commit");
  // A large file is a redirect, which tells of its target, whatever that then says to a HEAD.
  const bool is_linked = response.headers.contains("x-linked-size");
  if (is_missing_file(response) && !is_linked) {
    if (is_plain_hub_name(commit)) return {commit};
    const bool is_sure = is_commit_hash(path.revision) && response.headers.contains("x-error-code");
    return {is_sure ? path.revision : ""};
  }
  if (!response.is_success() && !is_linked) refuse(path, response);
  const auto linked_or = [&](const std::string& linked, const std::string& own) {
    return response.header(response.headers.contains(linked) ? linked : own);
  };
  HubFile file = {linked_or("x-linked-etag", "etag"),
                  parse_integer(linked_or("x-linked-size", "content-length")).value_or(-1),
                  response.final_url};
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  if (!is_plain_hub_name(commit) || !is_plain_hub_name(file.etag) || file.size < 0 ||
      file.size > kMaxSize)
    refuse_strange_answer(path);
  // An address by a branch's name would follow a push.
  if (path.revision != commit && file.address.find("/resolve/") != std::string::npos)
    file.address.clear();
  return {commit, file};
}

std::string find_hub_commit(const HubPath& path) {
  const HttpResponse response =
      send_request(request_for("GET", api_address(path, "revision") + "?expand=sha"));
  if (!response.is_success()) refuse(path, response);
  const Json facts = parse_json_or_null(response.body);
  if (!facts.contains("sha") || !facts["sha"].is_string() ||
      !is_plain_hub_name(facts["sha"].get<std::string>()))
    refuse_strange_answer(path);
  return facts["sha"];
}

std::vector<ObjectEntry> list_hub_folder(const HubPath& path, bool is_recursive) {
  const std::string prefix = path.file.empty() ? "" : path.file + '/';
  std::string address =
      fmt::format("{}{}{}?recursive={}", api_address(path, "tree"), prefix.empty() ? "" : "/",
                  url_encoded(path.file, true), is_recursive);
  std::vector<ObjectEntry> entries;
  std::set<std::string> pages;
  while (!address.empty()) {
    if (!pages.insert(address).second) refuse_strange_answer(path);
    const HttpResponse response = send_request(request_for("GET", address));
    if (is_missing_file(response) && !prefix.empty()) break;
    if (!response.is_success()) refuse(path, response);
    const Json items = parse_json_or_null(response.body);
    if (!items.is_array()) refuse_strange_answer(path);
    for (const Json& item : items) {
      if (!item.contains("path") || !item["path"].is_string()) refuse_strange_answer(path);
      const std::string name = item["path"];
      const bool is_folder = item.value("type", Json()) == "directory";
      if (name.starts_with(prefix) && !(is_folder && is_recursive))
        entries.push_back({name.substr(prefix.size()),
                           json_count(item.value("size", Json(0)), "the size of " + excerpt(name)),
                           is_folder});
    }
    address = next_page(response);
  }
  return entries;
}

void read_hub_file(const HubPath& path, std::string& address, int64_t offset,
                   std::span<std::byte> bytes) {
  const auto read_from = [&](const std::string& start) {
    return read_range([&] { return request_for("GET", start); }, offset, bytes, &address);
  };
  const std::string own = file_address(path);
  if (const std::string known = address; !known.empty() && known != own) {
    const std::optional<HttpResponse> refusal = read_from(known);
    if (!refusal) return;
    // Anything else may mean that the signature has expired.
    if (refusal->is_passing_fault()) refuse(path, *refusal);
  }
  if (const std::optional<HttpResponse> refusal = read_from(own)) refuse(path, *refusal);
}

}  // namespace weft
