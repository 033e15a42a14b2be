// Converts yaws and quaternions to rotation matrices, and the matrices' gradients back.
#pragma once

#include "geometry/rectangle/rectangle.h"

typedef struct v4d_matrix {
    vreal at[3][3];
} v4d_matrix;

/// The angle must be at most V4D_LARGEST_ANGLE. Multiples of 90 degrees give exact matrices.
V4D_INLINE v4d_matrix v4d_yaw_matrix(int axis, vreal degrees) {
    vreal quarters = v4d_quarter_turns(degrees);
    vreal small_sine;
    vreal small_cosine;
    v4d_small_sincos(degrees - 90 * quarters, &small_sine, &small_cosine);
    vmask odd = v4d_is_odd(quarters);
    vmask opposite = v4d_is_odd(0.5 * v_select(odd, quarters - 1, quarters));
    vreal sign = v_select(opposite, v_splat(-1), v_splat(1));
    vreal sine = sign * v_select(odd, small_cosine, small_sine);
    vreal cosine = sign * v_select(odd, -small_sine, small_cosine);
    const int from = (axis + 1) % 3;
    const int to = (axis + 2) % 3;
    v4d_matrix m = {0};
    m.at[axis][axis] = v_splat(1);
    m.at[from][from] = m.at[to][to] = cosine;
    m.at[to][from] = sine;
    m.at[from][to] = -sine;
    return m;
}

/// The derivative for a small turn about a world axis, in radians, applied after `rotation`.
V4D_INLINE vreal v4d_angle_gradient(int axis, const v4d_matrix *rotation,
                                    const v4d_matrix *gradient) {
    const int from = (axis + 1) % 3;
    const int to = (axis + 2) % 3;
    vreal sum = v_splat(0);
    for (int k = 0; k < 3; k++) {
        sum += gradient->at[to][k] * rotation->at[from][k] -
               gradient->at[from][k] * rotation->at[to][k];
    }
    return sum;
}

/// Scales (w, x, y, z) to length 1, and returns the factor. A zero quaternion becomes the identity,
/// with a factor of 0.
V4D_INLINE vreal v4d_normalise_quaternion(vreal q[4]) {
    vreal size = (v_abs(q[0]) + v_abs(q[1])) + (v_abs(q[2]) + v_abs(q[3]));
    vmask zero = size < DBL_MIN;
    // Dividing by the L1 norm first keeps the squares from overflowing.
    vreal first = v_select(zero, v_splat(0), 1 / size);
    vreal squares = v_splat(0);
    for (int i = 0; i < 4; i++) {
        q[i] = v_select(zero, v_splat(i == 0), q[i] * first);
        squares += q[i] * q[i];
    }
    vreal second = 1 / v_sqrt(squares);
    for (int i = 0; i < 4; i++) {
        q[i] *= second;
    }
    return first * second;
}

V4D_INLINE v4d_matrix v4d_quaternion_matrix(const vreal unit[4]) {
    const vreal *v = unit + 1;
    v4d_matrix m;
    for (int i = 0; i < 3; i++) {
        const int j = (i + 1) % 3;
        const int k = (i + 2) % 3;
        m.at[i][i] = 1 - 2 * (v[j] * v[j] + v[k] * v[k]);
        m.at[j][k] = 2 * (v[j] * v[k] - unit[0] * v[i]);
        m.at[k][j] = 2 * (v[j] * v[k] + unit[0] * v[i]);
    }
    return m;
}

/// A change dq turns the box by 2 dq q*, so the gradient is the quaternion product 2 by_angle q.
V4D_INLINE void v4d_quaternion_gradient(const vreal unit[4], vreal factor, const vreal by_angle[3],
                                        vreal gradient[4]) {
    const vreal *v = unit + 1;
    gradient[0] = -2 * factor * (by_angle[0] * v[0] + by_angle[1] * v[1] + by_angle[2] * v[2]);
    for (int i = 0; i < 3; i++) {
        const int j = (i + 1) % 3;
        const int k = (i + 2) % 3;
        gradient[1 + i] =
            2 * factor * (by_angle[i] * unit[0] + by_angle[j] * v[k] - by_angle[k] * v[j]);
    }
}
