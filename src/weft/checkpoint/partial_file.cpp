#include "weft/checkpoint/partial_file.h"

#include <algorithm>

#include "weft/checkpoint/partial_output.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {

void PartialFile::require_new(const std::string& destination) {
  if (destination.empty() || destination.ends_with('/'))
    fail("'{}' is not the name of a file", destination);
  if (path_exists(expand_home(destination)))
    fail("{} exists; remove it, or choose another name", destination);
}

PartialFile::PartialFile(const std::string& destination, std::string_view magic)
    : destination_(absolute_path(expand_home(destination))), path_(destination_) {
  require_new(destination_);
  if (is_remote(destination_)) return;  // An object appears only once it is whole.
  path_ += ".partial";
  make_directories(parent_of(path_));
  File lock = File::append_to(path_);
  if (!lock.try_lock())
    fail("another job is writing {}; wait for it, or choose another name", destination_);
  if (!magic.starts_with(File::open(path_).read_at(0, std::min(lock.size(), std::ssize(magic)))))
    fail("{} is in the way; remove it, or choose another name", path_);
  lock_ = std::move(lock);
}

PartialFile::~PartialFile() {
  try {
    if (lock_) remove_file(path_);
  } catch (const Error&) {
    // The next conversion writes over it.
  }
}

void PartialFile::finish() {
  if (!lock_) return;
  PartialOutput::stop_if_asked();
  require_new(destination_);
  rename_durably(path_, destination_);
  lock_.reset();
}

}  // namespace weft
