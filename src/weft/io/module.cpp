#include "weft/io/module.h"

#include <dlfcn.h>
#include <link.h>

#include "weft/base/error.h"
#include "weft/io/own_binary.h"
#include "weft/io/paths.h"

namespace weft {

// The loader has no name for the program, and dladdr's would be argv[0].
std::string own_binary() {
  static const char kAnchor = 0;
  Dl_info info = {};
  link_map* object = nullptr;
  const bool is_library =
      dladdr1(&kAnchor, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0 &&
      object->l_name[0] != '\0';
  return canonical_path(is_library ? object->l_name : "/proc/self/exe");
}

void* module_entry(const std::string& name, const std::string& purpose, bool is_global) {
  const std::string file = "libweft_" + name + ".so";
  const std::string path = join_path(parent_of(own_binary()), file);
  // A program that is built on the installed package finds them by its run path.
  void* module = dlopen((is_file(path) ? path : file).c_str(),
                        RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
  void* entry = module == nullptr ? nullptr : dlsym(module, ("weft_" + name).c_str());
  if (entry == nullptr) fail("{}, and {} beside the binary: {}", purpose, path, dlerror());
  return entry;
}

}  // namespace weft
