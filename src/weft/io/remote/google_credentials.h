#pragma once

#include <chrono>
#include <mutex>

#include "weft/base/text.h"

namespace weft {

// Google's application default credentials: the file in GOOGLE_APPLICATION_CREDENTIALS, gcloud's
// file, or the metadata server of a Google Cloud machine. With none, requests are anonymous.
class GoogleCredentials {
 public:
  // `scope` ends the URL of the right that a service account asks for.
  explicit GoogleCredentials(std::string scope = "devstorage.read_write")
      : scope_(std::move(scope)) {}

  // The headers that authorize a request. Any thread may ask.
  Strings headers();

 private:
  std::string scope_;
  std::mutex mutex_;
  Strings headers_;
  std::chrono::steady_clock::time_point expiry_ = std::chrono::steady_clock::time_point::min();
};

}  // namespace weft
