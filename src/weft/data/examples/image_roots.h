#pragma once

#include <string>

namespace weft {

// Where the images that rows name may lie. A data set may come from a stranger, so it gets no files
// but those in its own folder, and in image_root.
class ImageRoots {
 public:
  ImageRoots() = default;
  ImageRoots(const std::string& data_set, const std::string& root);

  // The path to read for one that a row of `data_file` names. Throws if it lies elsewhere.
  std::string resolve(const std::string& data_file, const std::string& named) const;

 private:
  std::string data_set_;  // If hf_path names a folder or a repository.
  std::string given_;
};

}  // namespace weft
