// What dnsd/_backends/hip.py asks before it launches anything.
#include "call.h"

#define DNSD_QUOTED(words) #words
#define DNSD_TEXT(macro) DNSD_QUOTED(macro)

namespace dnsd::gpu {

DNSD_EXPORT const char* dnsd_platform() { return kPlatform; }

DNSD_EXPORT const char* dnsd_architectures() { return DNSD_TEXT(DNSD_ARCHITECTURES); }

DNSD_EXPORT int dnsd_structure_bytes() { return sizeof(Call) + kProblemBytes; }

}  // namespace dnsd::gpu
