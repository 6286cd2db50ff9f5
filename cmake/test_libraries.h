// The library headers that are precompiled for the tests.
#pragma once

#include <gmock/gmock.h>

#include "libraries.h"
