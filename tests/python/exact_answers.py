"""Remembers the exact oracle's answers, since the run for each instruction set asks the same."""

import functools
import hashlib
import inspect
import pickle
import sqlite3

from vis4d_ops._testing import exact


def remember_in(path):
    database = sqlite3.connect(path, timeout=600, isolation_level=None, check_same_thread=False)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS answers (question BLOB PRIMARY KEY, answer BLOB)")
    # A change to the oracle makes every question a new one.
    version = hashlib.sha256(inspect.getsource(exact).encode()).digest()

    def remembering(function):
        @functools.wraps(function)
        def ask(*boxes):
            question = hashlib.sha256(version + pickle.dumps((function.__name__, boxes))).digest()
            select = "SELECT answer FROM answers WHERE question = ?"
            if rows := database.execute(select, [question]).fetchall():
                return pickle.loads(rows[0][0])
            answer = function(*boxes)
            insert = "INSERT OR IGNORE INTO answers VALUES (?, ?)"
            database.execute(insert, [question, pickle.dumps(answer)])
            return answer

        return ask

    exact.iou_rotated, exact.overlap_3d = map(remembering, (exact.iou_rotated, exact.overlap_3d))
