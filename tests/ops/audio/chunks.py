"""Feeding a stream in chunks, through a copy or a pickle of it after each."""

import copy
import pickle

import numpy as np


def in_chunks(stream, x, cuts, axis=-1, **ending):
    parts = []
    for chunk in np.split(x, sorted(cuts), -1):
        parts.append(stream.push(chunk))
        stream = copy.deepcopy(stream) if len(parts) % 2 else pickle.loads(pickle.dumps(stream))
    return np.concatenate([*parts, stream.flush(**ending)], axis)
