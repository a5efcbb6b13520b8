"""The compiled loops that number distinct values, through hash tables in which 0 marks a gap."""

from typing import Any

import numpy as np

from tallymark.engines.numba.pair_kernels import Loop

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ODD_FACTORS = np.random.PCG64(0).random_raw(64) | np.uint64(1)


def distinct_rows() -> Loop:
    def loop(words: Any, out_table: Any, out_firsts: Any, out_codes: Any) -> int:
        """Number the rows of a matrix as they first appear. Says how many there are."""
        found, mask = 0, np.uint64(len(out_table) - 1)
        for i in range(np.uint64(len(words))):
            mixed = np.uint64(0)
            for j in range(words.shape[1]):
                mixed += np.uint64(words[i, j]) * _ODD_FACTORS[j & 63]
                if j & 63 == 63:
                    mixed = (mixed ^ mixed >> np.uint64(29)) * _GOLDEN
            at = (mixed ^ mixed >> np.uint64(32)) * _GOLDEN >> np.uint64(36) & mask
            while out_table[at] > 0:
                first, differs = np.uint64(out_firsts[np.uint32(out_table[at] - 1)]), False
                for j in range(words.shape[1]):
                    differs |= words[first, j] != words[i, j]
                if not differs:
                    break
                at = (at + np.uint64(1)) & mask
            if out_table[at] == 0:
                out_firsts[found] = i
                out_table[at] = found = found + 1
            out_codes[i] = out_table[at] - 1
        return found

    return loop


def factorize() -> Loop:
    def loop(values: Any, found: int, out_table: Any, out_keys: Any, out_codes: Any) -> Any:
        """Number values as they first appear, until `out_keys` is full. Says how far it got."""
        mask = np.uint64(len(out_table) - 1)
        for i in range(len(values)):
            key = np.int64(values[np.uint64(i)])
            at = (np.uint64(key) * _GOLDEN >> np.uint64(36)) & mask
            while out_table[at] > 0 and out_keys[np.uint32(out_table[at] - 1)] != key:
                at = (at + np.uint64(1)) & mask
            if out_table[at] == 0:
                if found == len(out_keys):
                    return i, found
                out_keys[found] = key
                out_table[at] = found = found + 1
            out_codes[np.uint64(i)] = out_table[at] - 1
        return len(values), found

    return loop


def look_up() -> Loop:
    def loop(table: Any, codes: Any, out: Any) -> None:
        last = np.uint64(len(table) - 1)
        for i in range(len(codes)):
            out[i] = table[min(np.uint64(codes[i]), last)]

    return loop
