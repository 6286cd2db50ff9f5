#pragma once

namespace weft {

// Whether a result could not be written to standard output, as on a full disk or a closed pipe.
// Logging itself never throws. Any thread may ask, and it costs nothing.
bool output_has_failed();

// Flushes standard output, and throws if anything written to it was lost.
void require_output_written();

// Holds the place of a standard stream that is closed, which the next file opened would take.
// Using that stream still fails.
void reserve_standard_streams();

}  // namespace weft
