#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// Bytes that can be read in any order, by any thread.
class RandomAccess {
 public:
  virtual ~RandomAccess() = default;

  virtual int64_t size() const = 0;
  // The range lies within size().
  virtual void read_at(int64_t offset, std::span<std::byte> bytes) const = 0;
  // Whether it has Content-Encoding: gzip. It reads as stored, as a .gz file does.
  virtual bool is_gzip_encoded() const { return false; }
};

// An object appears whole when finish() returns, and not at all without it.
class Upload {
 public:
  virtual ~Upload() = default;

  virtual void write(std::span<const std::byte> bytes) = 0;
  virtual void finish() = 0;
};

struct ObjectEntry {
  std::string name;  // Below the folder that was listed.
  int64_t size = 0;
  bool is_folder = false;
};

// A service that holds files. Paths are whole URLs. Each call retries what may pass, and throws an
// Error that names the path.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // Null if there is no such object.
  virtual std::unique_ptr<RandomAccess> open(const std::string& url) = 0;
  // `url` ends in a slash. A recursive list has no folders.
  virtual std::vector<ObjectEntry> list(const std::string& url, bool is_recursive) = 0;
  virtual std::unique_ptr<Upload> create(const std::string& url) = 0;
  virtual void remove(const std::string& url) = 0;
  // `url` ends in a slash.
  virtual void remove_folder(const std::string& url) {
    for (const ObjectEntry& entry : list(url, true)) remove(url + entry.name);
  }
  virtual void close() {}
};

// The store for the scheme of `url`: gs, s3 or hf.
ObjectStore& store_for(const std::string& url);

// Google Cloud Storage, through its JSON API.
ObjectStore& gcs_store();
// A program calls this last, since the AWS SDK must stop before its own static objects go.
void close_stores();

struct BucketPath {
  std::string bucket;
  std::string object;
};

inline BucketPath bucket_path(std::string_view url) {
  const std::string rest(url.substr(url.find("://") + 3));
  const size_t slash = std::min(rest.find('/'), rest.size());
  return {rest.substr(0, slash), rest.substr(std::min(slash + 1, rest.size()))};
}

}  // namespace weft
