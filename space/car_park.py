"""A generated scene: parked cars seen from above, each found several times by a detector."""

import io
from dataclasses import replace

import box_csv
import numpy as np
from detections import COLUMNS, Detections

GUESSES_PER_CAR = 8
_CARS_PER_BAY = 5
_BAY_PITCH, _CAR_PITCH = 17.0, 2.7
_CAR_SIZE = (4.6, 1.9)
# Standard deviations of a poor guess's cx, cy, w, h and angle.
_NOISE = np.array([0.3, 0.3, 0.35, 0.15, 9.0])


def generate(cars: int, seed: int) -> Detections:
    rng = np.random.default_rng(seed)
    bay, slot = np.divmod(np.arange(cars), _CARS_PER_BAY)
    bays = bay[-1] + 1
    grid = np.column_stack(np.divmod(bay, np.ceil(np.sqrt(bays))))[:, ::-1] * _BAY_PITCH
    angle = rng.uniform(-90, 90, bays)[bay]
    sideways = np.column_stack([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    centers = grid + sideways * (slot - (_CARS_PER_BAY - 1) / 2)[:, None] * _CAR_PITCH
    truth = np.column_stack([centers, np.tile(_CAR_SIZE, (cars, 1)), angle])

    poorness = rng.uniform(0.1, 1, (cars * GUESSES_PER_CAR, 1))
    noise = rng.normal(size=(len(poorness), 5)) * _NOISE * poorness
    guesses = np.hstack([truth.repeat(GUESSES_PER_CAR, axis=0) + noise, 1 - 0.7 * poorness])

    # The scene goes through a CSV, so that its download is an example of a valid upload.
    file = io.BytesIO()
    np.savetxt(file, guesses, fmt="%.3f", delimiter=",", header=",".join(COLUMNS), comments="")
    reading = f"A generated car park: {cars:,} cars, each detected {GUESSES_PER_CAR} times."
    return replace(box_csv.parse(file.getvalue()), reading=reading)
