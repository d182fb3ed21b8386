"""The generator for request ids, jitter, weights and sampling.

It is not the global one, because a host program may seed that. Drawing from it would change the host's sequence, and
repeat request ids in every process.
"""

import os
import random

RANDOM = random.Random()

if hasattr(os, "register_at_fork"):  # Windows lacks it
    os.register_at_fork(after_in_child=RANDOM.seed)
