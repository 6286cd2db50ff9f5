#include "weft/io/remote/object_store.h"

#include <atomic>

#include "weft/base/error.h"
#include "weft/io/module.h"
#include "weft/io/remote/hub.h"

namespace weft {

namespace {

std::atomic<ObjectStore*> s3 = nullptr;

}  // namespace

void close_stores() {
  if (ObjectStore* store = s3.exchange(nullptr)) store->close();
}

ObjectStore& store_for(const std::string& url) {
  if (bucket_path(url).bucket.empty()) fail("{} names no bucket", url);
  if (url.starts_with("gs://")) return gcs_store();
  if (url.starts_with("hf://")) return hub_store();
  if (!url.starts_with("s3://"))
    fail("{} is not a local path, nor a gs://, s3:// or hf:// one", url);
  if (s3 == nullptr)
    s3 = reinterpret_cast<ObjectStore* (*)()>(module_entry("s3", "s3:// needs Arrow"))();
  return *s3;
}

}  // namespace weft
