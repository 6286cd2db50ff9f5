#include "weft/io/module.h"

#include <dlfcn.h>

#include "weft/base/error.h"
#include "weft/io/paths.h"

namespace weft {

void* module_entry(const std::string& name, const std::string& purpose, bool is_global) {
  const std::string file = "libweft_" + name + ".so";
  const std::string path = join_path(parent_of(canonical_path("/proc/self/exe")), file);
  // A program that is built on the installed package finds them by its run path.
  void* module = dlopen((is_file(path) ? path : file).c_str(),
                        RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
  void* entry = module == nullptr ? nullptr : dlsym(module, ("weft_" + name).c_str());
  if (entry == nullptr) fail("{}, and {} beside the binary: {}", purpose, path, dlerror());
  return entry;
}

}  // namespace weft
