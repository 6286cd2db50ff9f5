// On Lustre, GPFS and some NFS, every process gets any lock that it asks for. So each writes a
// file of its own, and only reads those of the others.
#include "weft/io/remote/hub_cache.h"

#include <filesystem>
#include <random>

#include "weft/base/log.h"
#include "weft/base/progress.h"
#include "weft/io/digest.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr int64_t kDownloadPartBytes = 16 << 20;

// Not those of huggingface_hub, which may have holes.
Strings partial_files_of(const std::string& blob) {
  const std::string stem = base_name(blob);
  Strings paths;
  for (const std::string& name : list_directory(parent_of(blob))) {
    if (name.starts_with(stem + ".weft-") || name == stem + ".incomplete")
      paths.push_back(join_path(parent_of(blob), name));
  }
  return paths;
}

void copy_longest_start(const std::string& blob, const std::string& partial, int64_t size) {
  std::string longest;
  uintmax_t most = 0;
  std::error_code error;
  for (const std::string& path : partial_files_of(blob)) {
    const uintmax_t own = std::filesystem::file_size(path, error);
    if (error || own <= most || own > static_cast<uintmax_t>(size)) continue;
    longest = path;
    most = own;
  }
  // What a failed copy leaves is a start too.
  if (most > 0) std::filesystem::copy_file(longest, partial, error);
}

void download_the_rest(const HubPath& path, HubFile& file, const std::string& partial) {
  const File target = File::append_to(partial);
  ProgressBar bar(path.file);
  std::vector<std::byte> part;
  for (int64_t at = target.size(); at < file.size; at += std::ssize(part)) {
    bar.show(static_cast<double>(at) / static_cast<double>(file.size), format_bytes(at));
    part.resize(std::min(kDownloadPartBytes, file.size - at));
    read_hub_file(path, file.address, at, part);
    target.write(part);
  }
}

void download_and_verify(const HubPath& path, HubFile& file, const std::string& blob) {
  constexpr size_t kSha256Digits = 64;
  const bool has_checksum = file.etag.size() == kSha256Digits;
  const std::string partial = private_name_beside(blob);
  if (has_checksum) copy_longest_start(blob, partial, file.size);
  for (bool is_resumed = is_file(partial);; is_resumed = false) {
    download_the_rest(path, file, partial);
    if (!has_checksum || sha256_of_file(partial) == file.etag) break;
    remove_tree(partial);
    if (!is_resumed) fail("{} arrived damaged; run again to download it anew", path.url());
    log_warning("what an earlier try left of {} arrived damaged; starting again", path.file);
  }
  rename_durably(partial, blob);
}

}  // namespace

std::string private_name_beside(const std::string& path) {
  std::random_device random;
  return fmt::format("{}.weft-{:08x}{:08x}.incomplete", path, random(), random());
}

void download_hub_file(const HubPath& path, HubFile file, const std::string& blob) {
  if (file.size > kDownloadPartBytes)
    log_info("downloading {} of {}, {}", path.file, path.repository, format_bytes(file.size));
  try {
    download_and_verify(path, file, blob);
  } catch (const Error&) {
    // Another process may have finished first, and removed this one's file.
    if (!is_file(blob)) throw;
  }
  std::error_code ignored;
  for (const std::string& partial : partial_files_of(blob))
    std::filesystem::remove(partial, ignored);
}

}  // namespace weft
