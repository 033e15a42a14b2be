// Builds messages and schemas in buffers of a fixed size.
#pragma once

#include <stdio.h>
#include <string.h>

/// Appends to the string in an array, as printf would write it. What doesn't fit is dropped.
#define V4D_APPEND(array, ...)                                                                     \
    (void)snprintf((array) + strlen(array), sizeof(array) - strlen(array), __VA_ARGS__)
