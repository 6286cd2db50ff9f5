#include "weft/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <vector>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/io/compression.h"
#include "weft/io/paths.h"
#include "weft/io/remote/object_store.h"
#include "weft/io/upload.h"

namespace weft {
namespace {

template <typename Call>
int64_t uninterrupted(const Call& call) {
  int64_t result = 0;
  do {
    result = call();
  } while (result < 0 && errno == EINTR);
  return result;
}

std::unique_ptr<RandomAccess> open_object(const std::string& url) {
  std::unique_ptr<RandomAccess> object = store_for(url).open(url);
  if (!object) fail("cannot open {}: there is no such file", url);
  return object;
}

void require_within(const std::string& path, int64_t size, int64_t limit) {
  if (size <= limit) return;
  fail("{} is larger than the limit of {}; check that it is the right file", path,
       format_bytes(limit));
}

std::string read_object(const std::string& url, int64_t limit) {
  const std::unique_ptr<RandomAccess> object = open_object(url);
  require_within(url, object->size(), limit);
  std::string bytes(object->size(), '\0');
  if (!bytes.empty()) object->read_at(0, std::as_writable_bytes(std::span(bytes)));
  if (!object->is_gzip_encoded()) return bytes;
  return with_context([&] { return decompress(Compression::kGzip, bytes, limit); },
                      "cannot read {}, which is stored with Content-Encoding: gzip", url);
}

}  // namespace

struct File::Remote {
  std::unique_ptr<RandomAccess> object;
  std::unique_ptr<Upload> upload;
  int64_t position = 0;
};

File::File(std::string path, int flags, std::string_view action) : path_(std::move(path)) {
  if (is_remote(path_) && (flags & (O_APPEND | O_RDWR)) == 0) {
    remote_ = std::make_unique<Remote>();
    if (flags == O_RDONLY) {
      remote_->object = open_object(path_);
    } else {
      remote_->upload = store_for(path_).create(path_);
    }
    return;
  }
  require_local(path_);
  descriptor_ = ::open(path_.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor_ < 0) raise(action);
}

File File::open(const std::string& path) { return {path, O_RDONLY, "open"}; }
File File::create(const std::string& path) {
  return {path, O_WRONLY | O_CREAT | O_TRUNC, "create"};
}
File File::append_to(const std::string& path) {
  return {path, O_WRONLY | O_CREAT | O_APPEND, "write to"};
}

File File::scratch() {
  const std::string path =
      join_path(environment_variable("TMPDIR").value_or("/tmp"),
                fmt::format("weft-scratch-{}-{}", ::getpid(), std::random_device()()));
  File file(path, O_RDWR | O_CREAT | O_EXCL, "create");
  ::unlink(path.c_str());
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      remote_(std::move(other.remote_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(remote_, other.remote_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::raise(std::string_view action) const {
  fail("cannot {} {}: {}", action, path_, std::strerror(errno));
}

int64_t File::size() const {
  if (remote_) return remote_->object ? remote_->object->size() : remote_->position;
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) raise("examine");
  return status.st_size;
}

void File::read_at(int64_t offset, std::span<std::byte> bytes) const {
  if (remote_ && !bytes.empty()) {
    if (offset < 0 || std::ssize(bytes) > size() - offset)
      fail("cannot read {} at byte {}: the file has been cut short", path_, size());
    return remote_->object->read_at(offset, bytes);
  }
  while (!bytes.empty()) {
    const int64_t count =
        uninterrupted([&] { return ::pread(descriptor_, bytes.data(), bytes.size(), offset); });
    if (count < 0) raise("read");
    if (count == 0) fail("cannot read {} at byte {}: the file has been cut short", path_, offset);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

std::string File::read_at(int64_t offset, int64_t length) const {
  std::string text(length, '\0');
  read_at(offset, std::as_writable_bytes(std::span(text.data(), text.size())));
  return text;
}

int64_t File::read_some(std::span<char> bytes) const {
  if (remote_) {
    bytes = bytes.first(std::min(std::ssize(bytes), size() - remote_->position));
    read_at(remote_->position, std::as_writable_bytes(bytes));
    remote_->position += std::ssize(bytes);
    return std::ssize(bytes);
  }
  const int64_t count =
      uninterrupted([&] { return ::read(descriptor_, bytes.data(), bytes.size()); });
  if (count < 0) raise("read");
  return count;
}

void File::write(std::span<const std::byte> bytes) const {
  if (remote_) {
    remote_->position += std::ssize(bytes);
    return remote_->upload->write(bytes);
  }
  while (!bytes.empty()) {
    const int64_t count =
        uninterrupted([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (count < 0) raise("write to");
    bytes = bytes.subspan(count);
  }
}

void File::write(std::string_view text) const {
  write(std::as_bytes(std::span(text.data(), text.size())));
}

void File::sync() const {
  if (remote_) return remote_->upload->finish();
  // EINVAL: a pipe, or a file system that has nothing to sync.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) raise("write to");
}

// Only advice, so sync() reports any failure.
void File::write_behind() const {
  if (!remote_) ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

bool File::try_lock() const {
  // Other errors mean a file system without locks, which is no reason to stop.
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

std::string read_file(const std::string& path, int64_t limit) {
  if (is_remote(path)) return read_object(path, limit);
  const File file = File::open(path);
  std::string text;
  std::vector<char> block(1 << 16);
  while (const int64_t count = file.read_some(block)) {
    text.append(block.data(), count);
    require_within(path, std::ssize(text), limit);
  }
  return text;
}

std::string read_text_file(const std::string& path, int64_t limit) {
  return std::string(as_text(read_file(path, limit), path));
}

void write_file(const std::string& path, std::string_view contents) {
  retry_lost_upload([&] {
    const File file = File::create(path);
    file.write(contents);
    file.sync();
  });
}

void replace_file(const std::string& path, std::string_view contents) {
  if (is_remote(path)) return write_file(path, contents);
  // No file of the user's has this name, and the next try replaces one that a kill has left.
  const std::string partial = join_path(parent_of(path), '.' + base_name(path) + ".weft-partial");
  try {
    write_file(partial, contents);
    rename_durably(partial, path);
  } catch (const Error& error) {
    ::unlink(partial.c_str());
    fail("cannot write {}: {}", path, error.what());
  }
}

void copy_file(const std::string& from, const std::string& to) {
  retry_lost_upload([&] {
    const File source = File::open(from);
    if (to.starts_with("s3://") && source.size() > kMaxS3FileBytes) {
      fail(
          "{} is too large for one file at {}; copy a checkpoint there with `weft convert --to "
          "weft`",
          from, to);
    }
    const File target = File::create(to);
    std::vector<char> block(8 << 20);
    while (const int64_t count = source.read_some(block))
      target.write(std::string_view(block.data(), count));
    target.sync();
  });
}

void require_writable(const std::string& directory) {
  make_directories(directory);
  const std::string probe = join_path(directory, fmt::format(".probe-{}", std::random_device()()));
  write_file(probe, "");
  remove_file(probe);
}

}  // namespace weft
