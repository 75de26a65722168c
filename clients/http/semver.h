/* Pure. The version selectors of npm's SemVer, which Piston's clients send. */
#pragma once

#include <stdbool.h>

/*
 * Whether `version`, three numbers, is within `selector`: "*", "3.x", "^3.9", "~3.11.1",
 * ">=3.9 <4", "3.9 - 3.12", or several joined by "||". A malformed selector holds no version.
 */
bool semver_satisfies(const char *version, const char *selector);
