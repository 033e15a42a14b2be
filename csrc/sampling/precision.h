// Which maps can be sampled in single precision.
#pragma once

/// Single precision places samples exactly only on maps whose sides are below the first limit. It
/// also uses 32-bit pixel indices, which must reach one row past either end of the map.
enum { V4D_SINGLE_SIDE_LIMIT = 1 << 22, V4D_SINGLE_PIXEL_LIMIT = 1 << 30 };
