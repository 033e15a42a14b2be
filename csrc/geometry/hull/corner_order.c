#include "geometry/hull/hull.h"

#include <math.h>

static V4D_SCALAR bool contains(const v4d_corners *corners, v4d_xyz point) {
    for (int i = 0; i < V4D_CORNERS; i++) {
        v4d_xyz corner = corners->at[i];
        if (corner.x == point.x && corner.y == point.y && corner.z == point.z) {
            return true;
        }
    }
    return false;
}

V4D_SCALAR bool v4d_same_corners(const v4d_corners *first, const v4d_corners *second) {
    for (int i = 0; i < V4D_CORNERS; i++) {
        if (!contains(second, first->at[i]) || !contains(first, second->at[i])) {
            return false;
        }
    }
    return true;
}

/// The L1 norm of a + b. Squares would lose a very thin box's thickness to underflow.
static V4D_SCALAR double size_of_sum(v4d_xyz a, v4d_xyz b) {
    return fabs(a.x + b.x) + fabs(a.y + b.y) + fabs(a.z + b.z);
}

/// Pairs each corner with its opposite, by their offsets from the centre. Corner 0 comes first.
static V4D_SCALAR void pair_opposites(const v4d_xyz offsets[V4D_CORNERS], int pairs[4][2]) {
    unsigned unpaired = (1U << V4D_CORNERS) - 1;
    for (int pair = 0; pair < 4; pair++) {
        int near = v4d_lowest_bit(unpaired);
        unpaired &= unpaired - 1;
        int far = v4d_lowest_bit(unpaired);
        double least = INFINITY;
        for (unsigned rest = unpaired; rest; rest &= rest - 1) {
            int candidate = v4d_lowest_bit(rest);
            double error = size_of_sum(offsets[near], offsets[candidate]);
            far = error < least ? candidate : far;
            least = error < least ? error : least;
        }
        unpaired &= ~(1U << far);
        pairs[pair][0] = near;
        pairs[pair][1] = far;
    }
}

V4D_SCALAR void v4d_find_corner_order(const v4d_corners *corners, int order[V4D_CORNERS]) {
    v4d_xyz offsets[V4D_CORNERS];
    v4d_xyz sum = {0};
    for (int i = 0; i < V4D_CORNERS; i++) {
        offsets[i] = v4d_xyz_step(corners->at[i], -1, corners->at[0]);
        sum = v4d_xyz_step(sum, 1, offsets[i]);
    }
    for (int i = 0; i < V4D_CORNERS; i++) {
        offsets[i] = v4d_xyz_step(offsets[i], -1.0 / V4D_CORNERS, sum);
    }
    int pairs[4][2];
    pair_opposites(offsets, pairs);

    // Corner 0 has one neighbour in each other pair, and their offsets add up to its own.
    int best = 0;
    double least = INFINITY;
    for (int ends = 0; ends < 8; ends++) {
        double error = size_of_sum(
            v4d_xyz_step(offsets[pairs[1][ends & 1]], 1, offsets[pairs[2][ends >> 1 & 1]]),
            v4d_xyz_step(offsets[pairs[3][ends >> 2]], -1, offsets[0]));
        best = error < least ? ends : best;
        least = error < least ? error : least;
    }

    // Axes are numbered in the order of those neighbours' indices, so that the answer is unique.
    order[0] = 0;
    order[7] = pairs[0][1];
    for (int a = 0; a < 3; a++) {
        int end = best >> a & 1;
        int axis = 0;
        for (int other = 0; other < 3; other++) {
            axis += pairs[1 + other][best >> other & 1] < pairs[1 + a][end];
        }
        order[1 << axis] = pairs[1 + a][end];
        order[7 - (1 << axis)] = pairs[1 + a][!end];
    }
}
