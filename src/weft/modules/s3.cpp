// s3://, through Arrow's copy of the AWS SDK, which knows every kind of AWS credentials.
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/io_util.h>
#include <arrow/util/key_value_metadata.h>

#include <atomic>
#include <map>
#include <mutex>

#include "weft/base/error.h"
#include "weft/io/remote/backoff.h"
#include "weft/io/remote/certificates.h"
#include "weft/io/remote/object_store.h"
#include "weft/io/upload.h"

namespace weft {
namespace {

namespace fs = arrow::fs;

std::atomic<bool> has_worked = false;

// The SDK asks on the thread that makes the request, once for each failure.
class Retries final : public fs::S3RetryStrategy {
 public:
  bool ShouldRetry(const AWSErrorDetail& error, int64_t attempted) override {
    constexpr int kNetworkFailure = 99;
    thread_local Backoff backoff;
    if (attempted == 0) backoff = {};
    const bool is_unreachable = error.message.find("curlCode: 6,") != std::string::npos ||
                                error.message.find("curlCode: 7,") != std::string::npos;
    return (error.should_retry || error.error_type == kNetworkFailure) &&
           backoff.wait(has_worked, !is_unreachable);
  }
  int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/,
                                        int64_t /*attempted*/) override {
    return 0;
  }
};

void check(const arrow::Status& status, std::string_view action, const std::string& url) {
  if (status.ok()) return;
  const bool is_denied = status.message().find("ACCESS_DENIED") != std::string::npos;
  fail("cannot {} {}: {}{}", action, url, status.message(),
       is_denied ? "; check the AWS credentials and their rights" : "");
}

template <typename T>
T checked(arrow::Result<T> result, std::string_view action, const std::string& url) {
  check(result.status(), action, url);
  return std::move(result).ValueUnsafe();
}

std::string path_of(const std::string& url) {
  std::string path = url.substr(url.find("://") + 3);
  if (path.ends_with('/')) path.pop_back();
  return path;
}

using InputFile = std::shared_ptr<arrow::io::RandomAccessFile>;

// One HEAD request. Null if there is no such object.
InputFile open_input(fs::FileSystem& client, std::string_view action, const std::string& url) {
  arrow::Result<InputFile> file = client.OpenInputFile(path_of(url));
  if (arrow::internal::ErrnoFromStatus(file.status()) == ENOENT) return nullptr;
  return checked(std::move(file), action, url);
}

std::string header_of(const InputFile& file, const std::string& name) {
  const auto headers = file->ReadMetadata().ValueOr(nullptr);
  return headers ? headers->Get(name).ValueOr("") : "";
}

// One ETag of an object, so that a reader never mixes two.
class Object final : public RandomAccess {
 public:
  Object(fs::FileSystem& client, std::string url, InputFile file)
      : client_(client), url_(std::move(url)), file_(std::move(file)) {}

  int64_t size() const override { return checked(file_->GetSize(), "read", url_); }

  // Arrow cannot send If-Match, so the ETag is asked for once the bytes are here.
  void read_at(int64_t offset, std::span<std::byte> bytes) const override {
    const arrow::Status status =
        file_->ReadAt(offset, std::ssize(bytes), false, bytes.data()).status();
    const InputFile present = open_input(client_, "read", url_);
    if (!present || header_of(present, "ETag") != header_of(file_, "ETag"))
      fail("cannot read {}: it was replaced or removed", url_);
    check(status, "read", url_);
  }

 private:
  fs::FileSystem& client_;
  std::string url_;
  InputFile file_;
};

class ObjectUpload final : public Upload {
 public:
  ObjectUpload(std::string url, std::shared_ptr<arrow::io::OutputStream> stream)
      : url_(std::move(url)), stream_(std::move(stream)) {}
  // Left to itself, the stream would publish what it has.
  ~ObjectUpload() override { std::ignore = stream_->Abort(); }

