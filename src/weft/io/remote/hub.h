#pragma once

#include <optional>
#include <string>

#include "weft/base/error.h"
#include "weft/io/remote/object_store.h"

// The Hugging Face Hub, at HF_ENDPOINT. Its paths are hf://[datasets/]org/name[@revision][/file].
namespace weft {

struct HubPath {
  // Throws unless `url` has that form.
  static HubPath parse(const std::string& url);
  std::string url() const;

  bool is_dataset = false;
  std::string repository;
  std::string revision;
  std::string file;
};

struct HubFile {
  std::string commit;
  std::string etag;
  int64_t size;
};

// Takes the place of HF_TOKEN and of the Hub's own token file, unless it is empty.
void set_hub_token(const std::string& token);

// The service could not be asked, as opposed to a refusal by it.
class HubUnreachable : public Error {
 public:
  using Error::Error;
};

// Nothing if the repository has no such file.
std::optional<HubFile> find_hub_file(const HubPath& path);

// Reads by ranges, and keeps nothing on disk.
ObjectStore& hub_store();

}  // namespace weft
