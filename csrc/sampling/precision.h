// Which maps can be sampled in single precision.
#pragma once

/// Single precision locates samples exactly only if the map's sides are below the first limit. The
/// second keeps its 32-bit pixel indices from overflowing up to one row past either end of the map.
enum { V4D_SINGLE_SIDE_LIMIT = 1 << 22, V4D_SINGLE_PIXEL_LIMIT = 1 << 30 };