  // Parts travel side by side, and waiting for them now and then bounds their memory.
  void write(std::span<const std::byte> bytes) override {
    constexpr size_t kMostInFlight = 80 << 20;
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), kMostInFlight - in_flight_);
      check_upload(stream_->Write(bytes.data(), static_cast<int64_t>(count)));
      bytes = bytes.subspan(count);
      in_flight_ = (in_flight_ + count) % kMostInFlight;
      if (in_flight_ == 0) check_upload(stream_->Flush());
    }
  }

  void finish() override {
    check_upload(stream_->Close());
    has_worked = true;
  }

 private:
  // A lifecycle rule or a fault may abort an upload, and a part may go missing or arrive damaged.
  void check_upload(const arrow::Status& status) const {
    if (status.ok()) return;
    for (const char* code : {"NO_SUCH_UPLOAD", "InvalidPart ", "BadDigest"}) {
      if (status.message().find(code) == std::string::npos) continue;
      // Aborting what is gone fails. Closing then fails too, and leaves the stream nothing to
      // report.
      if (!stream_->Abort().ok()) std::ignore = stream_->Close();
      throw UploadLost(fmt::format("the upload of {} failed: {}", url_, status.message()));
    }
    check(status, "write", url_);
  }

  std::string url_;
  std::shared_ptr<arrow::io::OutputStream> stream_;
  size_t in_flight_ = 0;
};

class S3 final : public ObjectStore {
 public:
  S3() {
    fs::FileSystemGlobalOptions certificates;
    certificates.tls_ca_file_path =
        environment_variable("AWS_CA_BUNDLE").value_or(certificate_bundle());
    check(fs::Initialize(certificates), "open", "s3://");
    fs::S3GlobalOptions options = fs::S3GlobalOptions::Defaults();
    options.log_level = fs::S3LogLevel::Off;
    options.install_sigpipe_handler = true;
    check(fs::InitializeS3(options), "open", "s3://");
  }
  void close() override {
    clients_.clear();
    std::ignore = fs::EnsureS3Finalized();
  }

  std::unique_ptr<RandomAccess> open(const std::string& url) override {
    if (bucket_path(url).object.empty() || url.ends_with('/')) return nullptr;
    const InputFile file = open_input(client(url), "open", url);
    has_worked = true;
    if (!file) return nullptr;
    auto object = std::make_unique<Object>(client(url), url, file);
    // Some tools mark a folder so.
    if (object->size() == 0 &&
        header_of(file, "Content-Type").starts_with("application/x-directory"))
      return nullptr;
    return object;
  }

  std::vector<ObjectEntry> list(const std::string& url, bool is_recursive) override {
    fs::FileSelector selector;
    selector.base_dir = path_of(url);
    selector.allow_not_found = true;
    selector.recursive = is_recursive;
    std::vector<ObjectEntry> entries;
    for (const fs::FileInfo& info : checked(client(url).GetFileInfo(selector), "list", url)) {
      if (info.path().size() <= selector.base_dir.size() || (is_recursive && !info.IsFile()))
        continue;
      entries.push_back({info.path().substr(selector.base_dir.size() + 1),
                         std::max<int64_t>(0, info.size()), !info.IsFile()});
    }
    has_worked = true;
    return entries;
  }

  std::unique_ptr<Upload> create(const std::string& url) override {
    return std::make_unique<ObjectUpload>(
        url, checked(client(url).OpenOutputStream(path_of(url)), "write", url));
  }

  // A retry may find that its first try did the work.
  void remove(const std::string& url) override {
    const arrow::Status status = client(url).DeleteFile(path_of(url));
    if (!status.ok() && open(url)) check(status, "remove", url);
  }

  // Arrow leaves a mark in a folder that it empties, which only this removes.
  void remove_folder(const std::string& url) override {
    const arrow::Status status = client(url).DeleteDir(path_of(url));
    if (!status.ok() && !list(url, false).empty()) check(status, "remove", url);
  }

 private:
  fs::FileSystem& client(const std::string& url) {
    const std::string bucket = bucket_path(url).bucket;
    const std::lock_guard lock(mutex_);
    std::shared_ptr<fs::FileSystem>& known = clients_[bucket];
    if (known) return *known;
    fs::S3Options options = fs::S3Options::Defaults();
    options.endpoint_override =
        first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}).value_or("");
    options.region =
        options.endpoint_override.empty()
            ? checked(fs::ResolveS3BucketRegion(bucket), "open", url)
            : first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}).value_or("us-east-1");
    options.connect_timeout = 20;
    options.request_timeout = 120;
    options.allow_delayed_open = true;
    options.retry_strategy = std::make_shared<Retries>();
    known = checked(fs::S3FileSystem::Make(options), "open", url);
    return *known;
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<fs::FileSystem>> clients_;
};

}  // namespace
}  // namespace weft

extern "C" weft::ObjectStore* weft_s3() {
  static auto* const store = new weft::S3;
  return store;
}
