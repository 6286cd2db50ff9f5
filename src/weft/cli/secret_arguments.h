#pragma once

#include "weft/base/text.h"

namespace weft {

// Gives the arguments after the program's name, and erases their secrets from `argv`, which is what
// the process list shows. Throws if a launcher's own command line goes on showing one.
Strings take_arguments(int argc, char** argv);

}  // namespace weft
