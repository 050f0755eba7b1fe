"""Independent seeds, all derived from a run's one seed."""

import zlib

import numpy as np


def derive_seed(seed: int, purpose: str, index: int = 0) -> int:
    # 31 bits, since some environments pass the seed on as a C int.
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), index])
    return int(sequence.generate_state(1)[0]) >> 1
