#include "weft/io/remote/object_store.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <random>
#include <set>

#include "weft/base/arithmetic.h"
#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/io/digest.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/backoff.h"
#include "weft/io/remote/google_credentials.h"
#include "weft/io/remote/http.h"
#include "weft/io/upload.h"

namespace weft {
namespace {

std::optional<std::string> emulator() {
  return first_variable({"STORAGE_EMULATOR_HOST", "CLOUD_STORAGE_EMULATOR_ENDPOINT"});
}

std::string endpoint() {
  std::string url = emulator().value_or(
      environment_variable("WEFT_GCS_ENDPOINT").value_or("https://storage.googleapis.com"));
  if (url.ends_with('/')) url.pop_back();
  return url.find("://") == std::string::npos ? "http://" + url : url;
}

HttpRequest authorized(const std::string& method, const std::string& address) {
  static GoogleCredentials credentials;
  HttpRequest request = {method, address};
  if (!emulator()) request.credentials = &credentials;
  return request;
}

std::string objects_address(const std::string& url, std::string_view service = "") {
  return fmt::format("{}{}/storage/v1/b/{}/o", endpoint(), service,
                     url_encoded(bucket_path(url).bucket));
}

std::string object_address(const std::string& url, std::string_view service = "") {
  return objects_address(url, service) + '/' + url_encoded(bucket_path(url).object);
}

[[noreturn]] void refuse(std::string_view action, const std::string& url,
                         const HttpResponse& response) {
  std::string_view advice;
  if (response.status == 401 || response.status == 403) {
    advice =
        "; check the account's rights, and set GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth "
        "application-default login`";
  } else if (response.status == 404) {
    advice = action == "read" ? "; it was replaced or removed" : "; check that the bucket exists";
  }
  fail("cannot {} {}: {}{}", action, url, response.describe(), advice);
}

Json reply_of(std::string_view action, const std::string& url, const HttpResponse& response) {
  if (!response.is_success()) refuse(action, url, response);
  Json reply = parse_json_or_null(response.body);
  if (!reply.is_object()) fail("cannot {} {}: {} did not answer in JSON", action, url, endpoint());
  return reply;
}

// The API writes large numbers as text.
std::string number_at(const Json& object, const char* name) {
  const Json value = object.value(name, Json("0"));
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

int64_t size_of(const Json& object) {
  return std::clamp<int64_t>(parse_integer(number_at(object, "size")).value_or(0), 0, kMaxSize);
}

// Whether the name is of a format that is read at offsets, which a gzip stream does not have.
bool needs_offsets(const std::string& url) {
  const std::string name = to_lower(base_name(url));
  const std::string ending = name.substr(std::min(name.rfind('.'), name.size()));
  return contains({".safetensors", ".ocdbt", ".parquet", ".arrow", ".array_record", ".arrayrecord",
                   ".bin", ".idx"},
                  ending.substr(0, ending.find('-')));
}

// One generation of an object, so that a reader never mixes two.
class Object final : public RandomAccess {
 public:
  Object(std::string url, const Json& facts)
      : url_(std::move(url)),
        address_(object_address(url_, "/download") + "?alt=media"),
        size_(size_of(facts)),
        is_gzip_(facts.value("contentEncoding", Json()) == "gzip") {
    if (facts.contains("generation"))
      address_ += "&generation=" + url_encoded(number_at(facts, "generation"));
  }

  int64_t size() const override { return size_; }
  bool is_gzip_encoded() const override { return is_gzip_; }

  void read_at(int64_t offset, std::span<std::byte> bytes) const override {
    if (is_gzip_ && needs_offsets(url_)) {
      fail(
          "cannot read {} in parts, since it is stored with Content-Encoding: gzip; upload it "
          "again without --gzip-local or gsutil's -z",
          url_);
    }
    const auto request = [&] {
      HttpRequest get = authorized("GET", address_);
      get.headers.emplace_back("Accept-Encoding: gzip");  // The bytes as stored, even if gzip.
      return get;
    };
    if (const auto refusal = read_range(request, offset, bytes)) refuse("read", url_, *refusal);
  }

 private:
  std::string url_;
  std::string address_;
  int64_t size_;
  bool is_gzip_;
};

// A small object goes in one request, and a large one in parts of a resumable upload.
class ObjectUpload final : public Upload {
 public:
  explicit ObjectUpload(std::string url) : url_(std::move(url)) {}

  void write(std::span<const std::byte> bytes) override {
    constexpr size_t kPartBytes = 16 << 20;  // The API wants multiples of 256 KiB.
    while (!bytes.empty()) {
      if (pending_.size() == kPartBytes) send_pending(false);
      const size_t count = std::min(bytes.size(), kPartBytes - pending_.size());
      pending_.append(reinterpret_cast<const char*>(bytes.data()), count);
      crc_ = crc32_iscsi(reinterpret_cast<unsigned char*>(&pending_[pending_.size() - count]),
                         static_cast<int>(count), crc_);
      bytes = bytes.subspan(count);
    }
  }

  void finish() override {
    // Emulators fail on a single request with no body.
    if (session_.empty() && !pending_.empty()) {
      verify(post("media", {"Content-Type: application/octet-stream", hash_header()}, pending_));
    } else {
      send_pending(true);
    }
  }

 private:
  // Of all that was written, as the API spells it.
  std::string crc32c() const {
    std::string bytes;
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(~crc_ >> shift);
    return to_base64(bytes);
  }
  std::string hash_header() const { return "X-Goog-Hash: crc32c=" + crc32c(); }

  [[noreturn]] void lose(const std::string& reason) const {
    throw UploadLost(fmt::format("the upload of {} failed: {}", url_, reason));
  }

  // Only a session's 404 is a loss. Otherwise the bucket is missing.
  [[noreturn]] void give_up(const HttpResponse& response) const {
    const bool is_damaged =
        response.status == 400 && response.describe().find("CRC32C") != std::string::npos;
    if (is_damaged || response.status == 410 || (response.status == 404 && !session_.empty()))
      lose(response.describe());
    refuse("write", url_, response);
  }

  // A service that ignores the hash that it was sent still says what it stored.
  void verify(const HttpResponse& response) const {
    const Json facts = reply_of("write", url_, response);
    const Json stored = facts.value("crc32c", Json());
    if (size_of(facts) != start_ + std::ssize(pending_) ||
        (stored.is_string() && stored != crc32c()))
      lose("the service stored other bytes than were sent");
  }

  HttpResponse post(std::string_view kind, const Strings& headers, std::string_view body) const {
    HttpRequest request =
        authorized("POST", fmt::format("{}?uploadType={}&name={}", objects_address(url_, "/upload"),
                                       kind, url_encoded(bucket_path(url_).object)));
    request.headers = headers;
    request.body = body;
    HttpResponse response = send_request(request);
    if (!response.is_success()) give_up(response);
    return response;
  }

  // An upload whose last answer was lost may be forgotten, though it made the object.
  bool is_finished() const {
    const Json facts =
        parse_json_or_null(send_request(authorized("GET", object_address(url_))).body);
    return facts.contains("metadata") && facts["metadata"].contains(kMarkName) &&
           facts["metadata"][kMarkName] == mark_;
  }

  // After a fault, an empty part asks how much arrived.
  void send_pending(bool is_last) {
    if (session_.empty()) {
      const std::string facts =
          dump_json({{"name", bucket_path(url_).object}, {"metadata", {{kMarkName, mark_}}}});
      session_ = post("resumable", {"Content-Type: application/json"}, facts).header("location");
    }
    const int64_t end = start_ + std::ssize(pending_);
    const std::string total = is_last ? std::to_string(end) : "*";
    std::optional<int64_t> arrived = start_;
    for (Backoff backoff; is_last || arrived != end;) {
      const int64_t from = arrived.value_or(end);
      HttpRequest request = authorized("PUT", session_);
      request.body = std::string_view(pending_).substr(from - start_);
      request.is_repeatable = false;  // Some of it may have arrived.
      request.headers.emplace_back("Content-Type: application/octet-stream");
      request.headers.push_back(
          from == end ? "Content-Range: bytes */" + total
                      : fmt::format("Content-Range: bytes {}-{}/{}", from, end - 1, total));
      if (is_last) request.headers.push_back(hash_header());
      const HttpResponse response = send_once(request);
      if (response.is_success()) {
        if (!is_last) lose("the service closed the object early");
        return verify(response);
      }
      if (is_last && (response.status == 404 || response.status == 410) && is_finished()) return;
      const bool is_open = response.status == 308 && response.failure.empty();
      const std::string range = response.header("range");
      const int64_t held = parse_integer(range.substr(range.find('-') + 1)).value_or(-1) + 1;
      const bool has_moved = is_open && (!arrived || held > from);
      if (is_open && (held < start_ || held > end))
        lose("the service lost a part that it had taken");
      if (!is_open && !response.is_passing_fault()) give_up(response);
      if (!has_moved && !backoff.wait(true, request, response)) give_up(response);
      arrived = is_open ? std::optional(held) : std::nullopt;
    }
    start_ = end;
    pending_.clear();
  }

  static constexpr const char* kMarkName = "weft-upload";

  std::string url_;
  std::string mark_ = std::to_string(std::random_device()());
  std::string session_;
  int64_t start_ = 0;  // Of the pending bytes.
  std::string pending_;
  uint32_t crc_ = ~0U;
};

class Gcs final : public ObjectStore {
 public:
  std::unique_ptr<RandomAccess> open(const std::string& url) override {
    if (bucket_path(url).object.empty() || url.ends_with('/')) return nullptr;
    const HttpResponse response = send_request(authorized("GET", object_address(url)));
    if (response.status == 404) return nullptr;
    return std::make_unique<Object>(url, reply_of("open", url, response));
  }

  std::vector<ObjectEntry> list(const std::string& url, bool is_recursive) override {
    const std::string prefix = bucket_path(url).object;
    const std::string address =
        fmt::format("{}?prefix={}{}", objects_address(url), url_encoded(prefix),
                    is_recursive ? "" : "&delimiter=%2F");
    std::vector<ObjectEntry> entries;
    std::set<std::string> pages;
    std::string page;
    do {
      if (!pages.insert(page).second) fail("cannot list {}: {} repeats a page", url, endpoint());
      const std::string next = page.empty() ? "" : "&pageToken=" + url_encoded(page);
      const Json reply = reply_of("list", url, send_request(authorized("GET", address + next)));
      try {
        for (const Json& item : reply.value("items", Json::array())) {
          const std::string name = item.at("name");
          if (name.size() > prefix.size() && !name.ends_with('/'))
            entries.push_back({name.substr(prefix.size()), size_of(item)});
        }
        for (const std::string& folder : reply.value("prefixes", Strings())) {
          if (!is_recursive && folder.size() > prefix.size() + 1)
            entries.push_back({split(folder.substr(prefix.size()), '/')[0], 0, true});
        }
        page = reply.value("nextPageToken", "");
      } catch (const Json::exception&) {
        fail("cannot list {}: {} does not answer as Cloud Storage does", url, endpoint());
      }
    } while (!page.empty());
    return entries;
  }

  std::unique_ptr<Upload> create(const std::string& url) override {
    return std::make_unique<ObjectUpload>(url);
  }

  void remove(const std::string& url) override {
    const HttpResponse response = send_request(authorized("DELETE", object_address(url)));
    if (!response.is_success() && response.status != 404) refuse("remove", url, response);
  }
};

}  // namespace

ObjectStore& gcs_store() {
  static Gcs store;
  return store;
}

}  // namespace weft
