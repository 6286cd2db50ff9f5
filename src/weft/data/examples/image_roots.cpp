#include "weft/data/examples/image_roots.h"

#include <filesystem>

#include "weft/base/error.h"
#include "weft/data/catalog/catalog.h"

namespace weft {
namespace {

// Without "." and "..", and if it is local, absolute and with its links followed.
std::string real_location(const std::string& path) {
  if (is_remote(path)) {
    const size_t start = path.find("://") + 3;
    return path.substr(0, start) +
           std::filesystem::path(path.substr(start)).lexically_normal().string();
  }
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::current_path() / path;
  const std::filesystem::path real = std::filesystem::weakly_canonical(whole, error);
  if (error) fail("cannot follow the path {}: {}", excerpt(path), error.message());
  // What follows a missing folder is only tidied, and may then name a link.
  return canonical_path(real.string());
}

bool lies_in(const std::string& location, const std::string& root) {
  return !root.empty() && location.starts_with(join_path(root, ""));
}

}  // namespace

ImageRoots::ImageRoots(const std::string& data_set, const std::string& root) {
  if (const std::string folder = huggingface_folder(data_set); !folder.empty())
    data_set_ = real_location(folder);
  if (!root.empty()) given_ = real_location(expand_home(root));
}

std::string ImageRoots::resolve(const std::string& data_file, const std::string& named) const {
  if (named.find('\0') != std::string::npos) fail("an image's path has a NUL byte");
  const std::string folder = real_location(parent_of(data_file));
  const std::string& own = lies_in(folder, data_set_) ? data_set_ : folder;
  const auto from = [&](const std::string& start) {
    return real_location(is_remote(named) ? named : join_path(start, named));
  };
  std::string beside = from(folder);
  const bool is_allowed = lies_in(beside, own) || lies_in(beside, given_);
  if (!given_.empty() && !(is_allowed && is_file(beside))) {
    if (std::string under = from(given_); lies_in(under, given_)) return under;
  }
  if (!is_allowed) {
    fail(
        "the image {} lies outside the data's folder {}; to read it, set image_root to a folder "
        "that holds it",
        excerpt(named), own);
  }
  return beside;
}

}  // namespace weft
