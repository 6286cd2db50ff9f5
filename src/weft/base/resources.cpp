#include "weft/base/resources.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>

namespace weft {

int64_t raise_open_file_limit() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<int64_t>(std::min<rlim_t>(files.rlim_cur, INT_MAX));
}

void release_free_memory() {
  // The program chooses whether to link tcmalloc.
  static auto* const release =
      reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory"));
  if (release != nullptr) {
    release();
  } else {
    malloc_trim(0);
  }
}

}  // namespace weft
