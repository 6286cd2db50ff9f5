#include "weft/io/remote/hub.h"

#include <algorithm>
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

std::string& chosen_token() {
  static std::string token;
  return token;
}

std::string token() {
  if (!chosen_token().empty()) return chosen_token();
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto value = environment_variable(name)) return *value;
  }
  const std::string path =
      environment_variable("HF_TOKEN_PATH").value_or(join_path(hub_home(), "token"));
  return is_file(path) ? read_file(path, 1 << 16) : "";
}

std::string endpoint() {
  std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  if (url.ends_with('/')) url.pop_back();
  return url;
}

HttpRequest authorized(const std::string& method, const std::string& address) {
  if (contains({"1", "on", "yes", "true"},
               to_lower(environment_variable("HF_HUB_OFFLINE").value_or(""))))
    throw HubUnreachable(
        fmt::format("HF_HUB_OFFLINE is set, so {} is not asked", without_secrets(address)));
  HttpRequest request = {method, address};
  std::string secret = token();
  std::erase_if(secret, [](unsigned char c) { return c <= ' '; });
  if (!secret.empty()) request.headers.push_back("Authorization: Bearer " + secret);
  return request;
}

std::string file_address(const HubPath& path) {
  return fmt::format("{}/{}{}/resolve/{}/{}", endpoint(), path.is_dataset ? "datasets/" : "",
                     path.repository, url_encoded(path.revision), url_encoded(path.file, true));
}

[[noreturn]] void refuse(const HubPath& path, const HttpResponse& response) {
  const std::string problem = fmt::format("cannot read {} from {}: {}", path.url(),
                                          without_secrets(endpoint()), response.describe());
  if (response.is_passing_fault()) throw HubUnreachable(problem);
  fail("{}. Check the name; if it is private or gated, get access and set HF_TOKEN", problem);
}

[[noreturn]] void refuse_strange_answer(const HubPath& path) {
  fail("cannot read {}: {} does not answer as the Hub does; check HF_ENDPOINT", path.url(),
       without_secrets(endpoint()));
}

bool is_missing_file(const HttpResponse& response) {
  return response.status == 404 && contains({"", "EntryNotFound"}, response.header("x-error-code"));
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         std::all_of(name.begin(), name.end(), [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
         });
}

class Object final : public RandomAccess {
 public:
  Object(HubPath path, int64_t size) : path_(std::move(path)), size_(size) {}

  int64_t size() const override { return size_; }

  void read_at(int64_t offset, std::span<std::byte> bytes) const override {
    const auto request = [&] { return authorized("GET", file_address(path_)); };
    if (const auto refusal = read_range(request, offset, bytes)) refuse(path_, *refusal);
  }

 private:
  HubPath path_;
  int64_t size_;
};

// From a header such as: <address>; rel="next". The token goes to no other host.
std::string next_page(const HttpResponse& response) {
  const std::string link = response.header("link");
  const size_t end = link.rfind('>', link.find("rel=\"next\""));
  if (link.find("rel=\"next\"") == std::string::npos || end == std::string::npos) return "";
  const size_t path = link.find("/api/", link.rfind('<', end));
  return path < end ? endpoint() + link.substr(path, end - path) : "";
}

class Hub final : public ObjectStore {
 public:
  std::unique_ptr<RandomAccess> open(const std::string& url) override {
    HubPath path = HubPath::parse(url);
    const std::optional<HubFile> file = path.file.empty() ? std::nullopt : find_hub_file(path);
    if (!file) return nullptr;
    path.revision = file->commit;
    return std::make_unique<Object>(path, file->size);
  }

