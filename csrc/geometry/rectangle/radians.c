// Angles in radians that the vector code can't reduce, or can't reduce finely enough.
#include "geometry/rectangle/rectangle_offset.h"

#include <math.h>
#include <stdbool.h>

V4D_RARE double v4d_reduce_large_radians(double radians, bool *turned) {
    const double sine = sin(radians);
    const double cosine = cos(radians);
    *turned = fabs(sine) > fabs(cosine);
    return *turned ? -atan(cosine / sine) : atan(sine / cosine);
}

V4D_RARE double v4d_degrees_lost(double radians, double degrees) {
    // Beyond this limit the number of quarter turns would not be exact.
    if (radians == 0 || !(fabs(radians) < 1e15)) {
        return 0;
    }
    const double quarter_turn[3] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                    -0x1.f1976b7ed8fbcp-110};
    const ddouble degrees_per_radian = {0x1.ca5dc1a63c1f8p+5, -0x1.1e7ab456405f9p-49};
    const ddouble quarters = {-rint(radians / quarter_turn[0]), 0};
    ddouble rest = {radians, 0};
    for (int part = 0; part < 3; part++) {
        rest = add(rest, multiply(quarters, (ddouble){quarter_turn[part], 0}));
    }
    const ddouble lost = add(multiply(rest, degrees_per_radian), (ddouble){-degrees, 0});
    // At 45 degrees, the vector code may have removed one quarter turn more or less.
    return add(lost, (ddouble){-90 * rint(lost.high / 90), 0}).high;
}
