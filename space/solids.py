"""The intersection of two boxes by SciPy in float64, to draw it and to check our kernel."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection

Points = NDArray[np.float64]

# In the sliders' units. A thinner intersection is only rounding between faces that touch.
_LEAST_RADIUS = 1e-6
_COSINE_OF_FLAT = np.cos(np.radians(1))


def intersection(first: Points, second: Points) -> ConvexHull | None:
    """The intersection of two point sets' convex hulls, or None if it has no volume."""
    planes = np.vstack([ConvexHull(first).equations, ConvexHull(second).equations])
    normals, offsets = planes[:, :3], planes[:, 3]
    # Qhull needs a point well inside: the centre of the largest ball that fits.
    ball = linprog(
        [0, 0, 0, -1],
        A_ub=np.column_stack([normals, np.ones(len(planes))]),
        b_ub=-offsets,
        bounds=(None, None),
    )
    center, radius = ball.x[:3], ball.x[3]
    if radius < _LEAST_RADIUS:
        return None
    # Q12 lets Qhull merge the nearly equal planes of boxes that nearly coincide.
    corners = HalfspaceIntersection(planes, center, qhull_options="Q12").intersections
    return ConvexHull(corners, qhull_options="Q12")


def iou(first: Points, second: Points, shared: ConvexHull | None) -> float:
    if shared is None:
        return 0.0
    union = ConvexHull(first).volume + ConvexHull(second).volume - shared.volume
    return float(shared.volume / union)


def edges(hull: ConvexHull) -> Points:
    """(N, 2, 3): the ends of each edge, without the diagonals that split faces into triangles."""
    normals = hull.equations[:, :3]
    ends = [
        np.intersect1d(hull.simplices[face], hull.simplices[neighbour])
        for face, neighbours in enumerate(hull.neighbors)
        for neighbour in neighbours
        if face < neighbour and normals[face] @ normals[neighbour] < _COSINE_OF_FLAT
    ]
    return np.asarray(hull.points[np.array(ends)])