  std::vector<ObjectEntry> list(const std::string& url, bool is_recursive) override {
    const HubPath path = HubPath::parse(url);
    const std::string prefix = path.file.empty() ? "" : path.file + '/';
    std::string address = fmt::format("{}/api/{}/{}/tree/{}{}{}?recursive={}", endpoint(),
                                      path.is_dataset ? "datasets" : "models", path.repository,
                                      url_encoded(path.revision), prefix.empty() ? "" : "/",
                                      url_encoded(path.file, true), is_recursive);
    std::vector<ObjectEntry> entries;
    std::set<std::string> pages;
    while (!address.empty()) {
      if (!pages.insert(address).second) refuse_strange_answer(path);
      const HttpResponse response = send_request(authorized("GET", address));
      if (is_missing_file(response) && !prefix.empty()) break;
      const Json items = parse_json_or_null(response.body);
      if (!response.is_success() || !items.is_array()) refuse(path, response);
      for (const Json& item : items) {
        if (!item.contains("path") || !item["path"].is_string()) refuse_strange_answer(path);
        const std::string name = item["path"];
        const bool is_folder = item.value("type", Json()) == "directory";
        if (name.starts_with(prefix) && !(is_folder && is_recursive))
          entries.push_back(
              {name.substr(prefix.size()),
               json_count(item.value("size", Json(0)), "the size of " + excerpt(name)), is_folder});
      }
      address = next_page(response);
    }
    return entries;
  }

  std::unique_ptr<Upload> create(const std::string& url) override { refuse_change(url); }
  void remove(const std::string& url) override { refuse_change(url); }

 private:
  [[noreturn]] static void refuse_change(const std::string& url) {
    fail("cannot write {}: Weft only reads the Hub; write to a folder, and upload that", url);
  }
};

}  // namespace

HubPath HubPath::parse(const std::string& url) {
  Strings parts = split(std::string_view(url).substr(url.find("://") + 3), '/');
  std::erase(parts, "");
  HubPath path = {.is_dataset = !parts.empty() && parts[0] == "datasets", .revision = "main"};
  if (path.is_dataset) parts.erase(parts.begin());
  // A few old repositories have no owner.
  const size_t length = parts.size() > 1 && parts[0].find('@') == std::string::npos ? 2 : 1;
  parts.resize(std::max(parts.size(), length));
  if (const size_t at = parts[length - 1].find('@'); at != std::string::npos) {
    path.revision = parts[length - 1].substr(at + 1);
    parts[length - 1].resize(at);
  }
  const auto files = parts.begin() + static_cast<int64_t>(length);
  if (!std::all_of(parts.begin(), files, is_plain_name) || !is_plain_name(path.revision) ||
      contains(parts, ".."))
    fail("{} is not a Hub path such as hf://org/name or hf://org/name@revision", excerpt(url));
  path.repository = join({parts.begin(), files}, "/");
  path.file = join({files, parts.end()}, "/");
  return path;
}

std::string HubPath::url() const {
  const bool is_implied = revision == "main" && repository.find('/') != std::string::npos;
  return fmt::format("hf://{}{}{}{}", is_dataset ? "datasets/" : "", repository,
                     is_implied ? "" : '@' + revision, file.empty() ? "" : '/' + file);
}

void set_hub_token(const std::string& token) {
  note_secret(token);
  chosen_token() = token;
}

std::optional<HubFile> find_hub_file(const HubPath& path) {
  const HttpResponse response = send_request(authorized("HEAD", file_address(path)));
  if (is_missing_file(response)) return std::nullopt;
  // A large file is a redirect, which tells of its target, whatever that then says to a HEAD.
  if (!response.is_success() && !response.headers.contains("x-linked-size")) refuse(path, response);
  const auto linked_or = [&](const std::string& linked, const std::string& own) {
    return response.header(response.headers.contains(linked) ? linked : own);
  };
  HubFile file = {response.header("x-repo-commit"), linked_or("x-linked-etag", "etag"),
                  parse_integer(linked_or("x-linked-size", "content-length")).value_or(-1)};
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  if (!is_plain_name(file.commit) || !is_plain_name(file.etag) || file.size < 0 ||
      file.size > kMaxSize)
    refuse_strange_answer(path);
  return file;
}

ObjectStore& hub_store() {
  static Hub store;
  return store;
}

}  // namespace weft
